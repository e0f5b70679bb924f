"""Whatever one config does, it is one trial, and the job goes on."""

import signal
import time

import httpx
import psutil
import pytest

from tests.cli.commands import Shell
from tests.support.tuning import Tuning
from tests.zoo.specimens import gemm
from tilewright.runners.worker.job_setup import JobSetup

PROBLEM = {"op": "gemm", "m": 16, "n": 16, "k": 16}
# Each level doubles the text, so the preprocessor never gets through it.
ENDLESS_MACRO = "".join(f"#define M{level} M{level + 1} + M{level + 1}\n" for level in range(50))


def mixed(language, *macros):
    """A family whose config MODE=i has the i-th of the zoo's macros."""
    spec = gemm("", "PLAIN", "").spec(language)
    switches = "".join(f"#define {macro} (MODE == {mode})\n" for mode, macro in enumerate(macros))
    code = f"{switches}{ENDLESS_MACRO}#if COMPILES_FOR_EVER\n#if M0\n#endif\n#endif\n{spec.code}"
    return spec.model_copy(update={"code": code, "params": {**spec.params, "MODE": list(range(len(macros)))}})


def test_the_blame_goes_to_the_config_that_did_it(worker, monkeypatch):
    monkeypatch.setattr(JobSetup, "compile_deadline_s", 8)
    statuses = {
        "CHANGES_INPUT": "wrong",
        "WILD_POINTER": "crashed",
        "ENDLESS": "timeout",
        "SYNTAX_ERROR": "compile_error",
        "COMPILES_FOR_EVER": "timeout",
        "WRITES_BEFORE_START": "wrong",
        "REVERSED": "ok",
        "COMPENSATED": "ok",
    }
    spec = mixed(worker.device.language, *statuses)
    tuning = Tuning(worker, PROBLEM, kernel=spec, kernel_timeout_s=1, budget={"trials": 8})
    assert {list(statuses)[mode]: trial.status for mode, trial in tuning.last_by("MODE").items()} == statuses
    assert sum(trial.status != "ok" for trial in tuning.trials) == 6
    assert tuning.winner.config["MODE"] >= 6
    assert tuning.winner.repeatable
    assert "while compiling" in tuning.last_by("MODE")[4].failure.message


@pytest.mark.parametrize(("kills", "status"), [(1, "timeout"), (2, "crashed")])
def test_a_config_is_blamed_for_a_killed_worker_only_the_second_time(worker, monkeypatch, kills, status):
    """The endless config gives time to kill its worker in a run, and its timeout shows that it got a second one."""
    child, killed = worker._worker, set()

    def kill_in_a_run():
        if len(killed) < kills and child.running and child._process.step_file.read().check == "float64 reference":
            killed.add(child._process)
            child._process.kill()
        return False

    monkeypatch.setattr(worker, "interrupted", kill_in_a_run)
    (trial,) = Tuning(worker, PROBLEM, kernel=mixed(worker.device.language, "ENDLESS"), kernel_timeout_s=1).trials
    assert (len(killed), trial.status) == (kills, status)
    assert ("killed too" in trial.failure.message) == (status == "crashed")


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (answer := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return answer


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Hanging:
    """A real service and runner, stuck in the endless config of a job whose first config has crashed."""

    def __init__(self, shell):
        self.shell = shell
        _, self.url = shell.serve()
        self.http = httpx.Client(base_url=f"{self.url}/api/v1", trust_env=False)
        self.runner = self.start_runner()
        spec = mixed("opencl", "WILD_POINTER", "ENDLESS").model_dump()
        self.http.post("/jobs", json={"problem": PROBLEM, "kernel": spec, "kernel_timeout_s": 6}).raise_for_status()
        until(lambda: self.job()["trials"]["crashed"])
        self.workers = until(psutil.Process(self.runner.process.pid).children)

    def start_runner(self):
        return self.shell.start("runner", "--server", self.url, "--device", "cpu", "--allow-uploaded-kernels")

    def job(self):
        return self.http.get("/jobs/1").json()


@pytest.fixture
def hanging(tmp_path):
    with Shell(tmp_path) as shell:
        yield Hanging(shell)


def test_no_worker_outlives_a_killed_agent(hanging):
    until(lambda: sum(hanging.workers[0].cpu_times()[:2]) > 3)
    hanging.runner.process.kill()
    until(lambda: not any(map(alive, hanging.workers)), seconds=3)


def test_a_job_handed_back_resumes_without_its_crash(hanging):
    hanging.runner.process.send_signal(signal.SIGTERM)
    until(lambda: hanging.job()["state"] == "queued", seconds=10)
    until(lambda: not any(map(alive, hanging.workers)), seconds=3)
    hanging.start_runner()
    until(lambda: hanging.job()["state"] == "done")
    assert [trial["status"] for trial in hanging.http.get("/jobs/1/trials").json()["items"]] == ["crashed", "timeout"]
    assert (hanging.job()["attempt"], hanging.job()["best"]) == (2, None)


def test_cancelling_frees_the_device_from_an_endless_kernel(hanging):
    hanging.http.post("/jobs/1/cancel")
    until(lambda: not any(map(alive, hanging.workers)), seconds=5)
    job = hanging.http.post("/jobs", json={"problem": {"op": "dot", "n": 9}, "budget": {"trials": 1}}).json()
    assert hanging.http.get(f"/jobs/{job['id']}", params={"wait_s": 60}, timeout=70).json()["best"]
    assert (hanging.job()["state"], hanging.job()["trials"]["timeout"]) == ("cancelled", 0)
