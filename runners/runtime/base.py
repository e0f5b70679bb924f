"""A device as a program uses it, and the checking of a config that was never checked there."""

import queue
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial

from tilewright.kernels.dtypes import Array
from tilewright.kernels.plan import Build, Plan
from tilewright.kernels.problem import Problem
from tilewright.runners.local_device import LocalDevice
from tilewright.runners.process.child import Child
from tilewright.runners.runtime.arrays import Library
from tilewright.runners.runtime.binding import Binding
from tilewright.runners.worker.job_setup import JobSetup
from tilewright.runners.worker.worker import Worker

_LINGER_S = 10.0  # a model's first pass meets one new problem after another

DirectCall = Callable[[Sequence[Array]], Array]  # for one thread


class Runtime(ABC):
    def __init__(self, local: LocalDevice) -> None:
        self.local = local
        self._checks: queue.SimpleQueue[tuple[Future[None], Problem, Build, Plan]] = queue.SimpleQueue()
        # A worker dies with the thread that started it, so the callers' threads must not.
        threading.Thread(target=self._serve_checks, name="tilewright checks", daemon=True).start()

    @abstractmethod
    def binary(self, build: Build) -> bytes | None:
        """What a worker needs to load the build. Raises Fault."""

    @abstractmethod
    def bind(self, build: Build, plan: Plan, binding: Binding, library: Library, like: Array) -> DirectCall: ...

    def check(self, problem: Problem, build: Build, plan: Plan) -> None:
        """Every kind of input, in a worker, so that a crash or a hang leaves the program whole. Raises Fault."""
        verdict: Future[None] = Future()
        self._checks.put((verdict, problem, build, plan))
        verdict.result()

    def _serve_checks(self) -> None:
        worker = Child(partial(Worker, self.local))
        while True:
            try:
                verdict, problem, build, plan = self._checks.get(timeout=_LINGER_S if worker.running else None)
            except queue.Empty:
                worker.close()
                continue
            try:
                worker.call(_check, problem, build, self.binary(build), plan)
            except Exception as error:
                verdict.set_exception(error)
            else:
                verdict.set_result(None)


def _check(worker: Worker, problem: Problem, build: Build, binary: bytes | None, plan: Plan) -> None:
    try:
        worker.begin(JobSetup(problem))
        worker.screen("borrowed", build, binary, plan)
        worker.verify("borrowed", probes=())
    finally:
        worker.end()
