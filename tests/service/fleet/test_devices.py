"""A device belongs to its token, its results outlive it, and what a token reported can be taken back."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.service.harness import CPU, GEMM, GPU, OWN_TOKEN, ScriptedRunner, final, trial
from tilewright.protocol.client import Api, NotFound, Rejected, ServiceError
from tilewright.protocol.jobs import JobRequest
from tilewright.protocol.roofline import Ceilings
from tilewright.protocol.tokens import TokenRequest
from tilewright.service.upkeep import batches

OTHER = GEMM.resized({"m": 128})


@pytest.fixture
def admin(service):
    with Api(service.url, OWN_TOKEN) as api:
        yield api


@pytest.fixture
def holder(service, admin):
    """Makes a token by its name, and gives a client that holds it, with the token's id."""
    with ExitStack() as stack:

        def make(name):
            token = admin.create_token(TokenRequest(name=name, scopes=["runner", "submit"]))
            api = stack.enter_context(Api(service.url, token.token))
            api.token_id = token.id
            return api

        yield make


def changed(device, **fields):
    return device.model_copy(update=fields)


def on_machine(runner, machine):
    runner.identity = changed(runner.identity, machine=machine)
    return runner


def leave(runner):
    """Handing a job back marks a runner as gone."""
    job = runner.api.submit(JobRequest(problem=GEMM, device=runner.identity.device.name, priority=9))
    runner.finish(runner.claim(), state="released")
    runner.api.cancel(job.id)


def test_another_token_changes_nothing_about_a_device(admin, holder):
    own, other = holder("node7"), holder("other")
    runner = ScriptedRunner(own, CPU)
    runner.tune(final(1))
    leave(runner)
    before, job = admin.best(GEMM), admin.submit(JobRequest(problem=GEMM))
    for device, driver in ((CPU, "2.0"), (changed(CPU, model="Else"), "1.0"), (changed(CPU, memory_bytes=1000), "1.0")):
        with pytest.raises(ServiceError, match=r"belongs to the token 'node7'.*--name") as refusal:
            ScriptedRunner(other, device, driver).claim()
        assert (refusal.value.status, refusal.value.code) == (403, "device_taken")
    assert (admin.best(GEMM), admin.job(job.id).state, before.token_id) == (before, "queued", own.token_id)


def test_a_runner_that_fits_no_job_fails_none_and_changes_no_answer(admin, holder):
    runner = ScriptedRunner(holder("node7"), CPU)
    runner.tune(final(1))
    leave(runner)
    before, job = admin.best(GEMM), admin.submit(JobRequest(problem=GEMM, device="cpu"))
    tiny = ScriptedRunner(holder("other"), changed(CPU, name="a/sycl:0", memory_bytes=1000), driver="2.0")
    assert (tiny.claim(), tiny.claim(job_ids=[job.id])) == (None, None)
    assert (admin.best(GEMM), admin.job(job.id).state) == (before, "queued")
    assert admin.submit(JobRequest(problem=GEMM)).state == "queued"
    assert runner.claim().job_id == job.id


@pytest.mark.parametrize("release", ["revoked", "retired", "never owned"])
def test_a_device_passes_to_a_new_token(service, admin, holder, release):
    first = service.api if release == "never owned" else holder("old")
    ScriptedRunner(first, CPU).tune(final(1))
    new = holder("new")
    if release == "retired":
        admin.retire_device(admin.devices()[0].id)
    else:
        if release == "revoked":
            admin.revoke_token(first.token_id)
        with pytest.raises(ServiceError, match="known as another device"):
            ScriptedRunner(new, changed(CPU, memory_bytes=1000)).claim()
    ScriptedRunner(new, CPU).claim()
    assert ([each.token_id for each in admin.devices()], admin.best(GEMM).stale) == ([new.token_id], False)


def test_a_second_host_of_the_same_name_is_refused_while_the_first_is_there(service):
    first = on_machine(service.runner(), "one")
    first.claim()
    on_machine(service.runner(driver="2.0"), "one").claim()
    for namesake in (on_machine(service.runner(), "two"), service.runner(changed(CPU, memory_bytes=1000))):
        with pytest.raises(ServiceError, match="a runner on another machine"):
            namesake.claim()


def test_first_claims_that_race_make_one_device(service):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: service.runner().claim(), range(6)))
    assert len(service.api.devices()) == 1


def test_results_outlive_a_card_that_was_swapped(service):
    old = on_machine(service.runner(GPU), "one")
    old.tune(final(1))
    on_machine(service.runner(changed(GPU, model="Test B200")), "one").tune(final(2))
    asked = [None, GPU.name, "h100"]
    assert [service.api.best(GEMM, device).config["X"] for device in asked] == [2, 2, 1]
    assert not service.api.best(GEMM, "h100").stale
    assert service.api.compare("device:h100", "device:b200").changes[0].before.config == {"X": 1}
    old.claim()
    listed = service.http.get("/api/v1/devices?retired=true").json()
    assert [(each["model"], each["retired_at"] is None) for each in listed] == [(GPU.model, True), ("Test B200", False)]
    assert "retired" in service.http.get(f"/devices/{listed[1]['id']}").text


def test_retiring_a_second_model_ends_the_ambiguity(service):
    service.runner().tune(final(1))
    service.runner(GPU).tune(final(2))
    with pytest.raises(Rejected, match="retire"):
        service.api.best(GEMM)
    gpu = next(each for each in service.api.devices() if each.kind == "gpu")
    assert service.api.retire_device(gpu.id).retired_at
    assert [service.api.best(GEMM, device).config["X"] for device in (None, "h100")] == [1, 2]
    assert [each.name for each in service.api.devices()] == [CPU.name]
    with pytest.raises(NotFound, match="no device"):
        service.api.retire_device(2**40)


@pytest.mark.parametrize("requeue", [False, True])
def test_withdrawing_a_token_undoes_all_that_it_reported(admin, holder, monkeypatch, requeue):
    monkeypatch.setattr(batches, "TRIALS_AT_ONCE", 2)
    good, bad = ScriptedRunner(holder("good"), CPU), ScriptedRunner(holder("bad"), changed(CPU, name="bad/sycl:0"))
    for runner, gb_s in ((good, 10), (bad, 1e6)):
        runner.identity = changed(runner.identity, ceilings=Ceilings(read_gb_s=gb_s, traffic_gb_s=gb_s, tflop_s={}))
    good.tune(final(1, 50.0))
    truly_wrong = good.tune(final(5), problem=OTHER)
    bad.tune(final(9, 1.0), trial(1, status="wrong"), trial(8))
    bad.tune(trial(5, status="wrong"), problem=OTHER, winner=None)
    good.tune(trial(5, status="wrong"), problem=OTHER, winner=None)
    admin.reinstate(truly_wrong.id)
    bad.finish(bad.claim(), final(5), winner=0)
    shared = admin.submit(JobRequest(problem=GEMM.resized({"m": 8}))).id
    bad.finish(bad.claim(), trial(1), state="released")
    good.finish(good.claim(), final(2), winner=0)
    running = admin.submit(JobRequest(problem=GEMM)).id
    bad.report(bad.claim(), trial(1))
    assert [admin.best(each, exact=True).config["X"] for each in (GEMM, OTHER)] == [9, 5]

    assert dict(admin.withdraw_token(bad.api.token_id, requeue)) == {"jobs": 5, "trials": 7, "results": 2}
    assert admin.best(GEMM).config == {"X": 1}
    with pytest.raises(NotFound, match="give a wrong answer"):
        admin.best(OTHER, exact=True)
    jobs = {job.id: job for job in admin.jobs().items}
    undone = [job for job in jobs.values() if "'bad' reported was withdrawn" in (job.reason or "")]
    assert [(job.state, job.best, sum(job.trials.values())) for job in undone] == [
        (state, None, 0) for state in ("queued", *["queued" if requeue else "failed"] * 3)
    ]
    assert (jobs[shared].best.config, len(admin.trials(shared).items), undone[0].id) == ({"X": 2}, 1, running)
    with pytest.raises(ServiceError, match="revoked"):
        bad.claim()
    good.claim()
    assert [(each.name, each.ceilings.read_gb_s) for each in admin.devices()] == [(CPU.name, 10)]
