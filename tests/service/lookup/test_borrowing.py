import math
import random

import pytest

from tests.service.harness import CPU, GPU, KERNEL, final, trial
from tests.support.kernels import H100
from tilewright.kernels import catalog
from tilewright.kernels.legality import objection
from tilewright.kernels.user.families.cuda_opencl import UserFamily
from tilewright.kernels.user.kernel_file.spec import KernelSpec
from tilewright.protocol.client import NotFound
from tilewright.protocol.lookups import Lookups
from tilewright.service.lookup.borrowing import length_classes, screened_shortlist
from tilewright.service.lookup.borrowing.neighbour_timings import Variant
from tilewright.service.lookup.distance import ProblemPoint
from tilewright.service.lookup.problem_index import REGION_SIZE, Neighbourhood

SPEC = KERNEL | {"params": {"X": list(range(1, 17))}, "where": ["X <= n"]}


def gemm(m, n=64, **fields):
    return catalog.parse_problem({"op": "gemm", "m": m, "n": n, "k": 64, **fields})


OWN = {"kernel": "mine", "kernel_digest": UserFamily(KernelSpec(**SPEC), gemm(64)).digest}


def tune(runner, problem, winner, *others):
    return runner.tune(final(winner, 100.0, **OWN), *others, problem=problem, options={"kernel": SPEC})


@pytest.fixture
def runner(service):
    return service.runner(uploads=True)


def test_each_size_counts_by_itself(service, runner):
    tune(runner, gemm(256, 256), 1)
    tune(runner, gemm(2048, 16), 2)
    best = service.api.best(gemm(4096, 16))
    assert (best.match, best.verified, best.measured_on) == ("nearest", False, gemm(2048, 16))
    assert (best.config, best.distance, best.expected_slowdown, best.ties) == ({"X": 2}, 1.0, None, [])
    with pytest.raises(NotFound, match="has not been tuned"):
        service.api.best(gemm(4096, 16), exact=True)


@pytest.mark.parametrize(
    ("fields", "question"),
    [
        ({"dtype": "f64"}, {}),
        ({"layout": "nt"}, {}),
        ({"compute": "tf32"}, {}),
        ({"batch": 2}, {}),
        ({}, {"device": "gpu"}),
        ({}, {"cache": "warm"}),
        ({}, {"built_in": True}),
        ({}, {"max_error": 1}),
    ],
    ids=str,
)
def test_nothing_is_borrowed_across_kinds(service, runner, fields, question):
    tune(runner, gemm(64), 1)
    service.runner(GPU).claim()
    with pytest.raises(NotFound):
        service.api.best(gemm(65, **fields), **{"device": CPU.model} | question)


def test_only_legal_configs_that_never_failed_are_offered(service, runner):
    tune(runner, gemm(64, 16), 16, final(8, 110.0, **OWN))
    tune(runner, gemm(64, 512), 4)
    assert [service.api.best(gemm(64, n)).config["X"] for n in (17, 15, 7)] == [16, 8, 4]
    tune(runner, gemm(4096, 4096), 1, trial(16, status="wrong", **OWN))
    assert service.api.best(gemm(64, 17)).config == {"X": 8}


def test_a_built_in_config_is_offered_where_its_family_allows_it(service):
    family = catalog.fitting(gemm(64), CPU)[0]
    own = {"kernel": family.name, "kernel_digest": family.digest}
    runner = service.runner(digests={family.name: family.digest})
    runner.tune(final(1, **own), problem=gemm(63))  # the parameters of some other version
    runner.tune(final(0, config=dict(family.safe(gemm(96), CPU)), **own), problem=gemm(96))
    best = service.api.best(gemm(64))
    assert (best.measured_on, best.stale) == (gemm(96), False)
    service.runner(driver="2.0", digests={family.name: family.digest}).claim()
    assert service.api.best(gemm(64)).stale


def test_a_config_whose_tiles_would_spill_into_another_wave_gives_way_to_a_farther_one(service):
    family = catalog.named("gemm", "gemm_wgmma")
    runner = service.runner(H100, digests={family.name: family.digest})
    for m, tile_m, tile_n in ((256, 64, 128), (2048, 128, 128)):
        problem = gemm(m, 4096, k=4096, dtype="bf16", layout="nt")
        config = dict(family.safe(problem, H100)) | {"TILE_M": tile_m, "TILE_N": tile_n, "EPILOGUE": 3}
        runner.tune(final(0, config=config, kernel=family.name, kernel_digest=family.digest), problem=problem)
    sources = [service.api.best(gemm(m, 4096, k=4096, dtype="bf16", layout="nt")).measured_on.m for m in (250, 260)]
    assert sources == [256, 2048]  # 128 tiles fit the 132 SMs, and 160 do not


def test_the_expected_slowdown_is_what_tuned_problems_would_have_lost(service, runner):
    for x in range(1, 6):
        assert x == 1 or service.api.best(gemm(48)).expected_slowdown is None
        screened = [trial(other, 50.0 if other == x else 60.0, **OWN) for other in range(1, 6)]
        runner.tune(*screened, final(x, **OWN), winner=5, problem=gemm(2 ** (x + 3)), options={"kernel": SPEC})
    assert service.api.best(gemm(48)).expected_slowdown == pytest.approx(1.2)
    assert service.api.best(gemm(2**16)).expected_slowdown is None


def test_demands_pick_the_fastest_finalist_that_meets_them(service):
    finalists = [
        final(1, 50.0, repeatable=False, max_error=1e-3),
        final(2, 60.0, repeatable=True, max_error=1e-3),
        final(3, 70.0, repeatable=True, max_error=1e-6),
    ]
    problem = service.runner().tune(*finalists).problem
    asked = [{}, {"deterministic": True}, {"max_error": 1e-5}]
    assert [service.api.best(problem, **demands).config["X"] for demands in asked] == [1, 2, 3]
    with pytest.raises(NotFound, match="as repeatable and accurate as asked"):
        service.api.best(problem, max_error=1e-9)


def test_a_batch_queues_each_miss_once(service, runner):
    tune(runner, gemm(64), 1)
    problems = [gemm(64), gemm(65), gemm(64, dtype="f64"), gemm(65)]
    plain = service.api.look_up(Lookups(problems=problems))
    assert [each.best and each.best.match for each in plain] == ["exact", "nearest", None, "nearest"]
    assert len(service.api.jobs().items) == 1
    first, second = (service.api.look_up(Lookups(problems=problems, queue_misses=True)) for _ in range(2))
    assert [each.job_id for each in first] == [each.job_id for each in second]
    assert [each.problem for each in service.api.jobs(state="queued").items] == [problems[2], problems[1]]
    assert (first[0].job_id, first[1].job_id) == (None, first[3].job_id)


def test_an_etag_holds_until_the_answer_changes(service, runner):
    tune(runner, gemm(64), 1)
    url = "/api/v1/best?op=gemm&m=65&n=64&k=64"
    held = {"If-None-Match": service.http.get(url).headers["ETag"]}
    assert service.http.get(url, headers=held).status_code == 304
    tune(runner, gemm(65), 2)
    assert service.http.get(url, headers=held).json()["match"] == "exact"
    assert service.http.get(f"{url}&banana=1").status_code == 422


@pytest.mark.parametrize(
    "edit", [{"code": "// edited"}, {"headers": {"h.h": "// edited"}}, {"options": ["-cl-mad-enable"]}], ids=str
)
def test_source_header_and_option_each_make_a_result_stale(service, runner, edit):
    tune(runner, gemm(64), 1)
    service.submit(kernel=SPEC | edit)
    for m in (64, 65):
        assert "source of mine has changed" in service.api.best(gemm(m)).stale_reason


def test_the_bound_is_a_little_over_what_nine_of_ten_tuned_problems_would_have_lost(service, runner):
    def tune_at(number, loss):
        times_us = {1: 100.0 * loss} | ({2: 100.0} if loss > 1 else {})
        winner = min(times_us, key=times_us.get)
        screened = [trial(x, time_us, **OWN) for x, time_us in times_us.items()]
        runner.tune(final(winner, **OWN), *screened, problem=gemm(1000 + 10 * number), options={"kernel": SPEC})

    for number in range(8):
        tune_at(number, 1)
    few = service.api.best(gemm(1005))
    assert (few.expected_slowdown, few.slowdown_bound) == (1, None)
    for number, loss in enumerate([1, 1, 1.3, 1, 1, 1, 1, 1.5, 1, 1, 1, 1], 8):
        tune_at(number, loss)
    best = service.api.best(gemm(1005))
    assert (best.config, best.expected_slowdown, best.slowdown_bound) == ({"X": 1}, 1, pytest.approx(1.3 + 0.02))
    assert service.api.best(gemm(500)).slowdown_bound == pytest.approx(1.32 + 0.3 * 0.4, abs=0.003)  # a doubling away
    assert service.api.best(gemm(400)).slowdown_bound is None


def test_the_bound_is_wider_where_no_offered_tile_fills_the_waves(service):
    family = catalog.named("gemm", "gemm_wgmma")
    runner = service.runner(H100, digests={family.name: family.digest})

    def layer(m, k=4096):
        return gemm(m, 4096, k=k, dtype="bf16", layout="nt")

    own = {"kernel": family.name, "kernel_digest": family.digest, "config": dict(family.safe(layer(512), H100))}
    assert (own["config"]["TILE_M"], own["config"]["TILE_N"]) == (128, 128)  # so that m=512 is just one wave
    for m in (512, 1024):
        for k in range(2048, 7168, 1024):
            runner.tune(final(0, **own), problem=layer(m, k))
    assert service.api.best(layer(500)).slowdown_bound == pytest.approx(1.02)
    assert 1.3 < service.api.best(layer(530)).slowdown_bound < 2


def test_a_config_that_the_estimate_flatters_gives_way_once_a_neighbour_has_timed_it(service):
    family = catalog.named("gemm", "gemm_wgmma")
    runner = service.runner(H100, digests={family.name: family.digest})
    near, far, wanted = (gemm(m, 4096, k=4096, dtype="bf16", layout="nt") for m in (256, 2048, 250))
    small, large = (dict(family.safe(near, H100)) | {"TILE_M": tile_m, "EPILOGUE": 3} for tile_m in (64, 128))

    def timed(make, config, time_us):
        return make(0, time_us, config=config, kernel=family.name, kernel_digest=family.digest)

    runner.tune(timed(final, small, 100), problem=far)
    runner.tune(timed(final, large, 100), problem=gemm(2048, 4032, k=4096, dtype="bf16", layout="nt"))
    assert service.api.best(wanted).config == small
    runner.tune(timed(final, large, 20), timed(trial, large, 20), timed(trial, small, 26), problem=near)
    assert service.api.best(wanted).config == large


def test_a_screened_config_is_offered_only_among_enough_neighbours_and_never_after_a_failure(service):
    family = catalog.named("gemm", "gemm_wgmma")
    runner = service.runner(H100, digests={family.name: family.digest})
    own = {"kernel": family.name, "kernel_digest": family.digest}
    wanted = gemm(260, 4096, k=4096, dtype="bf16", layout="nt")
    small, large = (dict(family.safe(wanted, H100)) | {"TILE_M": tile_m, "EPILOGUE": 3} for tile_m in (64, 128))

    def tune_at(m, *more):
        trials = [final(0, 20, config=small, **own), trial(0, 20, config=small, **own)]
        trials += [trial(0, 22, config=large, checks=["float64 reference"], **own), *more]
        return runner.tune(*trials, problem=gemm(m, 4096, k=4096, dtype="bf16", layout="nt"))

    for m in (130, 140, 150, 160, 170):  # where the small tiles fit one wave, as they do not at m=260
        assert m == 130 or service.api.best(wanted).config == small
        tune_at(m)
    best = service.api.best(wanted)
    assert (best.config, best.median_us, best.measured_on.m) == (large, 22, 170)
    assert (best.verified, best.check_only, best.checks) == (False, True, ["float64 reference"])
    assert service.http.get("/api/v1/source", params=wanted.own_fields()).status_code == 404
    tune_at(180, final(0, status="wrong", config=large, **own))
    assert service.api.best(wanted).config == small


def test_of_too_many_screened_configs_those_are_kept_that_suit_other_sizes_however_they_did_here(monkeypatch):
    monkeypatch.setattr(screened_shortlist, "MOST", 4)
    family, tuned = catalog.named("gemm", "gemm_wgmma"), gemm(256, 4096, k=4096, dtype="bf16", layout="nt")
    plain = dict(family.safe(tuned, H100)) | {"TILE_M": 64, "EPILOGUE": 3}
    twins = [Variant.of(family, plain | {"STAGES": stages}) for stages in (0, 4, 5, 6, 7, 8)]
    others = [Variant.of(family, plain | tile) for tile in ({"TILE_N": 64}, {"TILE_M": 128, "TILE_N": 256})]
    kept = screened_shortlist.shortlist(dict.fromkeys(twins, 1.01) | dict.fromkeys(others, 1.4), [tuned], H100)
    assert len(kept) == 4
    assert kept > {twins[0], *others}

    mma = catalog.named("gemm", "gemm_mma")  # it has no quick estimator
    slowdowns = {Variant.of(mma, mma.safe(tuned, H100) | {"SLICES": count}): 2 - count / 10 for count in range(1, 7)}
    assert screened_shortlist.shortlist(slowdowns, [tuned], H100) == set(list(slowdowns)[2:])


def test_without_an_estimate_a_lone_neighbour_offers_its_winner_however_slow_the_configs_beside_it(service, runner):
    screened = [trial(x, time_us, **OWN) for x, time_us in {1: 102, 7: 400, 8: 100, 9: 400}.items()]
    tune(runner, gemm(64), 8, final(1, 102.0, **OWN), *screened)
    assert [service.api.best(gemm(m)).config for m in (65, 200, 900)] == [{"X": 8}] * 3


def test_lengths_of_one_class_share_a_config_unless_a_tuned_problem_lies_among_them(service):
    family = catalog.named("gemm", "gemm_wgmma")
    runner = service.runner(H100, digests={family.name: family.digest})

    def tune_at(m):
        problem = gemm(m, 4096, k=4096, dtype="bf16", layout="nt")
        config = dict(family.safe(problem, H100))
        own = {"kernel": family.name, "kernel_digest": family.digest}
        runner.tune(final(0, 20, config=config, **own), problem=problem)

    def sources():
        found = [service.api.best(gemm(m, 4096, k=4096, dtype="bf16", layout="nt")) for m in (994, 1001, 1023)]
        assert [each.distance for each in found] == pytest.approx(
            [abs(math.log2(each.measured_on.m / m)) for each, m in zip(found, (994, 1001, 1023), strict=True)]
        )
        return [each.measured_on.m for each in found]

    tune_at(1024)
    assert sources() == [1024] * 3
    tune_at(1000)
    assert sources() == [1000, 1000, 1024]


def test_among_many_problems_a_region_is_shared_and_holds_the_nearest():
    draw = random.Random(0)
    points = [ProblemPoint.of(gemm(*(round(2 ** draw.uniform(0, 12)) for _ in "mn"))) for _ in range(700)]
    neighbourhood, regions = Neighbourhood(tuned := points[:400]), set()
    for target in points[400:]:
        regions.add(region := neighbourhood.region(target))
        assert len(region) == REGION_SIZE
        assert min(target.distance(tuned[place]) for place in region) == pytest.approx(min(map(target.distance, tuned)))
    assert len(regions) < 100


@pytest.mark.parametrize(
    ("fields", "length"),
    [
        ({"op": "dot"}, "n"),
        ({"op": "gemm", "n": 512, "k": 512, "dtype": "f16", "layout": "tn"}, "m"),
        ({"op": "gemm", "n": 512, "k": 512, "dtype": "f64"}, "m"),
        ({"op": "grouped_gemm", "groups": 4, "n": 512, "k": 512, "dtype": "bf16"}, "m"),
        ({"op": "attention", "q_len": 1, "q_heads": 8, "head_dim": 64, "dtype": "f16", "page_size": 16}, "kv_len"),
        ({"op": "attention", "q_len": 256, "q_heads": 8, "head_dim": 64, "dtype": "f16", "ragged": 1}, "kv_len"),
        ({"op": "elementwise", "expr": "c = a + b"}, "shape"),
    ],
    ids=str,
)
def test_every_operation_borrows_a_legal_config_at_new_lengths(service, fields, length):
    tuned = catalog.parse_problem(fields | {length: 1024})
    families = catalog.fitting(tuned, H100)
    runner = service.runner(H100, digests={each.name: each.digest for each in families})
    finals = [
        final(0, 20, config=each.safe(tuned, H100), kernel=each.name, kernel_digest=each.digest) for each in families
    ]
    runner.tune(*finals, problem=tuned)
    for problem in (catalog.parse_problem(fields | {length: value}) for value in (777, 778, 1023, 5000)):
        best = service.api.best(problem)
        assert (best.match, best.measured_on) == ("nearest", tuned)
        assert objection(catalog.named(problem.op, best.kernel), problem, best.config, H100) is None


def test_the_classes_between_tuned_lengths_hold_every_length_and_round_it_up_by_less_than_a_32nd():
    ahead = {length_classes.key(each): each.m for each in length_classes.between([gemm(16), gemm(1024), gemm(9, 32)])}
    assert len(ahead) == 48 + 4 * 32 - 1
    assert all(m <= ahead[length_classes.key(gemm(m))] < m * 33 / 32 for m in range(17, 1009))
