"""One problem on the device: its guarded buffers, the inputs of each case, and the verdict on a run."""

import math
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from tilewright.kernels.draws import Draws
from tilewright.kernels.dtypes import INTEGERS, Array, ArrayModule
from tilewright.kernels.masks import anywhere, count_true, first_true
from tilewright.kernels.problem import Operand, Problem
from tilewright.kernels.reference import Case, Expected, reference_of
from tilewright.runners.backends.base import Backend
from tilewright.runners.faults import Fault
from tilewright.runners.worker.guards import GuardedOperand

Outputs = Mapping[str, Array]


@dataclass(frozen=True)
class Errors:
    ratio: float  # the largest share of its bound that an element's error takes
    relative: float  # the largest error, over the size of the terms


@dataclass(frozen=True)
class _Prepared:
    images: Mapping[str, Array]
    expected: Mapping[str, Expected]


class ProblemBuffers:
    """Every case goes through the same buffers, so a kernel cannot pass on what it remembers of an address."""

    def __init__(self, backend: Backend, problem: Problem, draws: Draws) -> None:
        self.problem, self.reference, self._xp, self._draws = problem, reference_of(problem), backend.xp, draws
        self._guarded = {operand.name: GuardedOperand(backend, operand) for operand in problem.operands()}
        self._inputs = {each.name: self._guarded[each.name] for each in problem.inputs()}
        self._outputs = {each.name: self._guarded[each.name] for each in problem.outputs()}
        self.buffers = {name: each.data for name, each in self._guarded.items()}
        self._blanks = {
            name: each.image(None)
            for name, each in self._outputs.items()
            if not each.operand.updated and each.operand.dtype not in INTEGERS
        }
        counts = [each.words for each in self._guarded.values()] + [math.prod(each.shape) for each in problem.outputs()]
        self._ends = list(accumulate(counts, initial=0))
        self._prepared: dict[Case, _Prepared] = {}
        self.case: Case | None = None

    @property
    def held_bytes(self) -> int:
        arrays = {}
        for case in self._prepared.values():
            references = [array for each in case.expected.values() for array in (each.values, each.bound)]
            arrays |= {id(array): array for array in (*case.images.values(), *references)}
        return self.problem.span_bytes + sum(int(array.nbytes) for array in arrays.values())

    def load(self, case: Case) -> None:
        if case not in self._prepared:
            self._prepared[case] = self._prepare(case)
        for name, each in self._guarded.items():
            each.load(self._prepared[case].images[name])
        self.case, self._expected = case, self._prepared[case].expected

    def forget(self) -> None:
        """Free every case but the first, on which kernels are timed."""
        self._prepared = {case: held for case, held in self._prepared.items() if case == self.reference.cases()[0]}

    def poison(self, byte: int) -> None:
        """Make the outputs ready for a run."""
        for each in self._outputs.values():
            each.poison(byte)

    def _prepare(self, case: Case) -> _Prepared:
        drawn = dict(self.reference.inputs(case, self._draws))
        images = {name: each.image(drawn.pop(name)) for name, each in self._inputs.items()}
        rounded = {name: each.values_in(images[name]) for name, each in self._inputs.items()}
        expected = dict(self.reference.expected(case, rounded, self._xp))
        for name, each in self._outputs.items():
            values = expected[name].values
            if each.operand.dtype in INTEGERS:
                if not each.operand.updated:  # integers have no NaN, so they start as the opposite of the answer
                    images[name] = each.image(~values)
            elif expected[name].scale is None and case in self.reference.error_cases():
                expected[name] = replace(expected[name], scale=math.sqrt(float((values * values).sum()) / values.size))
        return _Prepared(images | self._blanks, expected)

    def judge(self) -> Outputs:
        """The outputs of the run that just ended, if they and all the guards are as they should be. Raises Fault."""
        xp, got = self._xp, {name: self._comparable(name, each.take()) for name, each in self._outputs.items()}
        # All the flags lie in one array, since each look at a GPU's memory takes as long as a small kernel's run.
        flags = xp.empty(self._ends[-1], "bool")
        parts = (flags[start:end] for start, end in pairwise(self._ends))
        changed = {name: next(parts) for name in self._guarded}
        wrong = {name: next(parts).reshape(values.shape) for name, values in got.items()}
        for name, each in self._guarded.items():
            each.compare(changed[name])
        for name, values in got.items():
            expected = self._expected[name]
            if self._outputs[name].operand.dtype in INTEGERS:
                xp.not_equal(values, expected.values, out=wrong[name])
            else:
                xp.invert(xp.abs(values - expected.values) <= expected.bound, out=wrong[name])  # a NaN is never within
        if not anywhere(flags):
            return got
        for name, each in self._guarded.items():
            if anywhere(changed[name]):
                each.blame()
        name = next(name for name in got if anywhere(wrong[name]))
        raise Fault("wrong", _describe(xp, self._outputs[name].operand, self._expected[name], got[name], wrong[name]))

    def errors(self, got: Outputs) -> Errors | None:
        """The largest errors of the given outputs, or None if no number can say how wrong one of them is."""
        errors = [self._errors(name, values) for name, values in got.items()]
        return worst_of(filter(None, errors)) if all(errors) else None

    def _errors(self, name: str, got: Array) -> Errors | None:
        expected = self._expected[name]
        got = self._comparable(name, got.reshape(expected.values.shape))
        if self._outputs[name].operand.dtype in INTEGERS:
            return None if anywhere(got != expected.values) else Errors(0.0, 0.0)
        error = self._xp.abs(got - expected.values)
        ratios = error / self._xp.maximum(expected.bound, sys.float_info.min)
        if not math.isfinite(ratios.sum()):
            return None
        return Errors(float(ratios.max()), float(error.max()) / (expected.scale or 1.0))

    def _comparable(self, name: str, got: Array) -> Array:
        expected = self._expected[name]
        return got if expected.undefined is None else self._xp.where(expected.undefined, expected.values, got)


def identical(first: Outputs, second: Outputs) -> bool:
    """Whether two runs gave the same values in every output."""
    return not any(anywhere(values != second[name]) for name, values in first.items())


def worst_of(errors: Iterable[Errors]) -> Errors | None:
    known = list(errors)
    return Errors(max(each.ratio for each in known), max(each.relative for each in known)) if known else None


def _describe(xp: ArrayModule, operand: Operand, expected: Expected, got: Array, wrong: Array) -> str:
    first = first_true(wrong)
    count = f"{count_true(wrong):,} of {wrong.size:,} elements wrong, the first at {_place(operand, first)}"
    if operand.dtype in INTEGERS:
        found, right = int(got.ravel()[first]), int(expected.values.ravel()[first])
        return f"{_place(operand, first)} is {found}, expected {right}; {count}"
    missing = xp.isnan(got)
    worst = int(xp.where(missing, math.inf, xp.abs(got - expected.values) - expected.bound).argmax())
    value, reference, bound = (float(array.ravel()[worst]) for array in (got, expected.values, expected.bound))
    if math.isnan(value):
        cause = "never written, or computed from memory out of bounds or uninitialised, or an overflow"
        return f"{_place(operand, worst)} is NaN, expected {reference:.9g} ({cause}); {count}"
    error = abs(value - reference)
    allowed = f"{error / bound:.3g} times the bound of {bound:.3g}" if bound else "where it must be exact"
    return f"{_place(operand, worst)} is {value:.9g}, expected {reference:.9g}: off by {error:.3g}, {allowed}; {count}"


def _place(operand: Operand, flat: int) -> str:
    index = [int(each) for each in np.unravel_index(flat, operand.shape)]
    return f"{operand.name}{index[1:] if len(index) == 3 and operand.shape[0] == 1 else index}"
