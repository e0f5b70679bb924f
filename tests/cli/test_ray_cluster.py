"""`runner --ray` on a real cluster of two nodes. Each declares a GPU that it lacks, so its runner serves the CPU."""

import os
import socket

import pytest

from tests.cli.commands import eventually
from tilewright.cli.ray_cluster import slots_of
from tilewright.kernels.catalog import parse_problem
from tilewright.protocol.client import Api
from tilewright.protocol.jobs import JobRequest, SweepRequest

os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}  # keeps Ray on loopback
ray = pytest.importorskip("ray")


def node(node_id, host, alive=True, **resources):
    return {"NodeID": node_id, "NodeManagerHostname": host, "Alive": alive, "Resources": resources}


def test_each_gpu_has_a_slot_and_a_cpu_has_one_only_without_them():
    head, dead = node("h", "head"), node("d", "gone", alive=False, CPU=8, GPU=8)
    nodes = [head, dead, node("a", "big", CPU=64, GPU=2), node("b", "small", CPU=4)]
    placed = lambda *given: [(slot.host, slot.cpus, slot.gpus) for slot in slots_of(*given)]  # noqa: E731
    assert placed(nodes, None) == [("big", 1, 1)] * 2
    assert placed(nodes, "CPU") == [("big", 64, 0), ("small", 4, 0)]
    assert placed([head, dead, node("a", "twin", CPU=2), node("b", "twin", CPU=2)], None) == [
        ("twin-a", 2, 0),
        ("twin-b", 2, 0),
    ]


def test_a_bad_address_is_refused_at_once(call):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        code, _, err = call("runner", "--ray", f"127.0.0.1:{unused.getsockname()[1]}")
    assert (code, "cannot join the Ray cluster" in err) == (2, True)
    assert "HOST:PORT" in call("runner", "--ray", "head")[2]
    assert "--name cannot go with --ray" in call("runner", "--ray", "auto", "--name", "a")[2]


@pytest.fixture
def cluster(shell, monkeypatch):
    from ray.cluster_utils import Cluster

    monkeypatch.setenv("TILEWRIGHT_HOME", shell.environment["TILEWRIGHT_HOME"])
    small = {"node_ip_address": "127.0.0.1", "object_store_memory": 80 * 2**20}
    cluster = Cluster(True, head_node_args={"num_cpus": 0, "include_dashboard": False, **small})
    try:
        for _ in range(2):
            cluster.add_node(num_cpus=1, num_gpus=1, **small)
        ray.init(cluster.address, log_to_driver=False)
        yield cluster
    finally:
        ray.shutdown()
        cluster.shutdown()


@pytest.mark.timeout(600)
def test_a_sweep_finishes_while_a_node_is_killed_and_the_gpus_go_back(shell, cluster):
    admin = shell.run("token", "create", "root", "--scope", "admin").out.strip()
    token = shell.run("token", "create", "ray", "--scope", "runner").out.strip()
    _, url = shell.serve("--lease-seconds", 6)
    placer = shell.start("runner", "--ray", cluster.address, "--server", url, TILEWRIGHT_TOKEN=token)
    placer.says("Taking jobs")
    assert ray.available_resources()["GPU"] == 2

    with Api(url, admin) as api:
        long = api.submit(JobRequest(problem=parse_problem({"op": "dot", "n": 1000}), budget={"seconds": 300})).id
        device = eventually(lambda: api.job(long).device, 240)
        problems = [parse_problem({"op": "dot", "n": n}) for n in (10, 20, 30)]
        sweep = api.submit_sweep(SweepRequest(name="dots", problems=problems, budget={"trials": 1}, check_only=True))
        jobs = [job.id for job in api.jobs(sweep_id=sweep.id).items]
        [victim] = [each for each in cluster.worker_nodes if f"-{each.node_id[:8]}-gpu0/" in device]
        cluster.remove_node(victim, allow_graceful=False)
        placer.says("A runner on .* died")
        eventually(lambda: api.job(long).device not in (None, device), 240)
        api.cancel(long)
        eventually(lambda: all(api.job(job).ended for job in jobs), 240)
        assert [api.job(job).state for job in jobs] == ["done"] * 3
        assert api.queue_depth().model_dump() == {"queued": 0, "running": 0, "newest_queued": None}
    eventually(lambda: ray.available_resources().get("GPU") == 1)
    assert placer.process.poll() is None
    placer.stop()
    placer.ends()

    with Api(url, admin) as api:
        api.submit(JobRequest(problem=problems[0], device="H100"))
    arguments = "runner", "--ray", cluster.address, "--server", url, "--device", "H100", "--exit-when-idle"
    assert "no device here matches 'H100'" in shell.run(*arguments, code=2, TILEWRIGHT_TOKEN=token).err
