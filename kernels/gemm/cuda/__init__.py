"""The CUDA families for gemm."""

from tilewright.kernels.family import Family
from tilewright.kernels.gemm.problem import Gemm

FAMILIES: tuple[Family[Gemm], ...] = ()
