"""Several services on one database, many runners on one service, and the caches between."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.service.harness import CPU, GEMM, GPU, KERNEL, eventually, final, serving, trial
from tilewright.protocol import release
from tilewright.protocol.client import LeaseLost, NotFound, Rejected
from tilewright.protocol.fleet import Claim
from tilewright.protocol.tokens import TokenRequest
from tilewright.service.db import cache_invalidation
from tilewright.service.lookup import answer_cache as lookup_cache
from tilewright.service.lookup import evidence


@pytest.fixture
def computed(monkeypatch):
    """The lookups that were not answered from a cache."""
    calls, of_result = [], evidence.of_result
    monkeypatch.setattr(evidence, "of_result", lambda *args: calls.append(args) or of_result(*args))
    return calls


def settle(service):
    """A process notices its own changes once more when it next compares stamps."""
    service.database.read(service.database.changes.check)


def cpus(count):
    return [CPU.model_copy(update={"name": f"host{number}/sycl:0"}) for number in range(count)]


def test_an_answer_is_kept_until_something_that_it_rests_on_changes(service, computed):
    runner = service.runner()
    runner.tune(final(1, 100))
    settle(service)
    first = service.http.get("/api/v1/best", params=GEMM.own_fields())
    runner.tune(final(1), problem=GEMM.model_copy(update={"m": 65}))
    service.runner(*cpus(1)).claim()
    assert service.http.get(first.url).content == first.content
    assert service.http.get(first.url, headers={"If-None-Match": first.headers["etag"]}).status_code == 304
    assert len(computed) == 1

    def now_served():
        return service.api.best(GEMM, exact=True)

    assert now_served().config == {"X": 1}
    runner.tune(final(2, 50))
    assert now_served().config == {"X": 2}
    service.submit(device="desk/sycl:0")
    runner.report(runner.claim(), trial(2, status="wrong"))
    assert now_served().config == {"X": 1}
    for device in (CPU, *cpus(1)):
        service.runner(device, driver="2.0").claim()
    assert now_served().stale
    service.runner(GPU).claim()
    with pytest.raises(Rejected, match="several device models"):
        now_served()


def test_the_cache_keeps_to_its_size(tmp_path, computed, monkeypatch):
    monkeypatch.setattr(lookup_cache, "MAX_BYTES", 3000)
    with serving(f"sqlite:///{tmp_path}/db") as service:
        service.runner().tune(final(1))
        settle(service)
        for device in ("cpu", "cpu", "sycl", "cpu"):
            service.api.best(GEMM, device)
    assert len(computed) == 3


def test_what_one_process_does_shows_on_another(new_database):
    url = new_database()
    with serving(url) as one, serving(url) as other, ThreadPoolExecutor() as pool:
        runner = other.runner()
        claim = pool.submit(runner.claim, wait_s=30)
        eventually(one.api.devices)
        one.submit()
        runner.finish(claim.result(timeout=20), final(1, 100), winner=0)
        assert one.api.best(GEMM).config == {"X": 1}
        runner.tune(final(2, 50))
        time.sleep(cache_invalidation.FRESH_S)
        assert one.api.best(GEMM).config == {"X": 2}
        other.api.create_token(TokenRequest(scopes=["read"]))
        time.sleep(cache_invalidation.FRESH_S)
        assert one.http.get("/api/v1/best", params=GEMM.own_fields()).status_code == 401
    assert cache_invalidation.FRESH_S < 1


def test_a_job_reaches_the_one_sleeping_runner_that_may_take_it(service):
    runners = [service.runner(device, uploads=number == 3) for number, device in enumerate(cpus(4))]
    with ThreadPoolExecutor(4) as pool:
        claims = []
        for runner in runners:
            claims.append(pool.submit(runner.claim, wait_s=30))
            eventually(lambda: len(service.api.devices()) == len(claims))
        own = service.submit(kernel=KERNEL)
        assert claims[3].result(timeout=20).job_id == own
        others = {service.submit() for _ in range(3)}
        assert {claim.result(timeout=20).job_id for claim in claims[:3]} == others


def test_reports_that_arrive_together_each_get_their_own_answer(service):
    jobs = [service.submit() for _ in range(8)]
    held = [(runner, runner.claim()) for runner in map(service.runner, cpus(8))]
    service.api.cancel(jobs[0])
    with ThreadPoolExecutor(16) as pool:
        for first, trials in ((0, (trial(1), trial(2))), (2, (trial(2, status="crashed"), trial(3)))):
            sent = [pool.submit(runner.report, lease, *trials, first=first) for runner, lease in held * 2]
            assert [type(each.exception()) for each in sent] == [LeaseLost, *[type(None)] * 7] * 2
    for job_id in jobs[1:]:
        assert {name: count for name, count in service.api.job(job_id).trials.items() if count} == {
            "ok": 2,
            "crashed": 1,
        }
        assert len(service.api.trials(job_id).items) == 4
    with pytest.raises(NotFound):
        held[0][0].report(held[0][1].model_copy(update={"job_id": 2**40}))


def test_a_runner_is_told_how_it_differs_from_the_service(service):
    own = release.kernel_digests("sycl")
    family = next(iter(own))

    def told(**fields):
        runner = service.runner(digests=own).identity.model_copy(
            update={"id": "r", "version": release.version()} | fields
        )
        mismatch = service.api.claim(Claim(runner=runner)).mismatch
        assert service.api.devices()[0].mismatch == mismatch
        return mismatch

    assert told() is None
    assert f"not of the service's version, {release.version()}" in told(version="0.0.0")
    assert f"other kernel sources than the service ({family})" in told(kernel_digests=own | {family: "edited"})
