"""What the default search makes of times, estimates, hints and failures, on spaces made up for the purpose."""

import math

import pytest

from tilewright.kernels.space import ConfigSpace
from tilewright.runners.search import Guided, Pick, SearchSpace

TILES = dict.fromkeys("ABCDE", (1, 2, 4, 8, 16, 32))  # 7,776 points
SEEDS = range(2)


def space(params=TILES, name="one", **options):
    return SearchSpace(name, ConfigSpace(params, lambda config: True), **options)


def bowl(config, centre=(4, 16, 2, 8, 32)):
    return 100 + 5 * sum(math.log2(value / best) ** 2 for value, best in zip(config.values(), centre, strict=True))


def walk(spaces, time_us, trials, seed=0, hints=(), ahead=1):
    search, out, tried = Guided(spaces, seed, hints, ahead), [], []
    while len(tried) < trials:
        out += [search.ask() for _ in range(ahead - len(out))]
        tried.append(out.pop(0))
        search.tell(tried[-1], time_us(tried[-1]))
    assert len(set(tried)) == trials
    return tried


@pytest.mark.parametrize(("ahead", "trials"), [(1, 80), (16, 160)])
def test_the_optimum_is_found_in_a_small_share_of_the_space(ahead, trials):
    tiles = space()
    for seed in SEEDS:
        tried = walk([tiles], lambda pick: bowl(pick.config), trials, seed, ahead=ahead)
        assert min(bowl(pick.config) for pick in tried) == 100


def test_it_climbs_in_a_space_of_a_million_million():
    def time_us(pick):
        return 100 + sum(abs(value - 3) for value in pick.config.values())

    tried = walk([space({f"P{index}": range(10) for index in range(12)})], time_us, 200)
    assert min(map(time_us, tried)) <= 104  # a random point has 133, and the best of 200 about 117


def test_a_restart_leaves_the_basin_of_a_misleading_hint():
    def time_us(pick):
        return min(bowl(pick.config, (1, 1, 1, 1, 1)), 2 * bowl(pick.config, (32, 32, 16, 16, 32)) - 120)

    tiles = space()
    hint = Pick(tiles, tiles.nearest(dict.fromkeys(TILES, 1)))
    for seed in SEEDS:
        assert min(map(time_us, walk([tiles], time_us, 150, seed, [hint]))) == 80


def test_it_learns_where_configs_fail():
    def time_us(pick):
        return None if pick.config["A"] * pick.config["E"] > 16 else bowl(pick.config)  # 58% of the space

    later = walk([space()], time_us, 100)[30:]
    assert sum(time_us(pick) is None for pick in later) < 0.3 * len(later)


def test_a_good_estimate_leads_and_a_bad_one_is_overruled():
    assert bowl(walk([space(cost_us=bowl)], lambda pick: bowl(pick.config), 1)[0].config) == 100
    misled = space(cost_us=lambda config: bowl(config, (32, 1, 32, 1, 1)))
    assert min(bowl(pick.config) for pick in walk([misled], lambda pick: bowl(pick.config), 150)) == 100


def test_the_budget_goes_to_the_family_that_is_faster_than_its_estimate():
    spaces = [space(name="boastful", cost_us=lambda config: 50.0), space(name="modest", cost_us=lambda config: 120.0)]
    tried = walk(spaces, lambda pick: bowl(pick.config) * (2 if pick.space.name == "boastful" else 1), 100)
    assert sum(pick.space.name == "modest" for pick in tried) > 60


def test_a_hint_from_other_values_becomes_the_nearest_legal_config():
    square = SearchSpace(
        "one", ConfigSpace({"A": (8, 16, 32), "B": (8, 16, 32)}, lambda config: config["A"] * config["B"] <= 512)
    )
    assert square.configs[square.nearest({"A": 18, "B": 8, "GONE": 1})] == {"A": 16, "B": 8}
    assert sorted(square.configs[square.nearest({"A": 32, "B": 64})].values()) == [16, 32]
