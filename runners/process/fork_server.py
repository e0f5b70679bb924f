"""Makes the processes of a pool as copies of one that has done their imports, which would take each some 0.3 s."""

import os
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NoReturn

from tilewright.runners.process.process import DESCRIPTORS, Process, call_methods, light_process, serve

_TICK_S = 0.001


class ForkServer:
    """A process that imports `preload`, and then forks on request. Its forks die with it. Safe from any thread."""

    def __init__(self, preload: Sequence[str]) -> None:
        self._server, self._lock = Process(preload, temp_files=False, main=serve_forks), threading.Lock()

    def process(self) -> Process:
        """Return a new process without temporary files. If the server has died, it is one that starts afresh."""
        with suppress(OSError, EOFError):
            return Process(temp_files=False, start=self._fork)
        return light_process()

    def close(self) -> None:
        self._server.kill()
        with self._lock:
            self._server.close()

    def _fork(self, descriptors: Sequence[int]) -> "_Fork":
        with self._lock, socket.fromfd(self._server.pipe.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as pipe:
            self._server.pipe.send(None)
            socket.send_fds(pipe, [b"."], descriptors)
            return _Fork(self, self._server.pipe.recv())

    def ask(self, pid: int, kill: bool) -> int | None:
        """Return a fork's exit code as `Popen.poll` does. Only the server knows that the pid is still that fork's."""
        with self._lock, suppress(OSError, EOFError):
            self._server.pipe.send((pid, kill))
            code: int | None = self._server.pipe.recv()
            return code
        return -signal.SIGKILL


class _Fork:
    """Stands in for the `Popen` of a process that is the server's child, and not ours."""

    def __init__(self, server: ForkServer, pid: int) -> None:
        self._server, self.pid = server, pid

    def poll(self) -> int | None:
        return self._server.ask(self.pid, kill=False)

    def kill(self) -> None:
        self._server.ask(self.pid, kill=True)

    def wait(self, timeout: float = float("inf")) -> int:
        until_s = time.monotonic() + timeout
        while (code := self.poll()) is None:
            if time.monotonic() > until_s:
                raise subprocess.TimeoutExpired("a fork", timeout)
            time.sleep(_TICK_S)
        return code


def serve_forks(parent: Connection) -> None:
    """Run in the server. None asks for a fork, whose descriptors follow. Other requests come from `ask`."""
    codes: dict[int, int | None] = {}
    with socket.fromfd(parent.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as pipe:
        while True:
            if (request := parent.recv()) is None:
                descriptors, own_pid = socket.recv_fds(pipe, 1, DESCRIPTORS)[1], os.getpid()
                if not (pid := os.fork()):
                    pipe.close()
                    parent.close()
                    _become_fork(own_pid, *descriptors)
                for each in descriptors:
                    os.close(each)
                codes[pid] = None
                parent.send(pid)
                continue
            pid, kill = request
            if codes[pid] is None and (ended := os.waitpid(pid, os.WNOHANG))[0]:
                codes[pid] = os.waitstatus_to_exitcode(ended[1])
            if codes[pid] is None and kill:
                os.kill(pid, signal.SIGKILL)
            parent.send(codes[pid])


def _become_fork(server_pid: int, pipe: int, step_file: int, output: int) -> NoReturn:
    for standard in (1, 2):
        os.dup2(output, standard)
    serve(server_pid, pipe, step_file, (), call_methods)
    raise SystemExit
