"""Compiles CUDA ahead of the device, on every core, in processes that a deadline can kill."""

import os
import threading
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING

from cachetools import LRUCache

from tilewright.kernels.plan import Build
from tilewright.kernels.source import Source
from tilewright.runners.faults import Fault
from tilewright.runners.process.child import Child, begin_step
from tilewright.runners.process.steps import COMPILE, Step

if TYPE_CHECKING:
    from tilewright.kernels.device import Device
    from tilewright.runners.compile.cache import BinaryCache
    from tilewright.runners.compile.nvrtc import Compiler

_BINARIES_KEPT = 4096
_MOST_PROCESSES = 64
_NOTHING = Build(Source("nothing.cu", ""), ())
_START_DEADLINE_S = 60.0
_NICENESS = 5  # the compilers take every core, but yield to the worker

_Order = tuple[Future[bytes | None], Build, float]


def _compiler(capability: int) -> "Compiler":
    from tilewright.runners.compile.nvrtc import Compiler

    os.nice(_NICENESS)
    return Compiler(capability)


def _compile(compiler: "Compiler", build: Build, deadline_s: float) -> bytes:
    begin_step(Step(deadline_s, COMPILE))
    return compiler.compile(build).cubin


class CompilePool:
    """SYCL compiles in the worker instead: it needs the device, which may be the very CPU that is being timed."""

    def __init__(self, device: "Device", cache: "BinaryCache") -> None:
        self._capability, self._cache = device.capability, cache
        cores = len(os.sched_getaffinity(0))
        self.width = min(cores, _MOST_PROCESSES) if device.backend == "cuda" else 0
        self._threads = ThreadPoolExecutor(max(1, self.width), "compile")
        self._own = threading.local()
        self._children: list[Child[Compiler]] = []
        self._binaries: LRUCache[str, Future[bytes | None]] = LRUCache(_BINARIES_KEPT)
        self._wanted: deque[_Order] = deque()
        self._prefetched: deque[_Order] = deque()
        self._taking = threading.Lock()
        self._started = self._closed = False

    def start(self) -> None:
        """Have the compilers load in the background. If they cannot, the first real build will say why."""
        for _ in range(0 if self._started else self.width):
            self._threads.submit(self._compile, _NOTHING, _START_DEADLINE_S)
        self._started = True

    def submit(self, build: Build, deadline_s: float, prefetch: bool = False) -> Future[bytes | None]:
        """Equal builds are compiled once, for all the jobs of a runner. The future raises Fault.

        With `prefetch`, it gets a compiler only while no other build waits, until it is submitted again without.
        """
        future = self._binaries.get(build.digest)
        if future is None or future.cancelled():
            future, stored = Future(), self._cache.get(build) if self.width else None
            if not self.width or stored is not None:
                future.set_result(stored)
        if not (future.done() or future.running()):
            (self._prefetched if prefetch else self._wanted).append((future, build, deadline_s))
            self._threads.submit(self._compile_next)
        self._binaries[build.digest] = future
        return future

    def holds(self, build: Build) -> bool:
        """Whether the binary is there without compiling."""
        future = self._binaries.get(build.digest)
        return future.done() and not future.cancelled() if future else self._cache.get(build) is not None

    def drop_unneeded(self) -> None:
        """Cancel what has not begun, and forget failures, since the next job may have a longer deadline."""
        for digest, future in list(self._binaries.items()):
            if future.cancel() or (future.done() and future.exception()):
                del self._binaries[digest]

    def close(self) -> None:
        self._closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for child in self._children:
            child.kill()
        self._threads.shutdown()
        for child in self._children:
            child.close()

    def _compile_next(self) -> None:
        """Called once for each order. A build that was ordered twice is compiled at its first turn."""
        with self._taking:
            future, build, deadline_s = (self._wanted or self._prefetched).popleft()
            if future.done() or future.running() or not future.set_running_or_notify_cancel():
                return
        try:
            binary = self._compile(build, deadline_s)
            self._cache.put(build, binary)
        except Exception as error:
            future.set_exception(error)
        else:
            future.set_result(binary)

    def _compile(self, build: Build, deadline_s: float) -> bytes:
        if not hasattr(self._own, "child"):
            self._own.child = Child(partial(_compiler, self._capability), lambda: self._closed, temp_files=False)
            self._children.append(self._own.child)
        child: Child[Compiler] = self._own.child
        try:
            return child.call(_compile, build, deadline_s)
        except Fault as fault:
            if not fault.killed:
                raise
        return child.call(_compile, build, deadline_s)  # once more, in a fresh process, before the build is blamed
