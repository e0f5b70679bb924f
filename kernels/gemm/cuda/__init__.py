"""The CUDA families for gemm."""

from tilewright.kernels.family import Family
from tilewright.kernels.gemm.cuda.fma import FmaGemm
from tilewright.kernels.gemm.cuda.hopper import HopperGemm
from tilewright.kernels.gemm.cuda.mma import MmaGemm
from tilewright.kernels.gemm.cuda.skinny import SkinnyGemm
from tilewright.kernels.grouped_gemm.problem import AnyGemm

WGMMA, MMA, FMA, SKINNY = HopperGemm(), MmaGemm(), FmaGemm(), SkinnyGemm()
FAMILIES: tuple[Family[AnyGemm], ...] = (WGMMA, MMA, FMA, SKINNY)
