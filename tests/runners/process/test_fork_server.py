import os
import signal
import time
from contextlib import closing, suppress
from functools import partial
from operator import call

import psutil
import pytest

from tilewright.runners.faults import RunnerError
from tilewright.runners.process.child import Child
from tilewright.runners.process.fork_server import ForkServer


@pytest.fixture
def server():
    with closing(ForkServer(["wave"])) as server:
        yield server


def evaluator(server):
    """A child that evaluates expressions."""
    return closing(Child(partial(partial, eval), new_process=server.process))


def test_forks_have_the_servers_imports_and_end_when_closed(server):
    with evaluator(server) as one, evaluator(server) as other:
        assert one.call(call, "'wave' in sys.modules")
        pids = {each.call(call, "os.getpid()") for each in (one, other)}
        assert len(pids) == 2
        assert {psutil.Process(pid).parent().ppid() for pid in pids} == {os.getpid()}
    assert not any(map(psutil.pid_exists, pids))


@pytest.mark.parametrize(("end", "cause"), [("os._exit(3)", "with code 3"), ("os.abort()", "Aborted")])
def test_a_fork_that_dies_says_why_and_is_replaced(server, end, cause):
    with evaluator(server) as child:
        with pytest.raises(RunnerError, match=f"{cause}\nlast words"):
            child.call(call, f"os.write(2, b'last words') and {end}")
        assert child.call(call, "1 + 1") == 2


def test_forks_die_with_the_server_and_later_processes_start_afresh(server):
    with evaluator(server) as child:
        fork = psutil.Process(child.call(call, "os.getpid()"))
        os.kill(fork.ppid(), signal.SIGKILL)
        until_s = time.monotonic() + 10
        with suppress(psutil.NoSuchProcess):
            while fork.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < until_s
                time.sleep(0.01)
        assert child.call(call, "os.getppid()") == os.getpid()
