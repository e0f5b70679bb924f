"""The operations on whole arrays that every run's check needs. A back end may replace them with kernels of its own."""

import sys
from collections.abc import Iterable
from typing import NamedTuple

from tilewright.kernels.dtypes import Array, ArrayModule, decode, encode

Pair = tuple[Array, Array]
Triple = tuple[Array, Array, Array]


class ErrorSummary(NamedTuple):
    """A ratio is an element's error over its bound. The maxima mean nothing unless the sum is finite."""

    sum_of_ratios: float
    largest_ratio: float
    largest_error: float


class ArrayOperations:
    """Uses the array library alone."""

    def __init__(self, xp: ArrayModule) -> None:
        self.xp = xp

    def fill(self, array: Array, byte: int) -> None:
        """Set every element of a contiguous array of bytes."""
        array.fill(byte)

    def copy(self, target: Array, source: Array) -> None:
        target[...] = source

    def clone(self, source: Array) -> Array:
        """Return a contiguous copy."""
        self.copy(target := self.xp.empty(source.shape, source.dtype), source)
        return target

    def encode(self, target: Array, values: Array, dtype: str) -> None:
        """Round the values to a type, and write them into an array of its storage."""
        target[...] = encode(self.xp, values, dtype)

    def decode(self, stored: Array, dtype: str) -> Array:
        """Return a copy of stored elements: floats as float64, and integers as they are."""
        return decode(stored, dtype)

    def plainly_right(self, equal: Iterable[Pair], close: Iterable[Triple]) -> bool:
        """Return True only if each pair is equal, and each array of `close` is within a bound of the expected one.

        False leaves the question to the full comparison, which is all that a back end without a quicker way needs.
        """
        return False

    def outside(self, got: Array, expected: Array, bound: Array) -> Array:
        """Return a flag for each element that is not within its bound of the expected one. A NaN never is."""
        return ~(self.xp.abs(got - expected) <= bound)

    def beyond(self, values: Array, largest: float) -> Array:
        """Return a flag for each element that is a NaN, or larger in magnitude than `largest`."""
        return ~(self.xp.abs(values) <= largest)

    def errors(self, got: Array, expected: Array, bound: Array) -> ErrorSummary:
        error = self.xp.abs(got - expected)
        ratios = error / self.xp.maximum(bound, sys.float_info.min)
        return ErrorSummary(float(ratios.sum()), float(ratios.max()), float(error.max()))

    def sum_of_squares(self, values: Array) -> float:
        return float((values * values).sum())
