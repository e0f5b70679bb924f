"""Lets one formula estimate a single config with plain numbers, or hundreds on many problems with arrays.

Such a formula takes its functions from `xp`, which is `SCALARS` or NumPy, and never branches on a size or on a
config's terms. It multiplies by a flag instead, which is several times quicker on arrays than `where`.
"""

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, TypeAlias, TypeVar

Column: TypeAlias = Any  # a number, or an array with a column for each config and a row for each problem
T = TypeVar("T")

SCALARS = SimpleNamespace(minimum=min, maximum=max, ceil=math.ceil, floor=math.floor, log2=math.log2)
LONGEST_US = 4e9  # that arrays can hold, since they are float32 and `slowest` takes fourth powers


def slowest(first_us: Column, second_us: Column, third_us: Column = None) -> Column:
    """A soft maximum: the 4-norm, by squares and square roots since those are quick on arrays."""
    fourths = (first_us**2) ** 2 + (second_us**2) ** 2
    return ((fourths if third_us is None else fourths + (third_us**2) ** 2) ** 0.5) ** 0.5


def stacked(records: Sequence[T], column: bool = False) -> T:
    """Return a record of the same class, in which each attribute is a row, or a column, of the records' values."""
    import numpy as np  # here, so that problems are parsed without loading it

    if column and len(records) == 1:  # plain numbers broadcast more quickly
        return records[0]
    table = np.array([list(vars(each).values()) for each in records], np.float32).T.copy()
    arrays = object.__new__(type(records[0]))
    vars(arrays).update(zip(vars(records[0]), table[..., None] if column else table, strict=True))
    return arrays
