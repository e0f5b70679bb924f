"""Calls on NumPy arrays. A SYCL device sees only its own allocations, so the operands are copied in and out."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.kernels.dtypes import Array
from tilewright.kernels.errors import InvalidInput
from tilewright.kernels.plan import Build, Plan
from tilewright.kernels.strided import view
from tilewright.runners.backends.discovery import in_process
from tilewright.runners.backends.sycl.backend import SyclBackend
from tilewright.runners.runtime.arrays import Library
from tilewright.runners.runtime.base import DirectCall, Runtime
from tilewright.runners.runtime.binding import Binding


class SyclRuntime(Runtime):
    def __init__(self) -> None:
        """The device that `tilewright tune` takes by default."""
        if not (devices := in_process("sycl")):
            raise InvalidInput("NumPy arrays need a SYCL device, and none was found")
        super().__init__(min(devices, key=lambda local: local.device.kind != "gpu"))
        self._backend, self._turn = SyclBackend(self.local), threading.Lock()
        self._programs: dict[str, Any] = {}

    def binary(self, build: Build) -> None:
        return None

    def bind(self, build: Build, plan: Plan, binding: Binding, library: Library, like: Array) -> DirectCall:
        if build.digest not in self._programs:
            self._programs[build.digest] = self._backend.load(build, None)
        program, make_out = self._programs[build.digest], library.maker(like, binding.operands[-1])
        sizes = {each.name: each.span_bytes for each in binding.operands}
        sizes |= {each.name: each.size_bytes for each in plan.scratch}

        def call(arrays: Sequence[Array]) -> Array:
            buffers = {name: self._backend.allocate(max(1, size_bytes)) for name, size_bytes in sizes.items()}
            *inputs, output = binding.operands
            for operand, array in zip(inputs, arrays, strict=True):
                view(np, buffers[operand.name], operand)[...] = _bits(array)
            for counter in (each for each in plan.scratch if each.counter):
                buffers[counter.name].fill(0)
            with self._turn:  # threads share the kernel objects, which hold the arguments
                self._backend.bind(program, plan, buffers).run()
            out = make_out()
            _bits(out)[...] = view(np, buffers[output.name], output)
            return out

        return call


def _bits(array: Array) -> Array:
    return array.view("uint16") if array.dtype.name == "bfloat16" else array
