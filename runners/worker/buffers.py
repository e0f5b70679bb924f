"""One problem on the device: its guarded buffers, the inputs of each case, and the verdict on a run."""

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from tilewright.kernels.draws import Draws
from tilewright.kernels.dtypes import INTEGERS, Array
from tilewright.kernels.masks import anywhere, count_true, first_true
from tilewright.kernels.problem import Case, Expected, Problem
from tilewright.runners.backends.base import Backend
from tilewright.runners.faults import Fault
from tilewright.runners.worker.guards import GuardedOperand


@dataclass(frozen=True)
class Errors:
    ratio: float  # the largest share of its bound that an element's error takes
    relative: float  # the largest error, over the size of the terms


@dataclass(frozen=True)
class _Prepared:
    images: Mapping[str, Array]
    expected: Expected


class ProblemBuffers:
    """Every case goes through the same buffers, so a kernel cannot pass on what it remembers of an address."""

    def __init__(self, backend: Backend, problem: Problem, draws: Draws) -> None:
        self.problem, self._xp, self._draws = problem, backend.xp, draws
        self._guarded = [GuardedOperand(backend, operand) for operand in problem.operands()]
        self.output = self._guarded[-1]
        self._ends = list(accumulate((each.words for each in self._guarded), initial=0))
        self._inputs = self._guarded if self.output.operand.updated else self._guarded[:-1]
        self._integers = self.output.operand.dtype in INTEGERS
        self.buffers = {each.operand.name: each.data for each in self._guarded}
        self._blank = None if self._integers or self.output.operand.updated else self.output.image(None)
        self._prepared: dict[Case, _Prepared] = {}
        self.case: Case | None = None

    @property
    def held_bytes(self) -> int:
        arrays = {
            id(array): array
            for case in self._prepared.values()
            for array in (*case.images.values(), case.expected.values, case.expected.bound)
        }
        return self.problem.span_bytes + sum(int(array.nbytes) for array in arrays.values())

    def load(self, case: Case) -> None:
        if case not in self._prepared:
            self._prepared[case] = self._prepare(case)
        for each in self._guarded:
            each.load(self._prepared[case].images[each.operand.name])
        self.case, self._expected = case, self._prepared[case].expected

    def forget(self) -> None:
        """Free every case but the first, on which kernels are timed."""
        self._prepared = {case: held for case, held in self._prepared.items() if case == self.problem.cases()[0]}

    def _prepare(self, case: Case) -> _Prepared:
        drawn = dict(self.problem.inputs(case, self._draws))
        images = {each.operand.name: each.image(drawn.pop(each.operand.name)) for each in self._inputs}
        rounded = {each.operand.name: each.values_in(images[each.operand.name]) for each in self._inputs}
        expected = self.problem.expected(case, rounded, self._xp)
        if not self.output.operand.updated:  # integers have no NaN, so they start as the opposite of the answer
            images[self.output.operand.name] = self.output.image(~expected.values) if self._integers else self._blank
        if expected.scale is None and not self._integers and case in self.problem.error_cases():
            values = expected.values
            expected = replace(expected, scale=math.sqrt(float((values * values).sum()) / values.size))
        return _Prepared(images, expected)

    def judge(self) -> Array:
        """The output of the run that just ended, if it and all the guards are as they should be. Raises Fault."""
        got = self._comparable(self.output.take())
        xp, expected = self._xp, self._expected
        # All the flags lie in one array, since each look at a GPU's memory takes as long as a small kernel's run.
        flags = xp.empty(self._ends[-1] + got.size, "bool")
        changes, wrong = [flags[start:end] for start, end in pairwise(self._ends)], flags[self._ends[-1] :]
        wrong = wrong.reshape(got.shape)
        for each, changed in zip(self._guarded, changes, strict=True):
            each.compare(changed)
        if self._integers:
            xp.not_equal(got, expected.values, out=wrong)
        else:
            xp.invert(xp.abs(got - expected.values) <= expected.bound, out=wrong)  # a NaN is never within
        if not anywhere(flags):
            return got
        for each, changed in zip(self._guarded, changes, strict=True):
            if anywhere(changed):
                each.blame()
        raise Fault("wrong", self._describe(got, wrong))

    def errors(self, got: Array) -> Errors | None:
        """None if no number can say how wrong it is."""
        expected = self._expected
        got = self._comparable(got.reshape(expected.values.shape))
        if self._integers:
            return None if anywhere(got != expected.values) else Errors(0.0, 0.0)
        error = self._xp.abs(got - expected.values)
        ratios = error / self._xp.maximum(expected.bound, sys.float_info.min)
        if not math.isfinite(ratios.sum()):
            return None
        return Errors(float(ratios.max()), float(error.max()) / (expected.scale or 1.0))

    def _comparable(self, got: Array) -> Array:
        expected = self._expected
        return got if expected.undefined is None else self._xp.where(expected.undefined, expected.values, got)

    def _describe(self, got: Array, wrong: Array) -> str:
        xp, expected, first = self._xp, self._expected, first_true(wrong)
        count = f"{count_true(wrong):,} of {wrong.size:,} elements wrong, the first at {self._place(first)}"
        if self._integers:
            found, right = int(got.ravel()[first]), int(expected.values.ravel()[first])
            return f"{self._place(first)} is {found}, expected {right}; {count}"
        missing = xp.isnan(got)
        worst = int(xp.where(missing, math.inf, xp.abs(got - expected.values) - expected.bound).argmax())
        value, reference, bound = (float(array.ravel()[worst]) for array in (got, expected.values, expected.bound))
        if math.isnan(value):
            cause = "never written, or computed from memory out of bounds or uninitialised, or an overflow"
            return f"{self._place(worst)} is NaN, expected {reference:.9g} ({cause}); {count}"
        error = abs(value - reference)
        allowed = f"{error / bound:.3g} times the bound of {bound:.3g}" if bound else "where it must be exact"
        return f"{self._place(worst)} is {value:.9g}, expected {reference:.9g}: off by {error:.3g}, {allowed}; {count}"

    def _place(self, flat: int) -> str:
        operand = self.output.operand
        index = [int(each) for each in np.unravel_index(flat, operand.shape)]
        return f"{operand.name}{index[1:] if len(index) == 3 and operand.shape[0] == 1 else index}"
