"""cuBLAS is column-major, so it is asked for Cᵀ = Bᵀ·Aᵀ."""

import ctypes
from collections.abc import Mapping

import cupy

from tilewright.kernels.dtypes import Array, decode
from tilewright.kernels.gemm.problem import Gemm
from tilewright.kernels.strided import view
from tilewright.runners.backends.base import Baseline
from tilewright.runners.backends.cuda.baselines import cublas
from tilewright.runners.backends.cuda.timer import EventTimer

_COMPUTE_32F, _COMPUTE_64F = 68, 70
_COMPUTE_F32_FAST = {"f16": 74, "tf32": 77}
_DEFAULT_ALGORITHM = -1


def baselines(problem: Gemm, buffers: Mapping[str, Array], timer: EventTimer) -> list[Baseline]:
    batched = problem.batch > 1
    a, b, c = (
        [cublas.address(buffers[name]), cublas.TYPES[problem.dtype], leading, *[ctypes.c_longlong(stride)] * batched]
        for name, leading, stride in zip(
            "abc", (problem.lda, problem.ldb, problem.ldc), problem.batch_strides, strict=True
        )
    )
    alpha, beta = (cublas.factor(value, problem.dtype) for value in (1, 0))
    compute = _COMPUTE_64F if problem.dtype == "f64" else _COMPUTE_32F
    if problem.compute != problem.dtype:
        compute = _COMPUTE_F32_FAST[problem.compute]
    shape = [int(problem.trans_b), int(problem.trans_a), problem.n, problem.m, problem.k]
    args = [*shape, alpha, *b, *a, beta, *c, *[problem.batch] * batched, compute, _DEFAULT_ALGORITHM]
    out = view(cupy, buffers["c"], problem.operands()[-1])
    routine = "cublasGemmStridedBatchedEx" if batched else "cublasGemmEx"
    return [cublas.baseline(timer, cublas.SCALARS_ON_HOST, routine, args, lambda: decode(out, problem.dtype))]
