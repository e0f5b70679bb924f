"""Compiles ahead of the device, on every core, in processes that a deadline can kill."""

import os
import resource
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from cachetools import LRUCache

from tilewright.kernels.backends import BACKENDS
from tilewright.kernels.plan import Build
from tilewright.runners.compile.toolchains import TOOLCHAINS
from tilewright.runners.faults import Fault
from tilewright.runners.process.child import Child
from tilewright.runners.process.heap import keep_freed_memory
from tilewright.runners.process.process import DESCRIPTORS, light_process
from tilewright.runners.process.step_deadlines import COMPILE, Step, begin_step

if TYPE_CHECKING:
    from tilewright.kernels.device import Device
    from tilewright.runners.compile.binary_cache import BinaryCache

_BINARIES_KEPT = 4096
_MOST_PROCESSES = 64
_START_DEADLINE_S = 60.0
_KEPT_BYTES = 2**27
_NICENESS = 12  # the compilers take every core, but yield to the worker and to references

R = TypeVar("R")
_Request = tuple[Future[bytes | None], Build, float]


class _Compiler:
    """The object in a process of the pool. It loads each toolchain when it first needs it."""

    def __init__(self, capability: int) -> None:
        os.nice(_NICENESS)
        keep_freed_memory(_KEPT_BYTES)
        self._capability = capability

    def warm_up(self, language: str) -> None:
        begin_step(Step(_START_DEADLINE_S))
        TOOLCHAINS[language].compiler().warm_up(self._capability)

    def compile(self, build: Build, deadline_s: float) -> bytes:
        compiler = TOOLCHAINS[build.language].compiler()
        begin_step(Step(deadline_s, COMPILE))
        return compiler.compile_binary(build, self._capability)


def pool_width(devices: int = 1) -> int:
    """Return the compilers for each of so many devices. Together they take at most half of the file descriptors."""
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2
    return max(1, min(len(os.sched_getaffinity(0)), descriptors // DESCRIPTORS // devices, _MOST_PROCESSES))


class CompilePool:
    """Compiles builds in parallel. Its width is 0 for a back end that compiles in the worker, as SYCL must."""

    def __init__(self, device: "Device", cache: "BinaryCache", devices: int = 1) -> None:
        """Make a pool whose processes start on demand. `devices` is how many pools share this process's limits."""
        self._device, self._cache = device, cache
        self.width = pool_width(devices) if BACKENDS[device.backend].compiles_ahead else 0
        self._threads = ThreadPoolExecutor(max(1, self.width), "compile")
        self._own, self.new_process = threading.local(), light_process
        self._children: list[Child[_Compiler]] = []
        self._binaries: LRUCache[str, Future[bytes | None]] = LRUCache(_BINARIES_KEPT)
        self._wanted: deque[_Request] = deque()
        self._prefetched: deque[_Request] = deque()
        self._taking = threading.Lock()
        self._started = self._closed = False

    def start(self, language: str | None = None) -> None:
        """Load a toolchain in every process, in the background. If that fails, the first real build will say why."""
        for _ in range(0 if self._started else self.width):
            self._threads.submit(self._call, _Compiler.warm_up, language or self._device.language)
        self._started = True

    def submit(self, build: Build, deadline_s: float, prefetch: bool = False) -> Future[bytes | None]:
        """Queue a build, unless an equal one is queued or done. The future gives its binary, or raises Fault.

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
        """Compile the next queued build. One that was queued twice is compiled at its first turn."""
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
        try:
            return self._call(_Compiler.compile, build, deadline_s)
        except Fault as fault:
            if not fault.killed:
                raise
        return self._call(_Compiler.compile, build, deadline_s)  # in a fresh process, before the build is blamed

    def _call(self, method: Callable[..., R], *args: Any) -> R:
        """Call the process that belongs to this thread."""
        if not hasattr(self._own, "child"):
            self._own.child = Child(partial(_Compiler, self._device.capability), lambda: self._closed, self.new_process)
            self._children.append(self._own.child)
        child: Child[_Compiler] = self._own.child
        return child.call(method, *args)
