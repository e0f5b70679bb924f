"""NumPy's BLAS."""

from collections.abc import Mapping

import numpy as np

from tilewright.kernels.dtypes import Array
from tilewright.kernels.gemm.problem import Gemm
from tilewright.runners.backend import Vendor
from tilewright.runners.sycl.host import blas_arrays, blas_vendors


def vendors(problem: Gemm, buffers: Mapping[str, Array], filler: Array) -> list[Vendor]:
    a, b, c = blas_arrays(problem, buffers).values()
    return blas_vendors(lambda: np.matmul(a, b, out=c), c, filler)
