"""One problem on the device: its guarded buffers, the inputs of each case, and the verdict on a run."""

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tilewright.kernels.draws import Draws
from tilewright.kernels.dtypes import Array
from tilewright.kernels.masks import anywhere, count_true, first_true
from tilewright.kernels.problem import Case, Expected, Problem
from tilewright.runners.backend import Backend
from tilewright.runners.faults import Fault
from tilewright.runners.guards import GuardedOperand


@dataclass(frozen=True)
class Errors:
    ratio: float  # the largest share of its bound that an element's error takes
    absolute: float


@dataclass(frozen=True)
class _Prepared:
    images: Mapping[str, Array]
    expected: Expected


class Scene:
    """Every case goes through the same buffers, so a kernel cannot pass on what it remembers of an address."""

    def __init__(self, backend: Backend, problem: Problem, draws: Draws) -> None:
        self.problem, self._xp, self._draws = problem, backend.xp, draws
        self._guarded = [GuardedOperand(backend, operand) for operand in problem.operands()]
        *self._inputs, self.output = self._guarded
        self.buffers = {each.operand.name: each.data for each in self._guarded}
        self._blank = self.output.image(None)
        self._prepared: dict[Case, _Prepared] = {}
        self.case: Case | None = None

    @property
    def held_bytes(self) -> int:
        cases = self._prepared.values()
        arrays = (
            array for case in cases for array in (*case.images.values(), case.expected.values, case.expected.bound)
        )
        return self.problem.span_bytes + 2 * int(self._blank.nbytes) + sum(array.nbytes for array in arrays)

    def load(self, case: Case) -> None:
        if case not in self._prepared:
            self._prepared[case] = self._prepare(case)
        for each in self._inputs:
            each.load(self._prepared[case].images[each.operand.name])
        self.output.load(self._blank)
        self.case, self._expected = case, self._prepared[case].expected

    def forget(self) -> None:
        """Free every case but the first, on which kernels are timed."""
        self._prepared = {case: held for case, held in self._prepared.items() if case == self.problem.cases()[0]}

    def _prepare(self, case: Case) -> _Prepared:
        drawn = dict(self.problem.inputs(case, self._draws))
        images = {each.operand.name: each.image(drawn.pop(each.operand.name)) for each in self._inputs}
        rounded = {each.operand.name: each.values_in(images[each.operand.name]) for each in self._inputs}
        return _Prepared(images, self.problem.expected(case, rounded, self._xp))

    def judge(self) -> Array:
        """The output of the run that just ended, if it and all the guards are as they should be. Raises Fault."""
        got = self.output.take()
        for each in self._guarded:
            each.verify()
        wrong = ~(self._xp.abs(got - self._expected.values) <= self._expected.bound)  # a NaN is never within
        if anywhere(wrong):
            raise Fault("wrong", self._describe(got, wrong))
        return got

    def errors(self, got: Array) -> Errors | None:
        error = self._xp.abs(got.reshape(self._expected.values.shape) - self._expected.values)
        ratios = error / self._xp.maximum(self._expected.bound, sys.float_info.min)
        return Errors(float(ratios.max()), float(error.max())) if math.isfinite(ratios.sum()) else None

    def _describe(self, got: Array, wrong: Array) -> str:
        xp, expected = self._xp, self._expected
        missing = xp.isnan(got)
        worst = int(xp.where(missing, math.inf, xp.abs(got - expected.values) - expected.bound).argmax())
        value, reference, bound = (float(array.ravel()[worst]) for array in (got, expected.values, expected.bound))
        count = f"{count_true(wrong):,} of {wrong.size:,} elements wrong, the first at {self._place(first_true(wrong))}"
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
