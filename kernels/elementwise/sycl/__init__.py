"""The SYCL families for elementwise."""

from tilewright.kernels.elementwise.problem import Elementwise
from tilewright.kernels.elementwise.sycl.elementwise import SyclElementwise
from tilewright.kernels.family import Family

FAMILIES: tuple[Family[Elementwise], ...] = (SyclElementwise(),)
