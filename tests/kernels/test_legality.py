import pytest

from tests.support.kernels import H100
from tilewright.kernels.catalog import parse_problem
from tilewright.kernels.errors import InvalidInput
from tilewright.kernels.legality import objection, serving_families

GEMM = parse_problem({"op": "gemm", "m": 512, "n": 512, "k": 512, "dtype": "bf16"})


@pytest.mark.parametrize(
    "fields",
    [
        GEMM.own_fields(),
        {"op": "gemm", "m": 4, "n": 4096, "k": 4096, "dtype": "bf16", "layout": "nt"},
        {"op": "attention", "q_len": 1, "kv_len": 4096, "head_dim": 128, "q_heads": 8, "dtype": "f16"},
        {"op": "attention", "q_len": 512, "kv_len": 512, "head_dim": 64, "q_heads": 8, "dtype": "f16"},
        {"op": "dot", "n": 4096},
    ],
)
def test_every_safe_config_is_legal(fields):
    problem = parse_problem(fields)
    for family in serving_families(problem, H100):
        assert objection(family, problem, family.safe(problem, H100), H100) is None


def test_an_objection_names_its_cause():
    family = serving_families(GEMM, H100)[0]
    safe = family.safe(GEMM, H100)
    first, *_ = safe
    assert f"lacks {first}" in objection(family, GEMM, {name: safe[name] for name in list(safe)[1:]}, H100)
    assert "no parameter X" in objection(family, GEMM, {**safe, "X": 1}, H100)
    assert "neither a whole number" in objection(family, GEMM, {**safe, first: "1;x"}, H100)
    assert "exclude" in objection(family, GEMM, dict.fromkeys(safe, 0), H100)


def test_a_request_is_held_to_the_family_that_it_names():
    last = serving_families(GEMM, H100)[-1]
    assert serving_families(GEMM, H100, last.name) == [last]
    with pytest.raises(InvalidInput, match="no family 'absent'"):
        serving_families(GEMM, H100, "absent")
