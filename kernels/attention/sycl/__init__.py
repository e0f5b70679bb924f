"""The SYCL families for attention."""

from tilewright.kernels.attention.problem import Attention
from tilewright.kernels.family import Family

FAMILIES: tuple[Family[Attention], ...] = ()
