"""The CUDA families for gemm."""

from tilewright.kernels.family import Family
from tilewright.kernels.gemm.cuda.fma import FmaGemm
from tilewright.kernels.gemm.cuda.hopper import HopperGemm
from tilewright.kernels.gemm.cuda.mma import MmaGemm
from tilewright.kernels.gemm.cuda.skinny import SkinnyGemm
from tilewright.kernels.gemm.problem import Gemm

FAMILIES: tuple[Family[Gemm], ...] = (HopperGemm(), MmaGemm(), FmaGemm(), SkinnyGemm())
