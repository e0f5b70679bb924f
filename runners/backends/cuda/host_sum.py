"""Adds partial sums on the host, through pinned memory so that the copies queue like launches."""

from collections.abc import Mapping
from typing import Any

import cupy
import numpy as np

from tilewright.kernels.dtypes import Array, size_of, storage_of
from tilewright.kernels.plan import HostSum


class HostSummer:
    def __init__(self, host_sum: HostSum, buffers: Mapping[str, Array], stream: Any) -> None:
        self._partials, self._out, self._stream = buffers[host_sum.partials], buffers[host_sum.out], stream
        self._pinned = cupy.cuda.alloc_pinned_memory(self._partials.nbytes)
        count = self._partials.nbytes // size_of(host_sum.dtype)
        self._fetched = np.frombuffer(self._pinned, storage_of(host_sum.dtype), count)

    def fetch(self) -> None:
        self._partials.data.copy_to_host_async(self._pinned.ptr, self._partials.nbytes, self._stream)

    def add(self) -> None:
        """Add the fetched partial sums, and copy the total to the device, where every other config leaves it."""
        self._fetched[0] = self._fetched.sum(dtype="float64")
        self._out.data.copy_from_host_async(self._pinned.ptr, self._fetched.itemsize, self._stream)
