"""Warms CuPy up, by running the operations of built-in inputs and references on tiny arrays.

CuPy compiles a kernel for each operation and type on first use, and loads cuBLAS and cuRAND then. Met one by one on a
new machine, these hold the first job up for some 4 s. An operation that is missing here merely takes its turn later.
"""

from collections.abc import Callable
from functools import partial
from operator import add, ge, mul, sub, truediv
from typing import Any

import cupy


def steps() -> list[Callable[[], object]]:
    """Return the operations. They can run side by side."""
    single, double, flag = (cupy.zeros(4, dtype) for dtype in ("float32", "float64", "bool"))
    square = double.reshape(1, 2, 2)
    calls: list[tuple[Any, ...]] = [
        (cupy.matmul, square, square),
        (lambda: cupy.random.default_rng(0).random(4),),
        (cupy.abs, double),
        (cupy.ndarray.astype, single, "float64"),
        (cupy.ndarray.astype, double, "float32"),
        (cupy.copyto, single, single[:1]),
        (cupy.ndarray.fill, double, 1.0),
        (mul, single.reshape(2, 2), double[:2]),
        (truediv, double.reshape(2, 2), double[:2]),
        (cupy.floor, single),
        (cupy.sqrt, double),
        (add, single, flag),
        *((operation, double, double) for operation in (add, sub, mul, truediv)),
        (mul, double, flag),
        *((operation, single, 2.0) for operation in (mul, sub, ge)),
        *((operation, double, 2.0) for operation in (add, mul, cupy.maximum)),
    ]
    return [partial(operation, *operands) for operation, *operands in calls]
