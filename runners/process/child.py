"""An object in a disposable process, whose every step has a deadline."""

import signal
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from tilewright.kernels.errors import REFERENCE_FAULT
from tilewright.runners.faults import Fault, Interrupted, ReferenceFault, RunnerError
from tilewright.runners.process.process import Process
from tilewright.runners.process.step_deadlines import COMPILE, REFERENCE, Step
from tilewright.runners.process.step_deadlines import begin_step as begin_step

T = TypeVar("T")
R = TypeVar("R")
Args = ParamSpec("Args")

_POLL_S = 0.1
_KILLED_FROM_OUTSIDE = (-signal.SIGKILL, -signal.SIGTERM, -signal.SIGHUP)  # no kernel's own mistake raises these


class Child(Generic[T]):
    """Calls the methods of `make()` in a process, which it replaces after a crash, a timeout or a tainting Fault."""

    def __init__(
        self,
        make: Callable[[], T],
        interrupted: Callable[[], bool] = lambda: False,
        new_process: Callable[[], Process] = Process,
    ) -> None:
        self._make, self._interrupted, self._new_process = make, interrupted, new_process
        self._process: Process | None = None

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.running

    def start_in_background(self, process: Process | None = None, then: Callable[[T], object] | None = None) -> None:
        """Start making the object, in `process` if one is given, and `then` call a method whose outcome is ignored.

        If the object cannot be made, the next call says why.
        """
        if process:
            self.close()
            self._process = process
        with suppress(ConnectionError):
            self._started().pipe.send((self._make, then, (), {}, False))

    def call(self, method: Callable[Concatenate[T, Args], R], *args: Args.args, **kwargs: Args.kwargs) -> R:
        """Call a method of the object. Raises Fault if a config is to blame for a failure, and else RunnerError."""
        process = self._started()
        try:
            result: R = self._exchange(process, (self._make, method, args, kwargs, True))
        except BaseException as error:
            if not isinstance(error, Fault) or error.taints:
                self.close()
            raise
        return result

    def kill(self) -> None:
        """Kill the process without waiting, from any thread. A call in progress fails, and `close` is still due."""
        if process := self._process:
            process.kill()

    def close(self, wait: bool = True) -> None:
        if process := self._process:
            self._process = None
            process.close(wait)

    def _started(self) -> Process:
        if self._process is None or not self._process.running:
            self.close()
            self._process = self._new_process()
        return self._process

    def _exchange(self, process: Process, request: object) -> Any:
        process.step_file.write(Step())
        process.clear_output()
        try:
            process.pipe.send(request)
            while True:
                if self._interrupted():
                    raise Interrupted
                if process.answered(_POLL_S):
                    break
                if step := process.step_file.overdue():
                    raise _blame(step, Fault("timeout", f"did not end within {step.deadline_s:.3g} s", taints=True))
            reply = process.pipe.recv()
        except (EOFError, ConnectionError):
            death = _death(process)
            raise _blame(process.step_file.read(), death) from None
        if isinstance(reply, Fault):
            if reply.status == "launch_error":  # a runtime may print why it refused, rather than say
                reply.message = f"{reply.message}\n{process.output()}".strip()
            raise _blame(process.step_file.read(), reply)
        if isinstance(reply, RunnerError):
            raise reply
        return reply


def _death(process: Process) -> Fault:
    if (code := process.exit_code()) is None:
        cause = "the worker stopped answering"
    else:
        cause = f"the worker died: {signal.strsignal(-code)}" if code < 0 else f"the worker exited with code {code}"
    return Fault("crashed", f"{cause}\n{process.output()}".strip(), taints=True, killed=code in _KILLED_FROM_OUTSIDE)


def _blame(step: Step, fault: Fault) -> Exception:
    if fault.check == REFERENCE:
        return ReferenceFault(f"{REFERENCE_FAULT}: {fault.message}")
    if step.check == REFERENCE:
        return ReferenceFault(f"{REFERENCE_FAULT}: {step.problem}: {fault.message}")
    if step.check is None:
        return RunnerError(fault.message)
    if step.check == COMPILE:  # says nothing of the kernel's results, so it names no check
        if fault.status != "compile_error":
            fault.status = "timeout" if fault.status == "timeout" else "compile_error"
            fault.message = f"while compiling: {fault.message}"
        return fault
    fault.check, fault.problem = fault.check or step.check, step.problem
    return fault
