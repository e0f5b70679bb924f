import asyncio
import itertools
import random
import time
from urllib.parse import parse_qsl

import httpx
import pytest

from tests.service.harness import CPU, GEMM, eventually, final, serving, trial
from tests.service.lookup.test_borrowing import OWN, gemm, tune
from tests.support.kernels import H100, sample_configs
from tilewright.kernels.catalog import named, parse_problem
from tilewright.protocol.lookups import Lookups
from tilewright.service.http import fast_lookups
from tilewright.service.lookup import preload
from tilewright.service.lookup.borrowing import region_finder
from tilewright.service.lookup.kept_regions import KeptRegions


def test_lookups_that_share_a_batch_each_get_their_own_answer(service, monkeypatch):
    runner, problems = service.runner(), [parse_problem(GEMM.own_fields() | {"m": m}) for m in range(1, 7)]
    for problem in problems:
        runner.tune(final(problem.m, repeatable=False), final(9, 120, repeatable=True), ties=[1], problem=problem)
    questions = [{}, {"deterministic": True}, {"device": CPU.model}]
    asked = [(problem, question) for problem in problems for question in questions]
    mistakes = [{"m": 0}, {"cache": "tepid"}, {"device": "nothing"}, {"m": 99, "exact": True}, {"op": "banana"}]
    queries = [problem.own_fields() | question for problem, question in asked]
    sizes, answer = [], fast_lookups._answer
    monkeypatch.setattr(
        fast_lookups, "_answer", lambda *args: sizes.append(len(args[1])) or time.sleep(0.2) or answer(*args)
    )

    async def ask_together():
        async with httpx.AsyncClient(base_url=service.url, trust_env=False) as client:
            everything = queries + [queries[0] | mistake for mistake in mistakes]
            return await asyncio.gather(*(client.get("/api/v1/best", params=query) for query in everything))

    replies = asyncio.run(ask_together())
    assert max(sizes) > 1
    assert [reply.status_code for reply in replies[len(asked) :]] == [422, 422, 404, 404, 422]
    for (problem, question), reply in zip(asked, replies, strict=False):
        (alone,) = service.api.look_up(Lookups(problems=[problem], **question))
        assert reply.json() == alone.best.model_dump(mode="json")
        assert alone.best.config == {"X": 9 if "deterministic" in question else problem.m}


@pytest.mark.parametrize("query", ["", "&&a=1&&b=&c&", "a=1&a=2", "=x&a==b", "a=1;b=2", "a=x+y&%62=%C3%A9", "a=\xe9 "])
def test_a_query_is_split_as_the_route_splits_it(query):
    assert fast_lookups._parameters_in(query) == dict(parse_qsl(query, keep_blank_values=True))


def test_the_other_finalists_are_read_wherever_they_matter(service, monkeypatch):
    runner = service.runner(digests={"tiled": "v1", "other": "v1"})
    alone, barred, stale, paced = problems = [gemm(m) for m in range(1, 5)]
    for problem in (alone, barred, paced):
        runner.tune(final(1, 100), final(2, 102), final(3, 101.5), ties=[1], problem=problem)
    runner.tune(trial(1, status="wrong"), problem=barred, winner=None)
    runner.tune(final(1, 100, kernel="other"), final(2, 110), problem=stale)
    runner.tune(final(4, 150), final(3, 200), problem=paced)  # a slower day, on which 4 is the best so far
    service.runner(digests={"tiled": "v1", "other": "v2"}).claim()
    expected = [answer.best for answer in service.api.look_up(Lookups(problems=problems))]
    monkeypatch.setattr(KeptRegions, "read", None)  # so that the route cannot answer
    assert [service.api.best(problem) for problem in problems] == expected
    assert [(best.config["X"], len(best.ties)) for best in expected] == [(1, 1), (3, 0), (2, 0), (4, 0)]


def test_a_lookup_is_answered_after_the_connection_for_batches_was_lost(postgres):
    with serving(postgres.new_database()) as service, postgres.connect() as admin:
        service.runner().tune(final(1))
        for device in (None, "cpu", "sycl"):
            assert service.api.best(GEMM, device).config == {"X": 1}
            own = service.database.engine.url.database
            admin.execute("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s", [own])


def test_a_preloaded_answer_reads_no_database_and_follows_every_change(new_database, monkeypatch):
    monkeypatch.setattr(preload, "PAUSE_S", 0.05)
    batches, answer, spellings = [], fast_lookups._answer, itertools.count()
    monkeypatch.setattr(fast_lookups, "_answer", lambda *args: batches.append(args) or answer(*args))
    with serving(url := new_database(), preload=True) as service, serving(url) as other:

        def served(device=""):
            """The answer as it is at once, which is also what comes from memory later."""

            def ask():
                batches.clear()
                return service.http.get(f"/api/v1/best?op=gemm&m=64&n=64&k=64{device}{'&' * next(spellings)}").json()

            first = ask()
            assert first == eventually(lambda: (reply := ask()) and not batches and reply)
            return first["config"]["X"], first["stale"]

        runner = service.runner()
        runner.tune(final(1, 100))
        assert served() == (1, False)
        job = runner.tune(final(2, 50))
        assert served() == served("&device=cpu") == (2, False)
        other.api.delete_job(job.id)
        assert served() == (1, False)
        service.runner(CPU.model_copy(update={"name": "new/sycl:0"}), driver="2.0").claim()
        assert served() == (1, False)
        assert service.api.best(GEMM, device="new/sycl:0").stale
        assert service.api.best(GEMM, device="new/sycl:0", cache="cold").stale
        service.runner(driver="2.0").claim()
        assert served() == (1, True)


def test_a_nearest_match_reads_no_database_once_its_region_is_kept_and_follows_every_change(new_database, monkeypatch):
    reads, read, lengths = [], KeptRegions.read, itertools.count(130)
    monkeypatch.setattr(KeptRegions, "read", lambda *args: reads.append(args) or read(*args))
    with serving(url := new_database()) as service, serving(url) as other:

        def served():
            """The answer from memory for a new length. It is the same as the database gives."""

            def ask():
                reads.clear()
                return service.api.best(problem := gemm(next(lengths))), problem

            service.database.read(service.database.changes.check)
            first, _ = ask()
            best, problem = eventually(lambda: (found := ask()) and not reads and found)
            assert best == other.api.look_up(Lookups(problems=[problem]))[0].best
            assert (best.config, best.stale) == (first.config, first.stale)
            return best.config["X"], best.measured_on.m, best.stale

        runner = other.runner(uploads=True)
        tune(runner, gemm(1024), 1, final(2, 110.0, **OWN))
        assert served() == (1, 1024, False)
        job = tune(runner, gemm(128), 3)
        assert served() == (3, 128, False)
        assert service.api.best(gemm(128)).match == "exact"
        assert service.http.get("/api/v1/best", params=gemm(131).own_fields() | {"exact": True}).status_code == 404
        other.api.delete_job(job.id)
        assert served() == (1, 1024, False)
        tune(runner, gemm(64, dtype="f64"), 4, trial(1, status="wrong", **OWN))
        assert served() == (2, 1024, False)
        other.runner(uploads=True, driver="2.0").claim()
        assert served() == (2, 1024, True)


def test_regions_are_preloaded_so_that_a_first_nearest_match_builds_none(tmp_path, monkeypatch):
    monkeypatch.setattr(preload, "PAUSE_S", 0.05)
    monkeypatch.setattr(preload, "STILL_S", 0.1)
    built, region = [], region_finder.Region
    monkeypatch.setattr(region_finder, "Region", lambda *args: built.append(args) or region(*args))
    with serving(f"sqlite:///{tmp_path}/db", preload=True) as service:
        tune(service.runner(uploads=True), gemm(64), 1)
        eventually(lambda: built)
        assert service.api.best(gemm(65), "cpu").config == service.api.best(gemm(66)).config == {"X": 1}
        assert len(built) == 1


def test_nearest_matches_that_are_chosen_together_are_those_that_each_gets_alone(service, monkeypatch):
    family, draw = named("gemm", "gemm_wgmma"), random.Random(0)
    runner, own = service.runner(H100, digests={family.name: family.digest}), {"kernel": family.name}
    for dtype, m in itertools.product(("f16", "bf16"), (16, 128, 1024)):
        problem = gemm(m, 4096, k=4096, dtype=dtype, layout="nt")
        configs = sample_configs(family, problem, H100, 5)
        runner.tune(*(final(0, config=each, kernel_digest=family.digest, **own) for each in configs), problem=problem)
        service.api.best(problem.resized({"m": m + 1}))
    problems = [
        gemm(draw.randint(1, 2000), draw.randint(2000, 9000), k=4096 + n % 3, dtype=dtype, layout="nt", bias=n % 2)
        for n in range(20)
        for dtype in ("f16", "bf16")
    ]
    alone = [service.api.look_up(Lookups(problems=[each]))[0].best for each in problems]
    assert len({str(each.config) for each in alone}) > 3
    sizes, offers = [], fast_lookups.offers

    def slowly(wanted):
        sizes.append(len(wanted := list(wanted)))
        time.sleep(0.2)  # so that the other requests gather
        if len(sizes) == 3:
            raise RuntimeError("a batch that fails leaves its requests to the route")
        return offers(wanted)

    async def ask_together():
        async with httpx.AsyncClient(base_url=service.url, trust_env=False) as client:
            return await asyncio.gather(*(client.get("/api/v1/best", params=each.own_fields()) for each in problems))

    service.database.read(service.database.changes.check)
    for each in problems[:2]:
        service.api.best(each.resized({"n": 1000}))
    monkeypatch.setattr(fast_lookups, "offers", slowly)
    assert [reply.text for reply in asyncio.run(ask_together())] == [each.model_dump_json() for each in alone]
    assert len(sizes) >= 3
    assert max(sizes) > 2
