import subprocess
import sys

import pytest

import tilewright
from tests.cli.commands import Shell, write_dot_kernel
from tilewright import Client, InvalidInput, ServiceError


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with Shell(tmp_path_factory.mktemp("sdk")) as shell:
        _, url = shell.serve()
        shell.start("runner", "--server", url, "--device", "cpu", "--allow-uploaded-kernels")
        with Client(url) as client:
            yield client


def test_importing_the_package_loads_nothing():
    program = "import sys, tilewright; print(sorted(m for m in sys.modules if 'tilewright.' in m or 'pydantic' in m))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_the_public_names():
    released = ["Client", "InvalidInput", "ServiceError", "__version__", "attention", "dot", "gemm"]
    added = ["Kernel", "grouped_gemm", "load", "paged_attention", "ragged_attention"]
    assert dir(tilewright) == sorted([*released, *added])


def test_a_users_kernel_is_tuned_and_looked_up(client, tmp_path):
    job = client.tune("dot", n=321, dtype="float32", kernel=write_dot_kernel(tmp_path, [1, 2]), trials=5)
    assert (job.state, job.best.config) == ("done", {"STEP": 1})
    assert {trial.config["STEP"]: trial.status for trial in client.trials(job.id)} == {1: "ok", 2: "wrong"}
    for best in (client.best("dot", n=321), client.best({"op": "dot", "n": 321}), client.best(job.problem)):
        assert (best.job_id, best.median_us) == (job.id, job.best.median_us)
    assert client.best("dot", n=321, dtype="f64") is None
    assert [device.name for device in client.devices()] == [job.device]
    with pytest.raises(InvalidInput, match="too big"):  # which only the service can tell
        client.submit("gemm", m=300_000, n=300_000, k=300_000)


def test_a_job_that_waits_says_why_and_can_be_cancelled(client):
    job = client.submit({"op": "dot", "n": 8}, device="abacus")
    with pytest.raises(TimeoutError, match="still queued: no runner"):
        client.wait(job.id, timeout_s=0.1)
    client.cancel(job.id)
    assert client.wait(job.id).state == client.job(job.id).state == "cancelled"


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [({"n": 0}, "n=0"), ({"n": 8, "trails": 3}, "trails is not a known field"), ({"n": 8, "seconds": -1}, "seconds")],
)
def test_bad_input_names_its_cause(client, keywords, cause):
    with pytest.raises(InvalidInput, match=cause):
        client.submit("dot", **keywords)


def test_an_unknown_job_is_a_service_error(client):
    with pytest.raises(ServiceError, match="999"):
        client.job(999)
