"""Copies arrays between the host and a device, whether that has NumPy or CuPy arrays."""

import numpy as np

from tilewright.kernels.dtypes import Array, ArrayModule


def to_host(array: Array) -> Array:
    return array if isinstance(array, np.ndarray) else array.get()


def to_device(xp: ArrayModule, array: Array) -> Array:
    """Return a host array as one of `xp`. CuPy's `asarray` takes longer, as it copies through pinned memory."""
    if xp is np:
        return array
    copy = xp.empty(array.shape, array.dtype)
    copy.set(array)
    return copy


def overwrite(target: Array, array: Array) -> None:
    """Copy a host array into one on the host or on the device."""
    np.copyto(target, array) if isinstance(target, np.ndarray) else target.set(array)
