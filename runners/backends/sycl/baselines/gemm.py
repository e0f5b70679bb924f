"""NumPy's BLAS."""

from collections.abc import Mapping

import numpy as np

from tilewright.kernels.dtypes import Array
from tilewright.kernels.gemm.problem import Gemm
from tilewright.runners.backends.base import Baseline
from tilewright.runners.backends.sycl.baselines.host import blas_arrays, blas_baselines


def baselines(problem: Gemm, buffers: Mapping[str, Array], filler: Array) -> list[Baseline]:
    a, b, c = blas_arrays(problem, buffers).values()
    return blas_baselines(lambda: np.matmul(a, b, out=c), c, filler)
