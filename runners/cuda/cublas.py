"""The baseline for GEMM and dot. Called directly, since CuPy's wrappers would copy padded or bf16 operands."""

import ctypes
from collections.abc import Callable, Mapping
from ctypes import byref, c_void_p
from typing import Any

import cupy
from cuda import pathfinder

from tilewright.kernels.dot.problem import Dot
from tilewright.kernels.dtypes import FORMATS, Array, decode
from tilewright.kernels.gemm.problem import Gemm
from tilewright.runners.backend import Vendor
from tilewright.runners.cuda.stopwatch import Stopwatch, StreamCall
from tilewright.runners.faults import Fault
from tilewright.runners.guards import view

_TYPES = {"f32": 0, "f64": 1, "f16": 2, "bf16": 14}
_COMPUTE_32F, _COMPUTE_64F = 68, 70
_COMPUTE_F32_FAST = {"f16": 74, "tf32": 77}
_DEFAULT_ALGORITHM = -1
_SCALARS_ON_HOST, _SCALARS_ON_DEVICE = 0, 1
_WORKSPACE_BYTES = 32 * 2**20  # what NVIDIA recommends for Hopper, and PyTorch gives it


class Cublas:
    def __init__(self, stopwatch: Stopwatch) -> None:
        self._stopwatch = stopwatch
        self._library = ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cublas").abs_path)
        self._handle = c_void_p()
        if status := self._library.cublasCreate_v2(byref(self._handle)):
            raise Fault("launch_error", f"cuBLAS did not start: status {status}")
        self._workspace = cupy.empty(_WORKSPACE_BYTES, "uint8")
        self._call("cublasSetStream_v2", c_void_p(stopwatch.stream.ptr))
        self._call("cublasSetWorkspace_v2", _address(self._workspace), ctypes.c_size_t(_WORKSPACE_BYTES))

    def _call(self, routine: str, *args: Any) -> None:
        if status := getattr(self._library, routine)(self._handle, *args):
            raise Fault("launch_error", f"{routine} failed with status {status}")

    def _vendor(self, scalars: int, routine: str, args: list[Any], result: Callable[[], Array]) -> Vendor:
        self._call("cublasSetPointerMode_v2", scalars)
        return Vendor("cublas", StreamCall(self._stopwatch, lambda: self._call(routine, *args)), result)

    def gemm(self, problem: Gemm, buffers: Mapping[str, Array]) -> Vendor:
        """cuBLAS is column-major, so it is asked for Cᵀ = Bᵀ·Aᵀ."""
        batched, wide = problem.batch > 1, problem.dtype == "f64"
        a, b, c = (
            [_address(buffers[name]), _TYPES[problem.dtype], leading, *[ctypes.c_longlong(stride)] * batched]
            for name, leading, stride in zip(
                "abc", (problem.lda, problem.ldb, problem.ldc), problem.batch_strides, strict=True
            )
        )
        alpha, beta = (byref(ctypes.c_double(value) if wide else ctypes.c_float(value)) for value in (1, 0))
        compute = _COMPUTE_64F if wide else _COMPUTE_32F
        if problem.compute != problem.dtype:
            compute = _COMPUTE_F32_FAST[problem.compute]
        shape = [int(problem.trans_b), int(problem.trans_a), problem.n, problem.m, problem.k]
        args = [*shape, alpha, *b, *a, beta, *c, *[problem.batch] * batched, compute, _DEFAULT_ALGORITHM]
        out = view(cupy, buffers["c"], problem.operands()[-1])
        routine = "cublasGemmStridedBatchedEx" if batched else "cublasGemmEx"
        return self._vendor(_SCALARS_ON_HOST, routine, args, lambda: decode(out, problem.dtype))

    def dot(self, problem: Dot, buffers: Mapping[str, Array]) -> Vendor:
        """The result stays on the device, as ours does. For 16-bit inputs cuBLAS rounds it to 16 bits."""
        out = cupy.empty(1, FORMATS[problem.dtype].storage)
        x, y, kind = _address(buffers["x"]), _address(buffers["y"]), _TYPES[problem.dtype]
        if routine := {"f32": "cublasSdot_v2", "f64": "cublasDdot_v2"}.get(problem.dtype):
            args = [problem.n, x, problem.incx, y, problem.incy, _address(out)]
        else:
            routine = "cublasDotEx"
            args = [problem.n, x, kind, problem.incx, y, kind, problem.incy, _address(out), kind, _TYPES["f32"]]
        return self._vendor(_SCALARS_ON_DEVICE, routine, args, lambda: decode(out, problem.dtype))


def _address(array: Array) -> c_void_p:
    return c_void_p(array.data.ptr)
