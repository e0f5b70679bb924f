"""The SYCL families for dot."""

from tilewright.kernels.dot.problem import Dot
from tilewright.kernels.dot.sycl.dot import SyclDot
from tilewright.kernels.family import Family

FAMILIES: tuple[Family[Dot], ...] = (SyclDot(),)
