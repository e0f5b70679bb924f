"""A Python process that answers requests over a pipe, and dies with its parent. Both ends are here."""

import ctypes
import gc
import importlib
import os
import resource
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Protocol

from tilewright.runners.faults import Fault, RunnerError
from tilewright.runners.process import step_deadlines
from tilewright.runners.process.step_deadlines import StepFile
from tilewright.runners.process.temp_folder import TempFolder

DESCRIPTORS = 3  # that a process without temporary files keeps open in its parent
_PR_SET_PDEATHSIG = 1
_OUTPUT_TAIL_BYTES = 1500
# OpenBLAS's threads otherwise spin for some 25 ms after a call, and take cores from the next sample.
_ENVIRONMENT = {"OPENBLAS_THREAD_TIMEOUT": "20", "DPCTL_VERBOSITY": "error"}


class Handle(Protocol):
    """The part of `Popen` that a `Process` uses."""

    def poll(self) -> int | None: ...

    def kill(self) -> None: ...

    def wait(self, timeout: float = ...) -> int: ...


class Process:
    """Starts at once, and imports the modules in `preload` while its parent does something else.

    For an entry `module:function`, it also calls the function.
    """

    def __init__(
        self,
        preload: Sequence[str] = (),
        *,
        temp_files: bool = True,
        main: Callable[[Connection], None] | None = None,
        start: Callable[[Sequence[int]], Handle] | None = None,
    ) -> None:
        """`main` answers the requests in place of `call_methods`.

        `start` makes the process in place of a new Python, from the descriptors of its pipe, step file and output.
        """
        ours, theirs = socket.socketpair()
        self._output = tempfile.TemporaryFile("a+b")  # noqa: SIM115  # lives as long as the process
        self.step_file = StepFile.blank()
        self._folder = TempFolder() if temp_files else None
        with theirs:
            passed = [theirs.fileno(), self.step_file.descriptor]
            self._popen = start([*passed, self._output.fileno()]) if start else self._spawn(passed, preload, main)
        self.pipe = Connection(ours.detach())
        self._readable = select.poll()  # `Connection.poll` makes a selector at each call
        self._readable.register(self.pipe, select.POLLIN)

    def _spawn(self, passed: Sequence[int], preload: Sequence[str], main: Callable[..., None] | None) -> Handle:
        environment = {name: value for name, value in os.environ.items() if name != "TILEWRIGHT_TOKEN"}
        if self._folder:  # with a precompiled header there, CuPy compiles its kernels in half the time
            environment = {"CUPY_NVRTC_USE_PCH": "1", **environment, "TMPDIR": self._folder.path}
        main = main or call_methods
        arguments = f"{os.getpid()}, *{passed}, {list(preload)}, {main.__name__}"
        imports = f"import {__name__} as process; from {main.__module__} import {main.__name__}"
        return subprocess.Popen(
            [sys.executable, "-P", "-c", f"{imports}; process.serve({arguments})"],
            pass_fds=passed,
            stdin=subprocess.DEVNULL,
            stdout=self._output,  # a kernel's printf must not reach the output of --json
            stderr=self._output,
            env=_ENVIRONMENT | environment,
            process_group=0,  # or Ctrl-C would look like a kernel's crash
        )

    @property
    def running(self) -> bool:
        return self._popen.poll() is None

    def answered(self, wait_s: float) -> bool:
        """Wait at most so long, and return whether the pipe has a reply or has ended."""
        return bool(self._readable.poll(1000 * wait_s))

    def kill(self) -> None:
        """Kill it without waiting. Safe from any thread."""
        self._popen.kill()

    def close(self, wait: bool = True) -> None:
        """Kill it, `wait` for its end or leave that to a thread, and free its files. Closing twice does no harm."""
        if not self.pipe.closed:
            self._popen.kill()
            if wait:
                self._popen.wait()
            else:
                threading.Thread(target=self._popen.wait, name="reaping", daemon=True).start()
            self.pipe.close()
            self._output.close()
            os.close(self.step_file.descriptor)
            if self._folder:
                self._folder.remove()

    def exit_code(self) -> int | None:
        """Wait a little for it to end. The code is minus the signal that killed it, or None if it lives on."""
        with suppress(subprocess.TimeoutExpired):
            return self._popen.wait(timeout=5)
        return None

    def clear_output(self) -> None:
        if os.fstat(self._output.fileno()).st_size:  # truncating takes longer than a kernel
            self._output.truncate(0)

    def output(self) -> str:
        """Return the end of what it has printed since `clear_output`."""
        size = os.fstat(self._output.fileno()).st_size
        tail = os.pread(self._output.fileno(), _OUTPUT_TAIL_BYTES, max(0, size - _OUTPUT_TAIL_BYTES))
        return tail.decode(errors="replace")


def light_process() -> Process:
    """Return a process that will make no temporary files."""
    return Process(temp_files=False)


def serve(
    parent_pid: int, pipe: int, step_file: int, preload: Sequence[str], main: Callable[[Connection], None]
) -> None:
    """Run in the new process: tie it to its parent, do the imports, and answer requests."""
    # The operating system does the killing, since an endless kernel blocks every signal handler.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent_pid:
        return
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if os.access(oom_score := Path("/proc/self/oom_score_adj"), os.W_OK):
        oom_score.write_text("1000")
    step_deadlines.record_in(StepFile(step_file))
    gc.disable()  # imports make little garbage, and looking for it takes a fifth of their time
    for module, _, function in (each.partition(":") for each in preload):
        with suppress(Exception):  # the call that needs the module will report why it cannot be imported
            loaded = importlib.import_module(module)
            if function:
                getattr(loaded, function)()
    gc.freeze()
    gc.enable()
    main(Connection(pipe))


def call_methods(parent: Connection) -> None:
    """Make the object that the first request describes, and call its methods."""
    subject = None
    while True:
        make, method, args, kwargs, awaited = parent.recv()
        try:
            subject = subject or make()
            reply = method and method(subject, *args, **kwargs)
        except Fault as fault:
            reply = fault
        except Exception as error:
            reply = RunnerError(f"{type(error).__name__}: {error}")
            reply.add_note(traceback.format_exc())
        if awaited:
            parent.send(reply)
