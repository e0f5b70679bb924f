"""The CUDA families for grouped_gemm, which are those of gemm that take groups."""

from tilewright.kernels.family import Family
from tilewright.kernels.gemm.cuda import FMA, MMA, WGMMA
from tilewright.kernels.grouped_gemm.problem import AnyGemm

FAMILIES: tuple[Family[AnyGemm], ...] = (WGMMA, MMA, FMA)
