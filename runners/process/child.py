"""An object in a disposable process, whose every step has a deadline."""

import ctypes
import os
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from tilewright.runners.faults import Fault, Interrupted, RunnerError
from tilewright.runners.process.steps import COMPILE, Step, StepFile
from tilewright.runners.process.temp_folder import TempFolder

T = TypeVar("T")
R = TypeVar("R")
Args = ParamSpec("Args")

_PR_SET_PDEATHSIG = 1
_POLL_S = 0.1
_KILLED_FROM_OUTSIDE = (-signal.SIGKILL, -signal.SIGTERM, -signal.SIGHUP)  # no kernel's own mistake raises these
_OUTPUT_TAIL_BYTES = 1500
# OpenBLAS's threads otherwise spin for some 25 ms after a call, and take cores from the next sample.
_ENVIRONMENT = {"OPENBLAS_THREAD_TIMEOUT": "20", "DPCTL_VERBOSITY": "error"}


class Child(Generic[T]):
    """Starts on the first call, and again after it died, hung or was tainted."""

    def __init__(
        self, make: Callable[[], T], interrupted: Callable[[], bool] = lambda: False, *, temp_files: bool = True
    ) -> None:
        self._make, self._interrupted, self._temp_files = make, interrupted, temp_files
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def adopt(self, spare: "Child[None]") -> None:
        """Take over a process that was started early, and has only imported modules."""
        vars(self).update(vars(spare), _make=self._make, _interrupted=self._interrupted)
        spare._process = None

    def start_in_background(self) -> None:
        """Start making the object, without waiting for it. If that fails, the next call says why."""
        if not self.running:
            self._start()
        with suppress(ConnectionError):
            self._pipe.send((self._make, None, (), {}))

    def call(self, method: Callable[Concatenate[T, Args], R], *args: Args.args, **kwargs: Args.kwargs) -> R:
        if not self.running:
            self._start()
        try:
            result: R = self._exchange((self._make, method, args, kwargs))
        except BaseException as error:
            if not isinstance(error, Fault) or error.taints:
                self.close()
            raise
        return result

    def kill(self) -> None:
        """From any thread, without waiting. A call in progress fails, and `close` is still due."""
        if process := self._process:
            process.kill()

    def close(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            process.wait()
            self._pipe.close()
            self._output.close()
            os.close(self._step_file.descriptor)
            if self._folder:
                self._folder.remove()

    def _start(self) -> None:
        self.close()
        ours, theirs = socket.socketpair()
        self._output = tempfile.TemporaryFile("a+b")  # noqa: SIM115  # lives as long as the process
        self._step_file = StepFile.blank()
        self._folder = TempFolder() if self._temp_files else None
        environment = {name: value for name, value in os.environ.items() if name != "TILEWRIGHT_TOKEN"}
        if self._folder:  # with a precompiled header there, CuPy compiles the checks' own kernels in half the time
            environment = {"CUPY_NVRTC_USE_PCH": "1", **environment, "TMPDIR": self._folder.path}
        passed = [theirs.fileno(), self._step_file.descriptor]
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"import {__name__} as child; child.serve({os.getpid()}, *{passed})"],
                pass_fds=passed,
                stdin=subprocess.DEVNULL,
                stdout=self._output,  # a kernel's printf must not reach the output of --json
                stderr=self._output,
                env=_ENVIRONMENT | environment,
                process_group=0,  # or Ctrl-C would look like a kernel's crash
            )
        self._pipe = Connection(ours.detach())

    def _exchange(self, request: object) -> Any:
        self._step_file.write(Step())
        self._output.truncate(0)
        try:
            self._pipe.send(request)
            while True:
                if self._interrupted():
                    raise Interrupted
                if self._pipe.poll(_POLL_S):
                    break
                if step := self._step_file.overdue():
                    raise _blame(step, Fault("timeout", f"did not end within {step.deadline_s:.3g} s", taints=True))
            reply = self._pipe.recv()
        except (EOFError, ConnectionError):
            death = Fault("crashed", f"{self._death()}\n{self._printed()}".strip(), taints=True)
            death.killed = self._process is not None and self._process.returncode in _KILLED_FROM_OUTSIDE
            raise _blame(self._step_file.read(), death) from None
        if isinstance(reply, Fault):
            if reply.status == "launch_error":  # a runtime may print why it refused, rather than say
                reply.message = f"{reply.message}\n{self._printed()}".strip()
            raise _blame(self._step_file.read(), reply)
        if isinstance(reply, RunnerError):
            raise reply
        return reply

    def _death(self) -> str:
        assert self._process
        try:
            code = self._process.wait(timeout=5)
        except subprocess.TimeoutExpired:
            return "the worker stopped answering"
        return f"the worker died: {signal.strsignal(-code)}" if code < 0 else f"the worker exited with code {code}"

    def _printed(self) -> str:
        size = os.fstat(self._output.fileno()).st_size
        tail = os.pread(self._output.fileno(), _OUTPUT_TAIL_BYTES, max(0, size - _OUTPUT_TAIL_BYTES))
        return tail.decode(errors="replace")


def _blame(step: Step, fault: Fault) -> Exception:
    if step.check is None:
        return RunnerError(fault.message)
    if step.check == COMPILE:  # says nothing of the kernel's results, so it names no check
        if fault.status != "compile_error":
            fault.status = "timeout" if fault.status == "timeout" else "compile_error"
            fault.message = f"while compiling: {fault.message}"
        return fault
    fault.check, fault.problem = fault.check or step.check, step.problem
    return fault


_step_file: StepFile | None = None


def begin_step(step: Step) -> None:
    """In a child: start the next step's clock."""
    if _step_file:
        _step_file.write(step)


def serve(parent_pid: int, pipe: int, step_file: int) -> None:
    """The child's whole life."""
    global _step_file
    # The kernel of the operating system does the killing, since an endless kernel blocks every signal handler.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent_pid:
        return
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if os.access(first_to_go := Path("/proc/self/oom_score_adj"), os.W_OK):
        first_to_go.write_text("1000")
    parent, _step_file, subject = Connection(pipe), StepFile(step_file), None
    while True:
        make, method, args, kwargs = parent.recv()
        try:
            subject = subject or make()
            reply = method and method(subject, *args, **kwargs)
        except Fault as fault:
            reply = fault
        except Exception as error:
            reply = RunnerError(f"{type(error).__name__}: {error}")
            reply.add_note(traceback.format_exc())
        if method:
            parent.send(reply)
