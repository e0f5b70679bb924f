import pytest

from tests.service.harness import GEMM, GPU, HUGE_DOT, KERNEL
from tilewright.kernels import catalog
from tilewright.protocol.client import Rejected
from tilewright.protocol.jobs import SweepRequest


@pytest.mark.parametrize("selector", ["node/cuda:0", "cuda:0", "cuda", "gpu", "h100"])
def test_a_job_goes_only_to_the_device_that_it_names(service, selector):
    job_id = service.submit(device=selector)
    assert "no runner is there yet" in service.api.job(job_id).reason
    assert service.runner().claim() is None
    assert f"no runner matches the device {selector!r}" in service.api.job(job_id).reason
    assert service.runner(GPU).claim().job_id == job_id
    job = service.api.job(job_id)
    assert (job.state, job.device, job.reason) == ("running", "node/cuda:0", None)


def test_uploaded_kernels_wait_for_a_runner_that_allows_them(service):
    wary = service.runner()
    wary.claim()
    uploaded, plain = service.submit(kernel=KERNEL), service.submit()
    lease = wary.claim()
    assert lease.job_id == plain
    wary.finish(lease)
    assert "--allow-uploaded-kernels" in service.api.job(uploaded).reason
    assert service.runner(uploads=True).claim().job_id == uploaded


UNSERVABLE = [
    ({"problem": HUGE_DOT}, "too big for desk/sycl:0"),
    ({"kernel": KERNEL | {"language": "cuda"}}, "is written in cuda"),
    ({"family": catalog.built_in("gemm", "cuda")[0].name}, "no kernel family fits"),
]


@pytest.mark.parametrize(("job", "cause"), UNSERVABLE)
def test_a_job_that_no_runner_can_serve_waits_with_the_cause_and_is_refused_from_then_on(service, job, cause):
    job_id = service.submit(**job)
    assert service.runner(uploads=True).claim() is None
    waiting = service.api.job(job_id)
    assert waiting.state == "queued"
    assert cause in waiting.reason
    with pytest.raises(Rejected, match=cause) as refusal:
        service.submit(**job)
    assert (refusal.value.status, refusal.value.code) == (422, "cannot_serve")


def test_a_job_is_kept_for_the_device_that_can_serve_it(service):
    cpu, gpu = service.runner(), service.runner(GPU)
    assert (cpu.claim(), gpu.claim()) == (None, None)
    job_id = service.submit(HUGE_DOT)
    assert cpu.claim() is None
    gpu.finish(gpu.claim(), state="released")
    assert cpu.claim() is None
    job = service.api.job(job_id)
    assert job.state == "queued"
    assert "no runner is there for node/cuda:0" in job.reason
    assert service.api.job(service.submit(HUGE_DOT)).state == "queued"


def test_a_job_fails_if_the_runner_that_was_started_for_it_cannot_serve_it(service):
    job_id = service.submit(HUGE_DOT, device="desk/sycl:0")
    assert service.runner().claim(job_ids=[job_id]) is None
    job = service.api.job(job_id)
    assert (job.state, "too big" in job.reason) == ("failed", True)


def test_a_runner_that_came_for_other_jobs_refuses_nothing(service):
    service.runner().claim(job_ids=[])
    assert service.api.job(service.submit(HUGE_DOT)).state == "queued"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"family": "nonesuch"}, "unknown gemm family 'nonesuch'"),
        ({"kernel": KERNEL | {"groups": ["n / Y"]}}, "Y"),
        ({"kernel": KERNEL | {"groups": ["n // (X - X)"]}}, "zero"),
        ({"kernel": KERNEL | {"where": ["X > 9"]}}, "the space is empty"),
    ],
)
def test_a_faulty_kernel_or_family_is_refused_even_with_no_runner(service, options, cause):
    with pytest.raises(Rejected, match=cause):
        service.submit(**options)
    assert service.api.jobs().items == []


def test_a_sweep_is_accepted_or_refused_whole(service):
    service.runner().claim()
    with pytest.raises(Rejected, match=r"problem 2 of 2: .*too big"):
        service.api.submit_sweep(SweepRequest(name="model", problems=[GEMM, HUGE_DOT]))
    assert service.api.jobs().items == service.http.get("/api/v1/sweeps").json()["items"] == []
    problems = [GEMM.resized({"m": m}) for m in (5, 3, 4)]
    sweep = service.api.submit_sweep(SweepRequest(name="model", problems=problems, priority=2))
    assert [service.api.job(job_id).problem for job_id in sweep.job_ids] == problems
    assert sweep.states == {"queued": 3, "running": 0, "done": 0, "failed": 0, "cancelled": 0}
    assert [each["id"] for each in service.http.get("/api/v1/sweeps").json()["items"]] == [sweep.id]
