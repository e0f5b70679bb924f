"""The contract of a back end, run against both."""

import pytest

from tests.support.tuning import Tuning
from tests.zoo.specimens import GEMM_ARGS, TILES, gemm, launch
from tilewright.kernels.catalog import parse_problem
from tilewright.kernels.user.families.cuda_opencl import UserFamily
from tilewright.kernels.user.kernel_file.spec import KernelSpec
from tilewright.runners.candidate import Candidate
from tilewright.runners.faults import Fault
from tilewright.runners.worker.job_setup import JobSetup


def screened(worker, specimen, cold=True):
    spec = specimen.spec(worker.device.language)
    worker.begin(JobSetup(specimen.problem, cold))
    return Candidate(UserFamily(spec, specimen.problem), {name: values[0] for name, values in spec.params.items()})


def test_a_device_describes_itself(worker):
    device = worker.device
    assert device.answers_to(device.backend) and device.answers_to(device.local_name)
    assert device.compute_units >= 1
    assert device.memory_bytes > device.cache_bytes > device.shared_bytes >= 32 * 1024


@pytest.mark.parametrize("cold", [True, False])
@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32", "f64"])
def test_it_compiles_runs_and_times(worker, dtype, cold):
    candidate = screened(worker, gemm("", "PLAIN", "ok", dtype=dtype, m=33, n=20), cold)
    assert 0 <= worker.screen(candidate).errors.ratio <= 1
    assert worker.sample_us(candidate) > 0


def test_it_reports_the_conditions(worker):
    worker.begin(JobSetup(parse_problem({"op": "dot", "n": 8})))
    worker.start_monitor()
    assert worker.throttled() is False
    conditions = worker.conditions()
    if worker.device.backend == "cuda":
        assert conditions.sm_clock_mhz[0] > 0 and conditions.power_w > 0 and conditions.other_processes >= 0
    else:
        assert 0 <= conditions.cpu_load <= 1


@pytest.mark.parametrize(
    ("changed", "status", "words"),
    [
        ({"entry": "misspelt"}, "compile_error", "no kernel named misspelt"),
        ({"args": GEMM_ARGS[:-1]}, "launch_error", "arguments"),
        ({"args": [*GEMM_ARGS[:-1], "ldc:i64"]}, "launch_error", "argument"),
    ],
)
def test_a_plan_that_does_not_match_the_source_is_refused(worker, changed, status, words):
    candidate = screened(
        worker, gemm("", "PLAIN", "", {"launch": [launch("gemm", GEMM_ARGS, [8, 8], TILES) | changed]})
    )
    with pytest.raises(Fault) as caught:
        worker.screen(candidate)
    assert caught.value.status == status
    assert words in caught.value.message


def test_a_compile_error_has_the_users_file_and_line(worker):
    head = "__kernel" if worker.device.language == "opencl" else 'extern "C" __global__'
    spec = KernelSpec(
        name="broken",
        op="dot",
        language=worker.device.language,
        source="my dot.src",
        code=f'#include "sub/part.h"\n\n{head} void dot(int n) {{\n  n = undeclared_name;\n}}\n',
        headers={"sub/part.h": "// one\n// two\n"},
        launch=[launch("dot", ["n"], [1], [1])],
    )
    (trial,) = Tuning(worker, {"op": "dot", "n": 8}, kernel=spec).trials
    assert trial.status == "compile_error"
    assert "undeclared_name" in trial.failure.message
    assert "my dot.src:4:" in trial.failure.message or "my dot.src(4)" in trial.failure.message


ATTENTION = {"op": "attention", "batch": 2, "q_heads": 4, "kv_heads": 2, "q_len": 48, "kv_len": 80, "head_dim": 64}


@pytest.mark.parametrize(
    "fields",
    [
        *({"op": "gemm", "m": 24, "n": 40, "k": 56, "layout": layout} for layout in ("nn", "nt", "tn", "tt")),
        {"op": "gemm", "m": 24, "n": 40, "k": 56, "dtype": "bf16", "batch": 3, "lda": 64, "ldc": 48},
        {"op": "gemm", "m": 24, "n": 40, "k": 56, "dtype": "f64"},
        {"op": "gemm", "m": 24, "n": 40, "k": 56, "compute": "tf32"},
        {"op": "dot", "n": 1000, "dtype": "f64", "incx": -2, "incy": 3},
        {"op": "dot", "n": 1000},
        {**ATTENTION, "dtype": "bf16"},
        {**ATTENTION, "dtype": "f16", "causal": 1, "layout": "bshd"},
        {**ATTENTION, "dtype": "f16", "causal": 1, "q_len": 80},
        {**ATTENTION, "dtype": "f16", "mask": 1},
    ],
    ids=lambda fields: parse_problem(fields).key,
)
def test_the_baseline_solves_the_same_problem(worker, fields):
    if worker.device.backend == "cuda" and fields["op"] == "attention":
        pytest.importorskip("torch")
    worker.begin(JobSetup(parse_problem(fields)))
    ratios = worker.baselines()
    assert ratios
    for name, ratio in ratios.items():
        assert 0 <= ratio <= 1, name
        assert worker.sample_us(name) > 0
