"""Reductions of boolean arrays, as maxima and float sums.

CuPy ships those ready-made. For `any`, `all` and `count_nonzero` it compiles a kernel for each new size of array,
which takes seconds.
"""

from tilewright.kernels.dtypes import Array


def anywhere(mask: Array) -> bool:
    return bool(mask.view("uint8").max())


def first_true(mask: Array) -> int:
    return int(mask.view("uint8").argmax())


def count_true(mask: Array) -> int:
    return int(mask.astype("float64").sum())
