"""cuBLAS, called directly, since CuPy's wrappers would copy padded or bf16 operands."""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_void_p
from functools import cache
from typing import Any

import cupy
from cuda import pathfinder

from tilewright.kernels.dtypes import Array
from tilewright.runners.backends.base import Baseline
from tilewright.runners.backends.cuda.timer import EventTimer, StreamCall
from tilewright.runners.faults import Fault

TYPES = {"f32": 0, "f64": 1, "f16": 2, "bf16": 14}
SCALARS_ON_HOST, SCALARS_ON_DEVICE = 0, 1
_WORKSPACE_BYTES = 32 * 2**20  # what NVIDIA recommends for Hopper, and PyTorch gives it


class _Cublas:
    def __init__(self, timer: EventTimer) -> None:
        self._library = ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cublas").abs_path)
        self._handle = c_void_p()
        if status := self._library.cublasCreate_v2(byref(self._handle)):
            raise Fault("launch_error", f"cuBLAS did not start: status {status}")
        self._workspace = cupy.empty(_WORKSPACE_BYTES, "uint8")
        self.call("cublasSetStream_v2", c_void_p(timer.stream.ptr))
        self.call("cublasSetWorkspace_v2", address(self._workspace), ctypes.c_size_t(_WORKSPACE_BYTES))

    def call(self, routine: str, *args: Any) -> None:
        if status := getattr(self._library, routine)(self._handle, *args):
            raise Fault("launch_error", f"{routine} failed with status {status}")


_started = cache(_Cublas)


def baseline(timer: EventTimer, scalars: int, routine: str, args: list[Any], result: Callable[[], Array]) -> Baseline:
    library = _started(timer)
    library.call("cublasSetPointerMode_v2", scalars)
    return Baseline("cublas", StreamCall(timer, lambda: library.call(routine, *args)), result)


def address(array: Array) -> c_void_p:
    return c_void_p(array.data.ptr)


def factor(value: float, dtype: str) -> Any:
    """A scalar on the host, in the type in which `dtype` is computed."""
    return byref(ctypes.c_double(value) if dtype == "f64" else ctypes.c_float(value))
