"""The SYCL families for GEMM."""

from typing import Any

from tilewright.kernels.family import Family
from tilewright.kernels.gemm.sycl.packed import PackedGemm
from tilewright.kernels.gemm.sycl.staged import TiledGemm, XmxGemm
from tilewright.kernels.gemm.sycl.streamed import StreamedGemm

PACKED, STREAMED, XMX, TILED = PackedGemm(), StreamedGemm(), XmxGemm(), TiledGemm()
FAMILIES: tuple[Family[Any], ...] = (PACKED, STREAMED, XMX, TILED)
