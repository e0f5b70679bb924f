import os
import subprocess
import sys
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import psutil
import pytest

from tilewright.runners.faults import RunnerError
from tilewright.runners.process.child import Child
from tilewright.runners.process.process import Process
from tilewright.runners.process.temp_folder import TempFolder


def test_a_child_that_was_woken_answers_each_call_with_its_own_reply():
    with closing(Child(os.getpid)) as child:
        child.start_in_background()
        pid = child.call(int)
        child.start_in_background()
        assert child.call(int.__neg__) == -pid != -os.getpid()


def test_what_went_wrong_while_waking_is_told_at_the_next_call():
    with closing(Child(partial(int, "banana"))) as child:
        child.start_in_background()
        with pytest.raises(RunnerError, match="banana"):
            child.call(str)


def test_a_spare_process_is_taken_over_and_ends_with_its_new_owner():
    spare = Process(["json", "no_such_module"])
    pid = max(psutil.Process().children(), key=psutil.Process.create_time).pid
    child = Child(os.getpid)
    child.start_in_background(spare)
    assert child.call(int) == pid
    child.close()
    spare.close()
    assert not psutil.pid_exists(pid)


def test_a_killed_child_leaves_no_temporary_files():
    with closing(Child(tempfile.mkdtemp)) as child:
        folder = Path(child.call(str))
        assert folder.is_dir()
    assert not folder.exists()


def test_a_folder_outlives_a_fork_and_goes_once_its_owner_is_dead(tmp_path, monkeypatch):
    program = """
import os, sys, time
from tilewright.runners.process.temp_folder import TempFolder
folder = TempFolder()
os.wait() if os.fork() else sys.exit()
os.utime(folder.path, (0, 0))
print(folder.path, flush=True)
time.sleep(60)
"""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True) as owner:
        folder = Path(owner.stdout.readline().strip())
        TempFolder().remove()
        assert list(tmp_path.iterdir()) == [folder]
        owner.kill()
    TempFolder().remove()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("module", ["compile.pool", "backends.discovery", "backends.cuda.devices"])
def test_the_processes_that_a_job_waits_for_load_no_large_library(module):
    if "cuda" in module:
        pytest.importorskip("cuda.bindings")
    program = f"import sys; sys.modules['pynvml'] = sys; import tilewright.runners.{module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"pydantic", "numpy", "cupy"} & set(loaded)


@pytest.mark.gpu
def test_every_rehearsed_operation_runs():
    program = (
        "from tilewright.runners.backends.cuda.precompile_cupy import steps; print(len([run() for run in steps()]))"
    )
    assert int(subprocess.check_output([sys.executable, "-c", program])) > 0
