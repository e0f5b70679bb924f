"""The macros and leading arguments that every OpenCL GEMM kernel takes."""

from tilewright.kernels.family import Config
from tilewright.kernels.gemm.problem import Gemm
from tilewright.kernels.plan import Argument, Pointer, Scalar


def problem_defines(problem: Gemm) -> Config:
    return {"DTYPE": problem.dtype.upper(), "TRANS_A": problem.trans_a, "TRANS_B": problem.trans_b}


def problem_args(problem: Gemm) -> tuple[Argument, ...]:
    return (
        *map(Pointer, "abc"),
        *map(Scalar, (problem.m, problem.n, problem.k)),
        *(Scalar(leading, "i64") for leading in (problem.lda, problem.ldb, problem.ldc)),
    )
