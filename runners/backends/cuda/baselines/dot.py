"""The baseline for dot is cuBLAS. Its result stays on the device, and for 16-bit inputs is rounded to 16 bits."""

from collections.abc import Mapping

import cupy

from tilewright.kernels.dot.problem import Dot
from tilewright.kernels.dtypes import Array, decode, storage_of
from tilewright.runners.backends.base import Baseline
from tilewright.runners.backends.cuda.baselines import cublas
from tilewright.runners.backends.cuda.timer import EventTimer


def baselines(problem: Dot, buffers: Mapping[str, Array], timer: EventTimer) -> list[Baseline]:
    out, kind = cupy.empty(1, storage_of(problem.dtype)), cublas.TYPES[problem.dtype]
    x, y, result = (each.data.ptr for each in (buffers["x"], buffers["y"], out))
    if routine := {"f32": "sdot", "f64": "ddot"}.get(problem.dtype):
        args = [problem.n, x, problem.incx, y, problem.incy, result]
    else:
        routine = "dot_ex"
        args = [problem.n, x, kind, problem.incx, y, kind, problem.incy, result, kind, cublas.TYPES["f32"]]
    return [cublas.baseline(timer, cublas.SCALARS_ON_DEVICE, routine, [args], lambda: decode(out, problem.dtype))]
