"""Looking after a store from the command line."""

import json

import pytest

from tests.cli.commands import SMALL_DOT, write_dot_kernel
from tests.service.harness import GEMM, GPU, OWN_TOKEN, ScriptedRunner, final, serving, trial
from tests.support.kernels import local_device
from tilewright.protocol.client import Api
from tilewright.protocol.jobs import SweepRequest
from tilewright.protocol.tokens import TokenRequest


@pytest.fixture
def service(tmp_path):
    """A live service on the home folder's database, beside the commands."""
    with serving(f"sqlite:///{tmp_path}/home/tilewright.db") as service:
        yield service


def test_sweeps_jobs_devices_and_old_trials(call, service, tmp_path):
    job = service.runner().tune(final(1), trial(2), trial(3))
    service.runner(GPU).claim()
    sweep = service.api.submit_sweep(SweepRequest(name="[b]nightly", problems=[GEMM] * 2))
    assert "[b]nightly" in call("sweeps")[1]
    assert json.loads(call("sweeps", sweep.id, "--cancel", "--json")[1])["states"]["cancelled"] == 2
    assert "0 of 2 problems" in call("sweeps", sweep.id, "--server", service.url)[1]
    assert "Deleted sweep 1 and 2 jobs" in call("sweeps", sweep.id, "--delete")[2]
    assert "still has a runner" in call("devices", "--retire", GPU.name)[2]
    assert "Would drop 2 trials" in call("db", "prune", "--older-than", 0, "--dry-run")[1]
    database = f"sqlite:///{tmp_path}/home/tilewright.db"
    assert json.loads(call("db", "prune", "--older-than", 0, "--db", database, "--json")[1])["trials"] == 2
    assert "nothing was cancelled" in call("jobs", job.id, "--cancel")[2]
    assert service.api.best(GEMM).job_id == job.id
    assert json.loads(call("jobs", job.id, "--delete", "--json")[1]) == {"jobs": 1, "trials": 1, "results": 1}
    assert service.http.get("/api/v1/best", params=GEMM.own_fields()).status_code == 404


def test_withdrawing_a_token(call, service):
    token = service.api.create_token(TokenRequest(name="node7", scopes=["runner", "submit"]))
    with Api(service.url, token.token) as api, Api(service.url, OWN_TOKEN) as admin:
        job = ScriptedRunner(api, GPU).tune(final(1))
        assert "1 trial and 1 result" in call("token", "withdraw", "node7", "--requeue")[2]
        assert admin.job(job.id).state == "queued"


def test_a_winner_that_was_barred_by_mistake_is_checked_here_and_served_again(call, service, tmp_path):
    kernel, local = write_dot_kernel(tmp_path, [1]), local_device("sycl")
    (job,) = json.loads(call("tune", *SMALL_DOT, "--kernel", kernel, "--check-only", "--device", "cpu", "--json")[1])
    stored = service.api.trials(job["id"]).items[-1]
    crash = trial(0, status="crashed", **stored.model_dump(include={"kernel", "kernel_digest", "config"}))
    service.runner(local.device).tune(crash, problem=service.api.job(job["id"]).problem, winner=None)
    code, _, said = call("best", *SMALL_DOT)
    assert (code, f"saw the winner of job {job['id']} crash" in said) == (1, True)
    assert call("jobs", job["id"], "--reinstate")[0] == call("best", *SMALL_DOT)[0] == 0


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("jobs --delete", "name the job"),
        ("jobs 1 --delete --cancel", "not both"),
        ("jobs 7 --delete", "no job 7"),
        ("sweeps --cancel", "name the sweep"),
        ("sweeps 1 --delete --cancel", "not both"),
        ("sweeps 7 --delete", "no sweep 7"),
        ("devices --retire h100", "no device in the fleet"),
        ("token withdraw nobody", "no token has that name"),
        ("db prune --older-than -1", "older_than_days"),
        ("db prune --older-than nan", "older_than_days"),
        ("db prune --older-than 1 --db sqlite:///missing.db", "there is no database"),
    ],
)
def test_bad_input(call, command, cause):
    code, _, said = call(*command.split())
    assert (code, cause in said) == (2, True), said
