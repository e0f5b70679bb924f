"""The SYCL families for attention."""

from tilewright.kernels.attention.problem import Attention
from tilewright.kernels.attention.sycl.lanes import LaneAttention, XmxAttention
from tilewright.kernels.attention.sycl.rows import RowAttention
from tilewright.kernels.attention.sycl.strips import StripAttention
from tilewright.kernels.family import Family

FAMILIES: tuple[Family[Attention], ...] = (StripAttention(), RowAttention(), XmxAttention(), LaneAttention())
