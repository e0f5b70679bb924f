from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.kernels import H100
from tilewright.kernels.dot.cuda.dot import CudaDot
from tilewright.kernels.dot.problem import Dot
from tilewright.kernels.dot.reduction import Combine, tile_length
from tilewright.kernels.plan import ceil_div

FAMILY = CudaDot()


@settings(derandomize=True, deadline=None)
@given(
    n=st.integers(1, 2**24),
    per_unit=st.sampled_from([0, 1, 4]),
    chunked=st.integers(0, 1),
    combine=st.sampled_from(Combine),
)
def test_every_tile_is_taken_once(n, per_unit, chunked, combine):
    problem = Dot(n=n)
    config = FAMILY.safe(problem, H100) | {"GROUPS_PER_UNIT": per_unit, "CHUNKED": chunked, "COMBINE": int(combine)}
    launch = FAMILY.launches(problem, config, H100).launches[0]
    group_step, round_step, rounds = (argument.value for argument in launch.args[-3:])
    assert launch.groups[0] <= max(1, per_unit * H100.compute_units)

    working = launch.groups[0] - (combine == Combine.COLLECTOR and launch.groups[0] > 1)
    starts = sorted(group * group_step + turn * round_step for group in range(working) for turn in range(rounds))
    tiles = ceil_div(n, tile_length(config))
    assert starts == [tile * config["GROUP"] * config["ITEMS"] for tile in range(len(starts))]
    assert tiles <= len(starts) < tiles + max(working, rounds)


def test_no_plan_needs_a_memset():
    problem = Dot(n=2**24)
    for combine in Combine:
        plan = FAMILY.launches(problem, FAMILY.safe(problem, H100) | {"COMBINE": int(combine)}, H100)
        assert (plan.zeroed, plan.unordered) == ((), combine == Combine.ATOMICS)


def test_a_single_group_needs_one_launch_and_no_clearing():
    problem = Dot(n=100)
    for combine in Combine:
        plan = FAMILY.launches(problem, FAMILY.safe(problem, H100) | {"COMBINE": int(combine)}, H100)
        assert [launch.groups for launch in plan.launches] == [(1,)]
        assert not plan.zeroed
