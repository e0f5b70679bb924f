"""How far one output of a user's operation may lie from its reference, learnt from perturbed runs of the reference.

docs/internals/users-operations.md derives the bound, and gives its limits.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Self

import numpy as np

from tilewright.kernels.correctness import error_bounds
from tilewright.kernels.dtypes import FORMATS, FP8, INTEGERS, Array, size_of
from tilewright.kernels.problem import Operand
from tilewright.kernels.user.operation.problem import UserProblem

ROUNDS = 8
SLOPE_STEP = 2.0**-40  # so small that only an exact tie jumps, yet far above float64's own rounding
LEAST_TERMS = 16  # stands for the few roundings and the fast `exp` of even an elementwise kernel

_TF32_ROUNDOFF = 2.0**-11
# Roundoffs for each term of a sum. Errors do not cancel among nearly equal terms, nor where matrix units truncate.
_DRIFT, _DRIFT_OF_EQUAL_TERMS, _DRIFT_OF_MATRIX_UNITS = 1 / 128, 1 / 6, 1 / 4
_MOST_DRIFT = 1 / 16  # of the result, however many terms it has
_UNDERFLOW = 2.0**46  # an intermediate that underflows may still be multiplied by a large input
_BLOCK = 2**16  # elements: their temporaries stay in the cache, and threads seldom need the GIL
_CURVATURE = 4.0  # a wave, such as the sine of a large number, changes less over a long step than its slope says
_STEEPEST = 16.0  # times the largest value
_LARGEST_SLOPE = 1e150  # whose square float64 can hold
_STEEP_SHARE = 1 / 64  # of its value: an element with such a bound, and a jump too, is a wave's crest
_JUMP_TERMS = 1024
_OWN_ERRORS = 4.0
_SCALAR_ROUNDOFFS, _LEAST_SCALAR_SHARE = 8.0, 2.0**-8  # less of `SLOPE_STEP` would be lost to float64's rounding
_LEAST_STEP = 2.0**-36  # in f64, where a kernel's own error is below `SLOPE_STEP`

Mapper = Callable[[Callable[[slice], None], Iterable[slice]], Iterable[None]]


@dataclass(frozen=True)
class Precision:
    """The arithmetic that a correct kernel may use for an output."""

    sums: str  # the type of sums and of all other intermediates
    operand_roundoff: float  # of the operands of products, if the signature lets them be rounded further
    drift: float  # roundoffs for each term of a sum, where its errors do not cancel

    @classmethod
    def of(cls, problem: UserProblem, output: Operand, random: bool) -> Self:
        """`random` says that the inputs are ordinary ones."""
        floats = [each for each in problem.inputs() if each.dtype not in INTEGERS]
        types = {each.dtype for each in (*floats, output)} - INTEGERS.keys()
        compute = problem.dtype if problem.signature.compute == "dtype" else problem.signature.compute
        roundoff = _TF32_ROUNDOFF if compute == "tf32" else FORMATS[compute].roundoff if compute in FORMATS else 0.0
        matrices = sum(size_of(each.dtype) <= 2 and len(each.shape) > 1 for each in floats)
        drift = _DRIFT_OF_MATRIX_UNITS if compute or matrices > 1 else _DRIFT if random else _DRIFT_OF_EQUAL_TERMS
        return cls("f64" if types == {"f64"} else "f32", roundoff, drift)

    def error(self, terms: int) -> float:
        """Return the relative error of a result that depends on so many terms."""
        roundoff = FORMATS[self.sums].roundoff
        walk = error_bounds.MARGIN * (math.sqrt(terms) * roundoff + self.operand_roundoff)
        return walk + min(self.drift * terms * roundoff, _MOST_DRIFT)


class Tolerance:
    """The values that one output may take on one draw. Every perturbed run can only add to them."""

    def __init__(self, exact: Array, dtype: str, precision: Precision) -> None:
        self.exact, self._dtype, self._precision = exact, dtype, precision
        self.terms = LEAST_TERMS
        self._squared_slopes: Array | None = None  # summed over the rounds of the present series
        self._earlier_series: Array | None = None
        self._own_errors: Array | None = None  # the largest that the reference made in f32
        # Where a perturbed run jumped to another value: the extremes, and whether a third value was seen.
        self._lowest = self._highest = exact
        self._several: Array | None = None

    @property
    def step(self) -> float:
        """The size of a perturbation that reaches every discontinuity which a kernel's rounding could."""
        return max(self._precision.error(min(self.terms, _JUMP_TERMS)), _LEAST_STEP)

    @property
    def scalar_share(self) -> float:
        """The share of a perturbation that stands for the few roundings of a scalar."""
        own = _SCALAR_ROUNDOFFS * FORMATS[self._precision.sums].roundoff
        return max(own / self._precision.error(self.terms), _LEAST_SCALAR_SHARE)

    @property
    def jumps(self) -> bool:
        """Whether a perturbed run has shown a discontinuity."""
        return self._several is not None

    @property
    def alternatives(self) -> tuple[Array, Array]:
        """The lowest and the highest value that each element has jumped to."""
        return self._lowest, self._highest

    def _least_bound(self, exact: Array) -> Array:
        """Return the part of the bound that follows from finite values of the reference alone."""
        if self._dtype in INTEGERS:
            return np.zeros((), "float64")
        bound, underflow = np.abs(exact), 2.0 ** FORMATS[self._precision.sums].min_exponent * _UNDERFLOW
        bound *= self._precision.error(self.terms) + self._storing
        bound += underflow + 2.0 ** FORMATS[self._dtype].min_exponent * self._storing
        return bound

    @property
    def _storing(self) -> float:
        """The relative error of storing a value: two roundings, or a truncation.

        In FP8 that would be an eighth or more, so there the value must be rounded to nearest, if only from 16 bits.
        """
        roundoff = FORMATS[self._dtype].roundoff
        return roundoff + 2 * FORMATS["bf16"].roundoff if self._dtype in FP8 else 2 * roundoff

    def bound(self, each: Mapper = map) -> Array:
        """Return how far each element may lie from the reference, or from a value that it jumps to."""
        if self._dtype in INTEGERS:
            return np.zeros((), "float64")
        bound = np.empty(self.exact.size)

        @np.errstate(all="ignore")
        def fill(block: slice) -> None:
            bound[block] = self._bound_at(block)

        list(each(fill, _blocks(bound.size)))
        return bound.reshape(self.exact.shape)

    def _bound_at(self, where: Array | slice) -> Array:
        bound = self._least_bound(exact := self.exact.ravel()[where])
        if series := [each[where] for each in (self._squared_slopes, self._earlier_series) if each is not None]:
            squares = reduce(np.maximum, series)
            bound += self._precision.error(self.terms) / math.sqrt(ROUNDS) * np.sqrt(squares)
        if self._own_errors is not None:
            bound += _OWN_ERRORS * self._own_errors[where]
        bound[~np.isfinite(exact)] = 0.0
        return bound

    def near_bound(self, got: Array, among: Array | None = None) -> Array:
        """Return the flat indices, of all or `among` those given, at which the error is over half the bound."""
        got, exact = got.ravel(), self.exact.ravel()
        if among is not None:
            return among[2 * np.abs(got[among] - exact[among]) > self._bound_at(among)]
        blocks = _blocks(exact.size)
        near = np.concatenate([2 * np.abs(got[each] - exact[each]) > self._bound_at(each) for each in blocks])
        return np.flatnonzero(near)

    def add_plain_runs(self, runs: Sequence[Array], scale: float, each: Mapper = map) -> None:
        """Take in runs of the size `SLOPE_STEP`, given the size of the inputs. `each` may spread the work over threads.

        So small a step crosses only an exact tie, and a jump there looks like a slope far above any value. Such slopes
        are left to `add_slope`.
        """
        limit = min(_STEEPEST * max(scale, self._largest), _LARGEST_SLOPE)
        total, exact, flat = self._squares(), self.exact.ravel(), [run.ravel() for run in runs]

        @np.errstate(all="ignore")
        def add(block: slice) -> None:
            for run in flat:
                squares = run[block] - exact[block]
                squares *= 1 / SLOPE_STEP
                squares *= squares
                squares[~(squares < limit**2)] = 0.0
                total[block] += squares

        list(each(add, _blocks(exact.size)))

    @cached_property
    def _largest(self) -> float:
        return largest_sampled(self.exact)

    def _squares(self) -> Array:
        if self._squared_slopes is None:
            self._squared_slopes = np.zeros(self.exact.size)
        return self._squared_slopes

    def start_series(self) -> None:
        """Start a second series of rounds. The larger of the two estimates counts."""
        if self._squared_slopes is not None:
            self._earlier_series, self._squared_slopes = self._squared_slopes, None

    def add_slope(self, near: Array | None, far: Array, step: float) -> Array:
        """Take in two runs with the same noise, of sizes `SLOPE_STEP` and `step`, and return the slope.

        A discontinuity lies between the exact run and `near`, or between `near` and `far`, but hardly in both. So the
        lesser of the two slopes is that of the smooth part. Without `near`, a jump counts as a slope.
        """
        if self._dtype in INTEGERS:
            return 0.0
        slope = np.abs(far - (self.exact if near is None else near)) / step
        if near is not None:
            slope = np.fmin(_CURVATURE * slope, np.abs(near - self.exact) / SLOPE_STEP)
        slope[~(slope < _LARGEST_SLOPE)] = 0.0
        self._squares()[...] += (slope * slope).ravel()
        return slope

    def add_own_errors(self, errors: Array) -> None:
        """Take in the reference's errors in f32, which show the digits that it loses outside NumPy too."""
        if self._dtype not in INTEGERS:
            finite = np.where(np.isfinite(errors), errors, 0.0).ravel()
            self._own_errors = finite if self._own_errors is None else np.maximum(self._own_errors, finite)

    def add_jumps(self, values: Array, smooth: Array = 0.0) -> None:
        """Take in the values of a perturbed run that lie further off than the bound and its `smooth` change."""
        reach = self.bound() + smooth
        if self._dtype not in INTEGERS:  # a kernel that jumps by less than its output's last place still rounds
            reach -= self._storing * np.abs(np.nan_to_num(self.exact, posinf=0.0, neginf=0.0))
        jumped = _beyond(values, self.exact, reach)
        if not jumped.any():
            return
        if self._several is None:
            self._lowest, self._highest = self.exact.copy(), self.exact.copy()
            self._several = np.zeros(self.exact.shape, "bool")
        new = jumped & _beyond(values, self._lowest, reach) & _beyond(values, self._highest, reach)
        self._several |= new & (self._lowest != self._highest)
        np.minimum(self._lowest, values, out=self._lowest, where=jumped)
        np.maximum(self._highest, values, out=self._highest, where=jumped)

    def refuses(self, indices: Array, got: Array, slack: float = 1.0) -> Array:
        """Return which of the values, found at these flat indices, are wrong by what is known so far."""
        exact, lowest, highest = (each.ravel()[indices] for each in (self.exact, self._lowest, self._highest))
        several = np.False_ if self._several is None else self._several.ravel()[indices]
        between = (lowest <= got) & (got <= highest) & several
        if self._dtype in INTEGERS:
            return ~(between | (got == exact) | (got == lowest) | (got == highest))
        bound = self._bound_at(indices) * slack
        accepted = between | (np.abs(got - exact) <= bound)
        # Where rounding leaves no digit of a value, as of the sine of 1e8, a slope understates how far it may move.
        by_slope = bound - slack * self._least_bound(exact)
        lost = several | (by_slope > np.abs(exact) * np.where(highest > lowest, _STEEP_SHARE, 1 / _CURVATURE))
        accepted |= lost & (np.abs(got - exact) < _CURVATURE * (bound + highest - lowest))
        for other in (lowest, highest):
            own = error_bounds.storing(np, other, self._dtype) + self._precision.error(self.terms) * np.abs(other)
            accepted |= (other != exact) & (np.abs(got - other) <= bound + own)
        return ~accepted


def largest_sampled(values: Array) -> float:
    """Return the largest finite magnitude among a few thousand of the values."""
    sample = np.abs(values.ravel()[:: values.size // 4093 + 1])
    return float(sample[np.isfinite(sample)].max(initial=0.0))


def _blocks(size: int) -> Iterator[slice]:
    return (slice(start, start + _BLOCK) for start in range(0, size, _BLOCK))


def _beyond(values: Array, centre: Array, reach: Array) -> Array:
    if values.dtype.kind != "f":
        return values != centre
    return (np.abs(values - centre) > reach) & np.isfinite(values)
