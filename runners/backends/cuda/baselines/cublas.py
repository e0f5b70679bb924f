"""cuBLAS through nvmath-python's bindings. CuPy's own wrappers would copy padded or bf16 operands."""

from collections.abc import Callable, Sequence
from functools import cache

import cupy
import numpy as np
from nvmath import CudaDataType
from nvmath.bindings import cublas

from tilewright.kernels.dtypes import Array
from tilewright.runners.backends.base import Baseline
from tilewright.runners.backends.cuda.timer import EventTimer, StreamCall
from tilewright.runners.faults import Fault

TYPES = {
    "f16": CudaDataType.CUDA_R_16F,
    "bf16": CudaDataType.CUDA_R_16BF,
    "f32": CudaDataType.CUDA_R_32F,
    "f64": CudaDataType.CUDA_R_64F,
    "e4m3": CudaDataType.CUDA_R_8F_E4M3,
    "e5m2": CudaDataType.CUDA_R_8F_E5M2,
}
SCALARS_ON_HOST, SCALARS_ON_DEVICE = cublas.PointerMode.HOST, cublas.PointerMode.DEVICE
_WORKSPACE_BYTES = 32 * 2**20  # what NVIDIA recommends for Hopper, and PyTorch gives it
_COMPUTE_TYPES = {
    "f64": cublas.ComputeType.COMPUTE_64F,
    "tf32": cublas.ComputeType.COMPUTE_32F_FAST_TF32,
    "f16": cublas.ComputeType.COMPUTE_32F_FAST_16F,
}


@cache
def workspace() -> Array:
    return cupy.empty(_WORKSPACE_BYTES, "uint8")


@cache
def _handle(timer: EventTimer) -> int:
    handle: int = cublas.create()
    cublas.set_stream(handle, timer.stream.ptr)
    cublas.set_workspace(handle, workspace().data.ptr, _WORKSPACE_BYTES)
    return handle


def baseline(
    timer: EventTimer, scalars: int, routine: str, calls: Sequence[Sequence[int]], result: Callable[[], Array]
) -> Baseline:
    """Return the baseline that calls a routine of `nvmath.bindings.cublas` once with each list of arguments."""

    def enqueue() -> None:
        try:
            cublas.set_pointer_mode(_handle(timer), scalars)
            for args in calls:
                getattr(cublas, routine)(_handle(timer), *args)
        except cublas.cuBLASError as error:
            raise Fault("launch_error", f"cuBLAS's {routine} failed: {error}") from None

    return Baseline("cublas", StreamCall(timer, enqueue), result)


def compute_type(dtype: str, compute: str) -> int:
    """Return the arithmetic for a GEMM's `dtype` and `compute`."""
    plain = compute == dtype != "f64"
    return int(cublas.ComputeType.COMPUTE_32F if plain else _COMPUTE_TYPES[compute])


def scalar(value: float, dtype: str) -> int:
    """Return the address of a number on the host, in the type in which `dtype` is computed."""
    return int(_held(value, "float64" if dtype == "f64" else "float32").ctypes.data)


@cache
def _held(value: float, storage: str) -> Array:
    return np.array([value], storage)
