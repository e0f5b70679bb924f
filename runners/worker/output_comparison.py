"""Compares one output with its reference: which elements are wrong, by how much, and how to say so."""

import math
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from tilewright.kernels.correctness.boolean_reductions import anywhere, count_true, first_true
from tilewright.kernels.correctness.reference import Expected
from tilewright.kernels.dtypes import FORMATS, INTEGERS, Array
from tilewright.kernels.problem import Operand
from tilewright.runners.backends.array_operations import ArrayOperations
from tilewright.runners.backends.transfers import to_device, to_host

Outputs = Mapping[str, Array]

_INFINITY = sys.float_info.max  # stands in for one that must be matched, since the difference of two is NaN


@dataclass(frozen=True)
class Errors:
    ratio: float  # the largest share of its bound that an element's error takes
    relative: float  # the largest error, over the size of the terms


def worst_of(errors: Iterable[Errors]) -> Errors | None:
    known = list(errors)
    return Errors(max(each.ratio for each in known), max(each.relative for each in known)) if known else None


class Comparison:
    """What one output must hold for one set of inputs."""

    def __init__(self, arrays: ArrayOperations, operand: Operand, expected: Expected) -> None:
        self._arrays, self._xp, self._operand, self.expected = arrays, arrays.xp, operand, expected
        self._exact = operand.dtype in INTEGERS
        self._range_known = self._infinite = False

    def comparable(self, got: Array) -> Array:
        """Return the values, with the reference's own wherever nothing is expected."""
        expected, got = self.expected, got.clip(-_INFINITY, _INFINITY) if self._infinite else got
        return got if expected.undefined is None else self._xp.where(expected.undefined, expected.values, got)

    def wanted(self, got: Array, slack: float = 1.0) -> tuple[Array, Array] | tuple[Array, Array, Array]:
        """Return the values with the expected ones, and unless they must be equal, with `slack` times the bound."""
        expected = self.expected
        if self._exact:
            return got, expected.values
        return got, expected.values, expected.bound if slack == 1 else expected.bound * slack

    def marked(self, got: Array, slack: float = 1.0) -> Array:
        """Return a flag for each element outside `slack` times its bound. A NaN is never within."""
        _, values, *bound = self.wanted(got, slack)
        return self._arrays.outside(got, values, bound[0]) if bound else got != values

    def review(self, got: Array, wrong: Array) -> tuple[Array, Array]:
        """Return the values to compare, and the flags without those of elements that prove allowed on a closer look.

        That is too slow for every run, and most references never need it.
        """
        xp = self._xp
        if not (self._exact or self._range_known):
            self._leave_out_of_range()
            got = self.comparable(got)
            wrong = self.marked(got)
        if self.expected.review and anywhere(wrong):
            flags = to_host(wrong)  # CuPy would first compile several kernels to pick elements
            places = np.flatnonzero(flags)
            flags.ravel()[places] = self.expected.review(places, to_host(got).ravel()[places])
            wrong = to_device(xp, flags)
        return got, wrong

    def _leave_out_of_range(self) -> None:
        """Expect nothing where the output's type cannot hold the reference, but for an infinity with a bound of 0."""
        xp, expected, self._range_known = self._xp, self.expected, True
        beyond = self._arrays.beyond(expected.values, FORMATS[self._operand.dtype].largest)
        if anywhere(beyond):
            infinite = xp.isinf(expected.values) & (expected.bound == 0)
            self._infinite, beyond = anywhere(infinite), beyond & ~infinite
            values, bound = (xp.where(beyond, 0.0, each) for each in (expected.values, expected.bound))
            values = values.clip(-_INFINITY, _INFINITY)
            undefined = beyond if expected.undefined is None else beyond | expected.undefined
            self.expected = replace(expected, values=values, bound=bound, undefined=undefined)

    def errors(self, got: Array) -> Errors | None:
        """Return the largest errors, or None if no number can say how wrong the values are."""
        xp, expected = self._xp, self.expected
        got = self.comparable(got.reshape(expected.values.shape))
        if self._exact:
            equal = self._arrays.plainly_right([(got, expected.values)], ()) or not anywhere(got != expected.values)
            return Errors(0.0, 0.0) if equal else None
        if expected.scale is None:
            finite = (
                xp.where(xp.abs(expected.values) < _INFINITY, expected.values, 0.0)
                if self._infinite
                else expected.values
            )
            squares = self._arrays.sum_of_squares(finite)
            expected = self.expected = replace(expected, scale=math.sqrt(squares / expected.values.size))
        summary = self._arrays.errors(got, expected.values, expected.bound)
        if not math.isfinite(summary.sum_of_ratios):
            return None
        return Errors(summary.largest_ratio, summary.largest_error / (expected.scale or 1.0))

    def excludes(self, other: "Comparison") -> bool:
        """Return whether an output that is right for `other` must be wrong here."""
        ours, theirs = self.expected, other.expected
        if self._exact:
            return anywhere(ours.values != theirs.values)
        return anywhere(~(self._xp.abs(ours.values - theirs.values) <= ours.bound + theirs.bound))

    def describe(self, got: Array, wrong: Array, inputs: Mapping[str, Array]) -> str:
        """Name one wrong element: the worst or, if `inputs` decide it alone, the one with the plainest inputs."""
        xp, expected, operand, first = self._xp, self.expected, self._operand, first_true(wrong)
        count = f"{count_true(wrong):,} of {wrong.size:,} elements wrong, the first at {place(operand, first)}"
        inputs = {name: xp.broadcast_to(values, wrong.shape) for name, values in inputs.items()}
        if self._exact:
            shown = first
        elif inputs:
            oddness = sum(xp.abs(xp.log2(xp.abs(values) + (values == 0))) for values in inputs.values())
            shown = int(xp.where(wrong, oddness, math.inf).argmin())
        else:
            excess = xp.where(xp.isnan(got), math.inf, xp.abs(got - expected.values) - expected.bound)
            shown = int(xp.where(wrong, excess, -math.inf).argmax())
        index = tuple(map(int, np.unravel_index(shown, wrong.shape)))
        value, right = got[index].item(), expected.values[index].item()
        given = ", ".join(f"{name} = {number(values[index].item())}" for name, values in inputs.items())
        found = f"{place(operand, shown)} is {number(value)}, expected {number(right)}" + f" for {given}" * bool(given)
        if self._exact:
            return f"{found}; {count}"
        if math.isnan(value):
            cause = "never written, or computed from memory out of bounds or uninitialised, or an overflow"
            return f"{found} ({cause}); {count}"
        error, bound = abs(value - right), float(xp.broadcast_to(expected.bound, wrong.shape)[index])
        allowed = f"{error / bound:.3g} times the bound of {bound:.3g}" if bound else "where it must be exact"
        return f"{found}: off by {error:.3g}, {allowed}; {count}"


def number(value: float) -> str:
    """Return a value as a message shows it."""
    if isinstance(value, int):
        return str(value)
    return "NaN" if math.isnan(value) else f"{value * math.inf if abs(value) == _INFINITY else value:.9g}"


def place(operand: Operand, flat: int) -> str:
    """Return an element as a user would write it, such as `c[3, 5]`."""
    index = [int(each) for each in np.unravel_index(flat, operand.shape)]
    return f"{operand.name}{index[1:] if len(index) == 3 and operand.shape[0] == 1 else index}"
