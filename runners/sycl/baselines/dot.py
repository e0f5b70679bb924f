"""NumPy's BLAS."""

from collections.abc import Mapping

import numpy as np

from tilewright.kernels.dot.problem import Dot
from tilewright.kernels.dtypes import Array
from tilewright.runners.backend import Vendor
from tilewright.runners.sycl.host import blas_arrays, blas_vendors


def vendors(problem: Dot, buffers: Mapping[str, Array], filler: Array) -> list[Vendor]:
    x, y, out = blas_arrays(problem, buffers).values()
    return blas_vendors(lambda: out.fill(np.dot(x, y)), out, filler)
