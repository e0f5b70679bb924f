"""The SYCL families for grouped_gemm, which are those of gemm that take groups."""

from tilewright.kernels.family import Family
from tilewright.kernels.gemm.sycl import PACKED, TILED, XMX
from tilewright.kernels.grouped_gemm.problem import AnyGemm

FAMILIES: tuple[Family[AnyGemm], ...] = (PACKED, XMX, TILED)
