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
from tilewright.runners.backend import LocalDevice
from tilewright.runners.bench import Bench
from tilewright.runners.child import Child
from tilewright.runners.direct.arrays import Library
from tilewright.runners.direct.binding import Binding
from tilewright.runners.job_setup import Setup

_LINGER_S = 10.0  # a model's first pass meets one new problem after another

DirectCall = Callable[[Sequence[Array]], Array]  # for one thread


class Site(ABC):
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
        worker = Child(partial(Bench, self.local))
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


def _check(bench: Bench, problem: Problem, build: Build, binary: bytes | None, plan: Plan) -> None:
    try:
        bench.begin(Setup(problem))
        bench.enter("borrowed", build, binary, plan)
        bench.verify("borrowed", probes=())
    finally:
        bench.end()
