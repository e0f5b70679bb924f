"""The CUDA families for dot."""

from tilewright.kernels.dot.cuda.dot import CudaDot
from tilewright.kernels.dot.problem import Dot
from tilewright.kernels.family import Family

FAMILIES: tuple[Family[Dot], ...] = (CudaDot(),)
