"""Runs launch plans on a SYCL device: in this process or, where this process cannot see the device, in a child."""

import atexit
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from tilewright.kernels.correctness.strided_view import view
from tilewright.kernels.dtypes import Array
from tilewright.kernels.errors import InvalidInput
from tilewright.kernels.plan import Build, Plan
from tilewright.kernels.problem import Operand
from tilewright.runners.backends.discovery import discover, in_process
from tilewright.runners.backends.sycl.backend import SyclBackend
from tilewright.runners.local_device import LocalDevice
from tilewright.runners.process.child import Child
from tilewright.runners.process.process import light_process
from tilewright.runners.process.step_deadlines import Step, begin_step


class SyclQueue:
    """A device with the programs that were loaded on it."""

    def __init__(self, local: LocalDevice) -> None:
        self._backend, self._lock = SyclBackend(local), threading.Lock()
        self._programs: dict[str, Any] = {}

    def load(self, build: Build) -> None:
        if build.digest not in self._programs:
            self._programs[build.digest] = self._backend.load(build, None)

    def run(
        self, build: Build, plan: Plan, operands: Sequence[Operand], inputs: Mapping[str, Array]
    ) -> dict[str, Array]:
        """Copy the inputs in, launch the plan, and return the outputs by name."""
        self.load(build)
        sizes = {each.name: each.span_bytes for each in operands}
        sizes |= {each.name: each.size_bytes for each in plan.scratch}
        buffers = {name: self._backend.allocate(max(1, size_bytes)) for name, size_bytes in sizes.items()}
        for operand in (each for each in operands if each.name in inputs):
            view(np, buffers[operand.name], operand)[...] = inputs[operand.name]
        for counter in (each for each in plan.scratch if each.counter):
            buffers[counter.name].fill(0)
        with self._lock:  # threads share the kernel objects, which hold the arguments
            self._backend.bind(self._programs[build.digest], plan, buffers).run()
        return {each.name: view(np, buffers[each.name], each) for each in operands if each.output}


def open_queue() -> tuple[LocalDevice, Callable[..., Any]]:
    """Return the default SYCL device, and `call(method, *args)`, which calls a method of its `SyclQueue`.

    OpenCL looks for drivers once in a process. If another library made it look before it was told of the CPU's driver,
    as `import ray` does, only a new process sees the device.
    """
    visible = in_process("sycl")
    if not (devices := visible or [local for local in discover() if local.device.backend == "sycl"]):
        raise InvalidInput("arrays in host memory need a SYCL device, and none was found")
    local = min(devices, key=lambda each: each.device.kind != "gpu")
    if visible:
        queue = SyclQueue(local)
        return local, lambda method, *args: method(queue, *args)
    # A child dies with the thread that started it, so the callers' threads must not start it.
    child, thread = (
        Child(partial(SyclQueue, local), new_process=light_process),
        ThreadPoolExecutor(1, "tilewright sycl"),
    )
    atexit.register(child.close)
    return local, lambda method, *args: thread.submit(child.call, _without_deadline, method, *args).result()


def _without_deadline(queue: SyclQueue, method: Callable[..., Any], *args: object) -> Any:
    begin_step(Step(deadline_s=float("inf")))
    return method(queue, *args)
