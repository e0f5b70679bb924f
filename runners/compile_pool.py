"""Compiles CUDA ahead of the device, on every core, in processes that a deadline can kill."""

import os
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING

from tilewright.kernels.device import Device
from tilewright.kernels.plan import Build
from tilewright.runners.child import COMPILE, Child, Step, announce

if TYPE_CHECKING:
    from tilewright.runners.cuda.compiler import Compiler

_BINARIES_KEPT = 4096
_MOST_PROCESSES = 32


def _compiler(capability: int) -> "Compiler":
    from tilewright.runners.cuda.compiler import Compiler

    return Compiler(capability)


def _compile(compiler: "Compiler", build: Build, deadline_s: float) -> bytes:
    announce(Step(deadline_s, COMPILE))
    return compiler.compile(build).cubin


class CompilePool:
    """SYCL compiles in the worker instead: it needs the device, which may be the very CPU that is being timed."""

    def __init__(self, device: Device) -> None:
        self._capability = device.capability
        self._ahead = device.backend == "cuda"
        self.width = min(max(1, len(os.sched_getaffinity(0)) - 1), _MOST_PROCESSES) if self._ahead else 1
        self._threads = ThreadPoolExecutor(self.width, "compile")
        self._own = threading.local()
        self._children: list[Child[Compiler]] = []
        self._binaries: dict[str, Future[bytes | None]] = {}
        self._closed = False

    def submit(self, build: Build, deadline_s: float) -> Future[bytes | None]:
        """Equal builds are compiled once, for all the jobs of a runner. The future raises Fault."""
        future = self._binaries.pop(build.digest, None)
        if future is None or future.cancelled():
            if self._ahead:
                future = self._threads.submit(self._compile, build, deadline_s)
            else:
                future = Future()
                future.set_result(None)
        self._binaries[build.digest] = future
        if len(self._binaries) > _BINARIES_KEPT:
            del self._binaries[next(iter(self._binaries))]
        return future

    def drop_unneeded(self) -> None:
        """Cancel what has not begun, and forget failures, since the next job may have a longer deadline."""
        for digest, future in list(self._binaries.items()):
            if future.cancel() or (future.done() and future.exception()):
                del self._binaries[digest]

    def close(self) -> None:
        self._closed = True
        self._threads.shutdown(cancel_futures=True)
        for child in self._children:
            child.close()

    def _compile(self, build: Build, deadline_s: float) -> bytes | None:
        if not hasattr(self._own, "child"):
            self._own.child = Child(partial(_compiler, self._capability), lambda: self._closed)
            self._children.append(self._own.child)
        child: Child[Compiler] = self._own.child
        return child.call(_compile, build, deadline_s)
