import pytest

from tests.service.harness import CPU, GEMM, GPU, KERNEL, final, trial
from tilewright.kernels import catalog
from tilewright.kernels.user.families.cuda_opencl import UserFamily
from tilewright.kernels.user.kernel_file.spec import KernelSpec
from tilewright.protocol.client import NotFound, Rejected
from tilewright.protocol.trials import Baseline, Conditions

BUILT_IN = catalog.built_in("gemm", "sycl")[0].name


def baseline(name, time_us):
    return Baseline(name=name, samples_us=[time_us], median_us=time_us, interval_us=(time_us, time_us))


def test_a_job_counts_each_config_once_by_its_last_outcome(service):
    job_id = service.submit()
    runner = service.runner()
    lease = runner.claim()
    runner.report(lease, trial(1), trial(2), trial(3, status="timeout"), trial(1, kernel="other"))
    runner.finish(lease, final(1, status="wrong"), final(2), trial(4), final(4, status="crashed"), first=4, winner=5)
    expected = {"ok": 2, "wrong": 1, "compile_error": 0, "launch_error": 0, "crashed": 1, "timeout": 1}
    assert service.api.job(job_id).trials == expected
    assert [each.failure.message for each in service.api.trials(job_id, status="wrong").items] == ["it was wrong"]


def test_the_winner_stands_beside_the_fastest_baseline(service):
    job = service.runner().tune(
        final(1, 80.0, checks=["random", "exact"]),
        final(2, 81.0),
        trial(3),
        ties=[1, 2, 0, 77],
        baselines=[baseline("slow", 200.0), baseline("fast", 100.0)],
        conditions=Conditions(noisy=["busy"]),
    )
    best = job.best
    assert (best.config, best.median_us, best.interval_us) == ({"X": 1}, 80.0, (79.0, 81.0))
    assert (best.baseline, best.speedup, best.checks, best.noisy) == ("fast", 1.25, ["random", "exact"], ["busy"])
    assert [tie.config for tie in best.ties] == [{"X": 2}]
    found = service.api.best(GEMM)
    assert found.model_dump(include=set(best.model_dump())) == best.model_dump()
    assert (found.match, found.verified, found.stale, found.job_id) == ("exact", True, False, job.id)
    assert (found.measured_on, found.device) == (GEMM, CPU.name)


@pytest.mark.parametrize(
    "trials",
    [[], [trial(1)], [final(1, status="wrong")], [final(1), final(1, status="wrong")]],
    ids=["missing", "screened only", "wrong", "wrong later"],
)
def test_only_an_ok_finalist_wins(service, trials):
    job = service.runner().tune(*trials, winner=0)
    assert (job.state, job.best) == ("done", None)
    with pytest.raises(NotFound, match=f"job {job.id} is done"):
        service.api.best(GEMM)


def test_full_timing_beats_a_check_only_result(service):
    runner = service.runner()
    assert runner.tune(final(1, 10.0), options={"check_only": True}).best.speedup is None
    assert service.api.best(GEMM).check_only
    runner.tune(final(2, 70.0))
    assert service.api.best(GEMM).config == {"X": 2}


def test_cache_kernel_and_problem_are_part_of_the_question(service):
    runner = service.runner(digests={"tiled": "v1", "other": "v1"})
    runner.tune(final(1, 10.0), options={"cache": "warm"})
    with pytest.raises(NotFound, match=r"with a cold cache.*a warm cache"):
        service.api.best(GEMM)
    runner.tune(final(2, 50.0))
    runner.tune(final(3, 60.0, kernel="other"))
    asked = [{}, {"cache": "warm"}, {"kernel": "other"}]
    assert [service.api.best(GEMM, **how).config["X"] for how in asked] == [2, 1, 3]
    assert service.http.get("/api/v1/best?op=GEMM&k=64&n=64&m=64&dtype=float32&lda=64").json()["config"] == {"X": 2}
    with pytest.raises(NotFound, match="has not been tuned"):
        service.api.best(GEMM.resized({"m": 65}))


def test_device_models_are_never_mixed(service):
    with pytest.raises(NotFound, match="no runner has ever connected"):
        service.api.best(GEMM)
    service.runner().tune(final(1, 900.0))
    service.runner(CPU.model_copy(update={"name": "twin/sycl:0"})).claim()
    assert service.api.best(GEMM).config == service.api.best(GEMM, device="twin/sycl:0").config == {"X": 1}
    service.runner(GPU).tune(final(2, 9.0), trial(1, status="wrong"))
    assert [service.api.best(GEMM, device=device).config["X"] for device in ("cpu", "H100")] == [1, 2]
    for device in (None, "test"):
        with pytest.raises(Rejected, match=r"several device models.*Test CPU.*Test H100"):
            service.api.best(GEMM, device=device)
    with pytest.raises(NotFound, match="no known device matches 'A100'"):
        service.api.best(GEMM, device="A100")


@pytest.mark.parametrize(
    ("change", "digest", "cause"),
    [({"driver": "2.0"}, "v1", "driver was 1.0 and is 2.0"), ({"digests": {"tiled": "v2"}}, "v2", "source of tiled")],
)
def test_an_old_result_is_served_as_stale_until_there_is_a_new_one(service, change, digest, cause):
    service.runner().tune(final(1, 10.0))
    changed = service.runner(**change)
    changed.claim()
    old = service.api.best(GEMM)
    assert old.stale
    assert cause in old.stale_reason
    changed.tune(final(2, 99.0, kernel_digest=digest))
    new = service.api.best(GEMM)
    assert (new.config, new.stale) == ({"X": 2}, False)


def test_stale_environments_are_not_ranked_against_each_other(service):
    service.runner(driver="1.0").tune(final(1, 10.0))
    service.runner(driver="2.0").tune(final(2, 99.0))
    service.runner(driver="3.0").claim()
    assert service.api.best(GEMM).config == {"X": 2}


def test_a_result_is_stale_after_an_upgrade_that_no_runner_has_seen(service):
    family = catalog.built_in("gemm", "sycl")[0]
    for digest, stale in (("before", True), (family.digest, False)):
        service.runner(digests={family.name: digest}).tune(final(1, kernel=family.name, kernel_digest=digest))
        assert service.api.best(GEMM).stale == stale


def test_editing_a_users_kernel_makes_its_result_stale(service):
    digest = UserFamily(KernelSpec(**KERNEL), GEMM).digest
    service.runner(uploads=True).tune(final(1, kernel="mine", kernel_digest=digest), options={"kernel": KERNEL})
    for edit, stale in (({"params": {"X": [4]}}, False), ({"code": "// edited"}, True), ({}, False)):
        service.submit(kernel=KERNEL | edit)
        assert service.api.best(GEMM).stale == stale


@pytest.mark.parametrize(
    ("outcome", "options", "barred"),
    [
        ({"status": "wrong"}, {}, True),
        ({"status": "wrong"}, {"cache": "warm"}, True),
        ({"status": "crashed"}, {}, True),
        ({"status": "timeout", "check": "random"}, {}, True),
        ({"status": "timeout", "check": "random"}, {"kernel_timeout_s": 0.001}, False),
        ({"status": "timeout"}, {}, False),
        ({"status": "compile_error"}, {}, False),
        ({"status": "launch_error"}, {}, False),
        ({"status": "wrong", "kernel_digest": "v0"}, {}, False),
    ],
    ids=str,
)
def test_a_config_that_any_job_caught_out_gives_way_to_its_tie(service, outcome, options, barred):
    runner = service.runner()
    runner.tune(final(1, 50.0), final(2, 51.0), ties=[1])
    service.submit(**options)
    runner.report(runner.claim(), trial(1, **outcome))
    best = service.api.best(GEMM)
    assert [each.config["X"] for each in (best, *best.ties)] == ([2] if barred else [1, 2])


def test_winning_later_does_not_clear_a_config(service):
    runner = service.runner()
    caught = runner.tune(trial(1, status="wrong"), winner=None)
    assert f"job {caught.id} saw this winner give a wrong answer" in runner.tune(final(1)).reason
    with pytest.raises(NotFound, match=f"job {caught.id} saw"):
        service.api.best(GEMM)


@pytest.mark.parametrize(
    ("asked", "flags"),
    [({}, ""), ({"kernel": "mine"}, " --kernel FILE.toml"), ({"kernel": BUILT_IN}, f" --family {BUILT_IN}")],
)
def test_a_miss_names_the_command_whose_result_would_answer_it(service, asked, flags):
    service.runner().claim()
    with pytest.raises(NotFound, match=f"`tilewright tune {GEMM}{flags} --deterministic`"):
        service.api.best(GEMM, deterministic=True, **asked)
