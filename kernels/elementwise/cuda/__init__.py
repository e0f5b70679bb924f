"""The CUDA families for elementwise."""

from tilewright.kernels.elementwise.cuda.elementwise import CudaElementwise
from tilewright.kernels.elementwise.problem import Elementwise
from tilewright.kernels.family import Family

FAMILIES: tuple[Family[Elementwise], ...] = (CudaElementwise(),)
