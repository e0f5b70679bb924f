"""The baseline for dot on a CPU is NumPy's BLAS."""

from collections.abc import Mapping

import numpy as np

from tilewright.kernels.dot.problem import Dot
from tilewright.kernels.dtypes import Array
from tilewright.runners.backends.base import Baseline
from tilewright.runners.backends.sycl.baselines.host import blas_arrays, blas_baselines


def baselines(problem: Dot, buffers: Mapping[str, Array], filler: Array) -> list[Baseline]:
    x, y, out = blas_arrays(problem, buffers).values()
    return blas_baselines(lambda: out.fill(np.dot(x, y)), out, filler)
