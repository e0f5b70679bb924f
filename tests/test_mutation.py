"""A seeded sample of the mutation study in `benchmarks/mutation`."""

from contextlib import closing
from random import Random

import pytest

from benchmarks.mutation.mutants import mutants
from benchmarks.mutation.study import KERNELS, NO_BUILD, SURVIVED, Study
from benchmarks.mutation.worker import ROUNDING, SAME_BITS, start_worker
from tests.support.kernels import local_device

PATHS = {path.stem: path for path in KERNELS}


@pytest.fixture(scope="module")
def study_of():
    local = local_device("sycl")
    with closing(start_worker(local)) as worker:
        yield lambda name: Study(PATHS[name], worker, local.device, seed=0, timeout_s=3)


def test_each_rule_changes_one_line_of_a_function():
    code = "#define A 1\nvoid f() {\n  if (i < n && k % 4 == 0) x += 0.5f;\n  barrier(0);\n}\n"
    found = mutants(code, ["n", "k"])
    rules = {"bound", "comparison", "constant", "modulus", "operator", "stride", "dropped statement", "dropped barrier"}
    assert {each.rule for each in found} == rules
    for each in found:
        lines = enumerate(zip(code.splitlines(), each.code.splitlines(), strict=True), start=1)
        assert [number for number, (old, new) in lines if old != new] == [each.line]


@pytest.mark.parametrize("name", ["attention_online", "dot_chunks", "gelu", "gemm_paths"])
def test_a_mutant_is_refused_or_equivalent(study_of, name):
    study = study_of(name)
    verdicts = {mutant: study.judge(mutant) for mutant in Random(0).sample(study.mutants(), 5)}
    assert any(verdict.refused for verdict in verdicts.values())
    assert sum(verdict.fate != NO_BUILD for verdict in verdicts.values()) >= 3
    if survivors := [mutant for mutant, verdict in verdicts.items() if verdict.fate == SURVIVED]:
        assert set(study.sweep(survivors, share=0.03)) <= {SAME_BITS, ROUNDING}


def test_the_sweep_tells_a_wrong_mutant_from_an_equivalent_one(study_of):
    study = study_of("dot_chunks")
    chosen = [next(each for each in study.mutants() if text in each.text) for text in ("start <= n", "end % 2 == 0) {")]
    same, wrong = study.sweep(chosen, share=0.03)
    assert same == SAME_BITS
    assert wrong.startswith("wrong on dot n=")
