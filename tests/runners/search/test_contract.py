"""One contract for every strategy."""

import pytest

from tests.support.kernels import H100
from tests.support.simulation import Listed
from tilewright.kernels.catalog import parse_problem
from tilewright.runners.search import STRATEGIES, SearchSpace, space

PROBLEM = parse_problem({"op": "dot", "n": 1})
GRID = {"A": range(6), "B": range(5)}
HUGE = {f"P{index}": range(10) for index in range(12)}

pytestmark = pytest.mark.parametrize("strategy", STRATEGIES)


def walk(strategy, families, seed=0, most=1000):
    search = STRATEGIES[strategy]([SearchSpace.of(family, PROBLEM, H100, seed) for family in families], seed)
    tried = []
    while len(tried) < most and (candidate := search.ask()):
        tried.append(candidate)
        search.tell(candidate, None if len(tried) % 4 == 0 else 1.0 + sum(candidate.config.values()))
    return [(pick.space.name, *pick.config.values()) for pick in tried]


def test_every_legal_config_is_tried_once(strategy):
    odd = Listed(GRID, "odd", legal=lambda config: config["A"] % 2)
    tried = walk(strategy, [odd, Listed(GRID, cost=lambda config: 100.0 + config["B"])])
    assert len(tried) == len(set(tried)) == 15 + 30


@pytest.mark.parametrize("points", [0, 1, 2])
def test_a_tiny_space_ends_cleanly(strategy, points):
    assert len(walk(strategy, [Listed(GRID, legal=lambda config: config["A"] + 6 * config["B"] < points)])) == points


def test_the_first_config_is_the_safe_one_of_the_most_promising_family(strategy):
    slow = Listed(GRID, "slow", lambda config: 9.0, safe={"A": 0, "B": 0})
    quick = Listed(GRID, "quick", lambda config: 1.0 + config["A"], safe={"A": 3, "B": 3})
    first = walk(strategy, [slow, quick])[0]
    assert first == ("quick", 3, 3)


def test_a_seed_repeats_a_search(strategy):
    assert walk(strategy, [Listed(GRID)], 1) == walk(strategy, [Listed(GRID)], 1) != walk(strategy, [Listed(GRID)], 2)


def test_a_huge_space_is_never_listed(strategy):
    assert len(set(walk(strategy, [Listed(HUGE)], most=50))) == 50


def test_a_space_too_large_to_hold_is_still_tried_in_full(strategy, monkeypatch):
    monkeypatch.setattr(space, "_MOST_LISTED", 7)
    tried = walk(strategy, [Listed(GRID, legal=lambda config: config["A"] != config["B"])])
    assert len(tried) == len(set(tried)) == 25


def test_rare_configs_of_a_huge_space_are_not_waited_for(strategy):
    looked_at = []
    rare = Listed(HUGE, legal=lambda config: looked_at.append(0) or sum(config.values()) < 25)
    assert len(walk(strategy, [rare], most=1)) == 1
    assert len(looked_at) < 31_000


@pytest.mark.parametrize("params", [{}, {"A": [0.5, -1, 2**70], "B": ["fast", "slow", 3], "C": [True, False]}])
def test_values_need_not_be_small_integers(strategy, params):
    search = STRATEGIES[strategy]([SearchSpace.of(Listed(params), PROBLEM, H100, 0)], 0)
    told = 0
    while pick := search.ask():
        search.tell(pick, 1.0)
        told += 1
    assert told == (18 if params else 1)


def test_all_may_be_out_at_once_and_all_may_fail(strategy):
    search = STRATEGIES[strategy]([SearchSpace.of(Listed(GRID), PROBLEM, H100, 0)], 0)
    first = [search.ask() for _ in range(20)]
    for pick in first[:10]:
        search.tell(pick, None)
    assert len({*first, *iter(search.ask, None)}) == 30
