import math
import random
from functools import cache

import pytest

from tests.support.kernels import H100, sample_configs
from tilewright.kernels import catalog
from tilewright.kernels.plan import ceil_div
from tilewright.runners.runtime.binding import with_lengths
from tilewright.runners.runtime.symbolic import Trace, substitute


def branching(m, n):
    tiles = ceil_div(m, 8) * math.ceil(n / 3)
    return min(tiles, 40) - 2**n % 5, (m - n if m % 4 else -m, abs(n - 5) | 1), len(range(n)) if m > 50 else m >> 1


def test_a_formula_gives_what_the_code_would_or_else_nothing():
    points = [(m, n) for m in range(1, 70) for n in range(1, 9)]
    for examples in random.Random(0).sample(points, 30):
        trace = Trace(examples)
        formula = trace.formula(branching(*trace.inputs))
        assert formula(*examples) == branching(*examples)
        assert all(formula(*point) in (None, branching(*point)) for point in points)
        assert sum(formula(*point) is not None for point in points) > 1


def test_a_symbol_cannot_get_into_a_cache():
    with pytest.raises(TypeError):
        cache(abs)(Trace([3]).inputs[0])


@pytest.mark.parametrize(
    "fields",
    [
        {"op": "gemm", "m": 40, "n": 1024, "k": 4096, "layout": "nt"},
        {"op": "gemm", "m": 777, "n": 300, "k": 100, "layout": "tn"},
        {"op": "attention", "q_len": 300, "kv_len": 700, "q_heads": 8, "kv_heads": 2, "head_dim": 64, "causal": 1},
        {"op": "attention", "q_len": 1, "kv_len": 700, "q_heads": 8, "head_dim": 128, "mask": 1},
        {"op": "dot", "n": 1_000_003},
    ],
)
def test_every_cuda_family_is_planned_once_for_many_lengths(fields):
    problem = catalog.parse_problem({"dtype": "bf16", **fields})
    examples = [getattr(problem, name) for name in problem.lengths]
    for family in catalog.fitting(problem, H100):
        for config in {
            "safe": family.safe(problem, H100),
            "any": sample_configs(family, problem, H100, 2)[-1],
        }.values():
            trace, symbols = Trace(examples), {}
            traced = with_lengths(problem, trace.inputs)
            assert not family.unfit(traced, H100) and family.legal(traced, config, H100)
            build, plan = family.build(traced, config, H100), family.launches(traced, config, H100)
            substitute(plan, lambda symbol, symbols=symbols: symbols.setdefault(symbol.name, symbol))
            formula, served = trace.formula(tuple(symbols.values())), 0
            for step in range(1, 25):
                lengths = [length + step * (length > 1) for length in examples]
                if (values := formula(*lengths)) is not None:
                    other, named = with_lengths(problem, lengths), dict(zip(symbols, values, strict=True))
                    assert substitute(plan, lambda each, n=named: n[each.name]) == family.launches(other, config, H100)
                    assert family.build(other, config, H100) == build
                    served += 1
            assert served, f"{family.name} needs a real number for a length, so each new one is planned from scratch"
