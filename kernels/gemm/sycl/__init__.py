"""The SYCL families for GEMM."""

from tilewright.kernels.family import Family
from tilewright.kernels.gemm.problem import Gemm
from tilewright.kernels.gemm.sycl.packed import PackedGemm
from tilewright.kernels.gemm.sycl.staged import TiledGemm, XmxGemm
from tilewright.kernels.gemm.sycl.streamed import StreamedGemm

FAMILIES: tuple[Family[Gemm], ...] = (PackedGemm(), StreamedGemm(), XmxGemm(), TiledGemm())
