"""The checks' operations on dense arrays, as kernels of one module.

CuPy would compile some twenty kernels for them, one at a time, and pass over each array several times.
"""

import sys
from collections.abc import Iterable, Sequence
from ctypes import c_double, c_int64
from functools import cache
from typing import Any

import cupy
import numpy as np
from cuda.bindings import driver

from tilewright.kernels.device import Device
from tilewright.kernels.dtypes import INTEGERS, Array
from tilewright.kernels.plan import Build, ceil_div
from tilewright.kernels.source import Source
from tilewright.runners.backends.array_operations import ArrayOperations, ErrorSummary, Pair, Triple
from tilewright.runners.backends.cuda.driver_errors import checked
from tilewright.runners.backends.cuda.launcher import Module

_GROUP, _GROUPS_A_UNIT = 512, 4
_FORMATS = {"f32": 0, "f16": 1, "bf16": 2}  # as in the source
_DOING = "comparing the results"

BUILD = Build(Source.beside(__file__, "array_operations.cu"), (("GROUP", str(_GROUP)),))


class CudaArrayOperations(ArrayOperations):
    def __init__(self, device: Device, stream: Any, module: Module) -> None:
        """Prepare to work on a stream, which must be CuPy's current one. `module` is the loaded binary of `BUILD`."""
        super().__init__(cupy)
        self._function, self._stream = cache(module.function), stream
        self._most_groups = _GROUPS_A_UNIT * device.compute_units
        self._pinned = cupy.cuda.alloc_pinned_memory(3 * 8 * self._most_groups)
        self._flag = np.frombuffer(self._pinned, "int32", 1)
        self._partials = np.frombuffer(self._pinned, "float64", 3 * self._most_groups).reshape(-1, 3)

    def fill(self, array: Array, byte: int) -> None:
        array.data.memset_async(byte, array.nbytes, self._stream)

    def copy(self, target: Array, source: Array) -> None:
        if _is_dense(target, source.shape, source.dtype) and source.flags.c_contiguous:
            target.data.copy_from_device_async(source.data, source.nbytes, self._stream)
        else:
            super().copy(target, source)

    def encode(self, target: Array, values: Array, dtype: str) -> None:
        if dtype in _FORMATS and target.flags.c_contiguous and _is_dense(values, target.shape, "float64"):
            self._launch("encode", values.size, [values, target], _FORMATS[dtype])
        else:
            super().encode(target, values, dtype)

    def decode(self, stored: Array, dtype: str) -> Array:
        if dtype in INTEGERS or dtype == "f64":
            return self.clone(stored)
        if dtype not in _FORMATS or not stored.flags.c_contiguous:
            return super().decode(stored, dtype)
        values = cupy.empty(stored.shape, "float64")
        self._launch("decode", stored.size, [stored, values], _FORMATS[dtype])
        return values

    def plainly_right(self, equal: Iterable[Pair], close: Iterable[Triple]) -> bool:
        self._flag[0], alike = 0, True
        for got, expected in equal:
            if alike := alike and got.dtype == expected.dtype:
                self._launch("any_unequal", got.nbytes, _dense((got, expected), got.dtype), self._pinned.ptr)
        for triple in close:
            self._launch("any_outside", triple[0].size, _dense(triple), self._pinned.ptr)
        self._wait()
        return alike and not self._flag[0]

    def outside(self, got: Array, expected: Array, bound: Array) -> Array:
        flags = cupy.empty(got.shape, "bool")
        self._launch("outside", got.size, [*_dense((got, expected, bound)), flags])
        return flags

    def beyond(self, values: Array, largest: float) -> Array:
        flags = cupy.empty(values.shape, "bool")
        self._launch("beyond", values.size, [*_dense([values]), flags], float(largest))
        return flags

    def errors(self, got: Array, expected: Array, bound: Array) -> ErrorSummary:
        return ErrorSummary(*self._reduced("errors", (got, expected, bound), sys.float_info.min))

    def sum_of_squares(self, values: Array) -> float:
        return self._reduced("sum_of_squares", [values])[0]

    def _reduced(self, entry: str, arrays: Sequence[Array], *numbers: float) -> tuple[float, float, float]:
        """Run a kernel that gives a sum and two maxima for each group, and return those of all groups."""
        groups = self._launch(entry, arrays[0].size, _dense(arrays), self._pinned.ptr, *numbers)
        self._wait()
        sums, firsts, seconds = self._partials[:groups].T
        return float(sums.sum()), float(firsts.max()), float(seconds.max())

    def _launch(self, entry: str, count: int, arrays: Sequence[Array], *numbers: float) -> int:
        """Queue a kernel that takes the arrays, the numbers and the count, all of 8 bytes. Return its groups."""
        values = (*(each.data.ptr for each in arrays), *numbers, count)
        kinds = tuple(c_double if isinstance(each, float) else c_int64 for each in values)
        function, groups = self._function(entry), max(1, min(ceil_div(count, _GROUP), self._most_groups))
        status = driver.cuLaunchKernel(function, groups, 1, 1, _GROUP, 1, 1, 0, self._stream.ptr, (values, kinds), 0)
        checked(status, _DOING, "crashed")
        return groups

    def _wait(self) -> None:
        checked(driver.cuStreamSynchronize(self._stream.ptr), _DOING, "crashed")


def _is_dense(array: Array, shape: tuple[int, ...], dtype: Any) -> bool:
    return bool(
        isinstance(array, cupy.ndarray) and array.shape == shape and array.dtype == dtype and array.flags.c_contiguous
    )


def _dense(arrays: Sequence[Array], dtype: Any = "float64") -> list[Array]:
    """Return the arrays without gaps and in the shape of the first. As a rule they are so already."""
    shape = arrays[0].shape
    return [
        each
        if _is_dense(each, shape, dtype)
        else cupy.ascontiguousarray(cupy.broadcast_to(cupy.asarray(each), shape), dtype)
        for each in arrays
    ]
