import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import psutil
import pytest

from tests.cli.commands import eventually
from tests.service.harness import CPU, GPU
from tilewright.runners.agent import device_lock
from tilewright.runners.agent.device_lock import DeviceLock, lock_path
from tilewright.runners.backends import discovery
from tilewright.runners.local_device import LocalDevice

HOLDER = """
import pathlib, sys
from tilewright.runners.agent.device_lock import DeviceLock
lock = DeviceLock(pathlib.Path(sys.argv[1]), 60)
print(lock.take(), flush=True)
input()
print(lock.lost, flush=True)
input()
"""


@pytest.fixture
def holder(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with psutil.Popen([sys.executable, "-c", HOLDER, tmp_path / "lock"], **pipes) as process:
        assert process.stdout.readline() == "True\n"
        yield process
        process.kill()


def test_a_lock_is_held_until_its_holder_dies(holder, tmp_path):
    with closing(DeviceLock(tmp_path / "lock", 60)) as lock:
        touched = (tmp_path / "lock").stat().st_mtime_ns
        eventually(lambda: (tmp_path / "lock").stat().st_mtime_ns > touched)
        assert not lock.take()
        holder.kill()
        eventually(lock.take, 10)


def test_a_paused_holder_loses_the_lock_and_knows_it_on_waking(holder, tmp_path):
    with closing(DeviceLock(tmp_path / "lock", 0.5)) as lock, closing(DeviceLock(tmp_path / "lock", 60)) as third:
        holder.suspend()
        assert not lock.take()
        eventually(lock.take, 10)
        holder.resume()
        print(file=holder.stdin, flush=True)
        assert (holder.stdout.readline(), lock.lost, third.take()) == ("True\n", False, False)


def test_a_gpu_is_known_by_its_slot_whatever_its_number_name_or_home(tmp_path, monkeypatch):
    monkeypatch.setattr(device_lock, "GPU_LOCKS", tmp_path / "gpus")
    card = LocalDevice(GPU, None, 0, "0000:3b:00")
    first = lock_path(card)
    monkeypatch.setenv("TILEWRIGHT_HOME", str(tmp_path / "elsewhere"))
    assert lock_path(replace(discovery.renamed(card, "other"), index=1)) == first
    assert lock_path(replace(card, slot="0000:5e:00")) != first


def test_a_runner_takes_every_gpu_and_the_cpu_only_if_asked(monkeypatch):
    gpus = [LocalDevice(GPU.model_copy(update={"name": f"node/cuda:{index}"}), None, index) for index in range(2)]
    cpu = LocalDevice(CPU, None, 0)
    monkeypatch.setattr(discovery, "discover", lambda: [*gpus, cpu])
    assert [discovery.choose_all(each) for each in (None, "cuda:1", "cpu")] == [gpus, gpus[1:], [cpu]]
