"""The expected outputs for one draw of inputs, and the verdict on elements that lie outside their first bound.

The first bound needs one run of the reference. Perturbed runs, which can only widen it, are made when a kernel's output
needs them, and then serve every later config. The verdict is the same as if all had been made at once.
"""

import math
import os
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from tilewright.kernels.correctness.reference import Expected
from tilewright.kernels.dtypes import FORMATS, FP8, INTEGERS, Array, ArrayModule
from tilewright.kernels.problem import Operand
from tilewright.kernels.user.operation.problem import UserProblem
from tilewright.runners.backends.transfers import overwrite, to_device
from tilewright.runners.user_operation.index_outputs import IndexOutput
from tilewright.runners.user_operation.perturbation import Perturbation, input_perturbation, tilted
from tilewright.runners.user_operation.reference_runs import Evaluator, ReferenceRuns
from tilewright.runners.user_operation.tolerance import (
    LEAST_TERMS,
    ROUNDS,
    SLOPE_STEP,
    Precision,
    Tolerance,
    largest_sampled,
)

_PLAIN_ROUNDS, _USUAL_ROUNDS = 12, 8  # the most, and what a large draw needs as a rule
_THREADED_ELEMENTS = range(2**19, 2**27)  # of one run at the least, and of all at once at the most
_ROUNDS_IN_F32 = 4
_NEAR_OVERFLOW = 2.0**-10  # so near a type's largest number, a right result may round to infinity, but not in FP8
_TIE_STEPS = 4  # the most by which two perturbed values move against each other
_ROUNDING = 2.0**-23.5  # a few roundings to f32
_TINY = 2.0**-500
# After two rounds, this many elements that are this far off cannot all be bad luck, so no more rounds are run.
_HOPELESS_COUNT, _HOPELESS_SHARE, _HOPELESS_FACTOR = 8, 0.05, 100.0


class Draw:
    """The reference's outputs on one set of inputs, with the tolerance of each as far as it has been worked out."""

    def __init__(self, runs: ReferenceRuns, random: bool) -> None:
        """`random` says that the inputs are ordinary ones."""
        self._runs, self._random, problem = runs, random, runs.problem
        self._tolerances = {
            each.name: Tolerance(runs.exact[each.name].values, each.dtype, Precision.of(problem, each, random))
            for each in problem.outputs()
        }
        self._narrow = [each.name for each in problem.outputs() if each.dtype not in ("f64", *INTEGERS)]
        self._stage = self._rounds = 0
        self._terms_counted = self._ties_broken = False
        rounded = any(each.dtype not in INTEGERS for each in problem.outputs())
        rounds = rounded and runs.floats and not runs.reference.rounds_inputs
        self._plain_seeds = list(range(ROUNDS, ROUNDS + _PLAIN_ROUNDS)) if rounds else []
        self._threads = _threads(problem)
        self._shown = dict.fromkeys(self._tolerances, 0)  # the stage of each bound that the checks have
        self._ready: dict[str, Expected] = {}

    def resume(self, problem: UserProblem, reference: Evaluator, deadline_s: float) -> None:
        """Go on in another process with a draw that was pickled, which it can be only before its first review."""
        self._runs.resume(problem, reference, deadline_s)
        self._threads = _threads(problem)

    def argument(self, operand: Operand) -> Array:
        """Return the values of an input."""
        return self._runs.arguments[operand.name].reshape(operand.shape)

    def widen_early(self, threads: int, seconds: float) -> None:
        """Run the cheap stages that a correct kernel will most likely need, for about so long at the most.

        A run with errors like f32's in its inputs stands in for the kernel. It decides when a stage runs, no more.
        """
        self._threads, until_s = min(self._threads, threads), time.monotonic() + seconds
        if not (self._narrow and self._runs.floats):
            return
        rounded = self._runs.changed(input_perturbation(_ROUNDING, seed=0))
        unsettled = {name: self._tolerances[name].near_bound(rounded[name]) for name in self._narrow if name in rounded}
        stages = self._cheap_stages()
        while any(each.size for each in unsettled.values()) and time.monotonic() < until_s and next(stages, False):
            self._stage += 1
            unsettled = {name: self._tolerances[name].near_bound(rounded[name], at) for name, at in unsettled.items()}

    def prepare(self) -> dict[str, Expected]:
        """Return each output's values and its bound so far, on the host, and keep them for `expected`."""
        self._ready = self._ready or {each.name: self._on_host(each) for each in self._runs.problem.outputs()}
        return self._ready

    def expected(self, xp: ArrayModule) -> dict[str, Expected]:
        """Return each output's values and its bound so far, on the device."""
        expected, self._ready = self.prepare(), {}
        for name, each in expected.items():
            bound = to_device(xp, each.bound)
            undefined = None if each.undefined is None else to_device(xp, each.undefined)
            review = partial(self._review, name, bound)
            expected[name] = Expected(to_device(xp, each.values), bound, undefined=undefined, review=review)
        return expected

    def _on_host(self, operand: Operand) -> Expected:
        """On ordinary inputs an infinity is meant, as in a mask, and must be matched. On others it is an overflow."""
        values, undefined = self._runs.exact[operand.name].values, self._runs.exact[operand.name].undefined
        if operand.dtype not in INTEGERS:
            largest = FORMATS[operand.dtype].largest * (1 if operand.dtype in FP8 else 1 - _NEAR_OVERFLOW)
            if not -largest <= values.min() <= values.max() <= largest:
                undefined = ~((np.abs(values) <= largest) | (np.isinf(values) & self._random))
        values = values if undefined is None else np.where(undefined, 0, values)
        return Expected(values, self._bound(operand.name), undefined=undefined)

    def _bound(self, name: str) -> Array:
        self._shown[name] = self._stage
        with self._mapper() as each:
            return self._tolerances[name].bound(each)

    def _review(self, name: str, bound: Array, indices: Array, values: Array) -> Array:
        """Return which of the values, found at these flat indices, are wrong, and bring `bound` up to date."""
        if self._runs.exact[name].whole and values.dtype.kind == "f" and (np.abs(values % 1 - 0.5) < 0.49).mean() > 0.5:
            self._runs.reference.blame(f"returned an integer type for {name}, where the kernel writes fractions")
        wrong = np.ones(indices.size, "bool")
        while True:
            wrong[wrong] = self._tolerances[name].refuses(indices[wrong], values[wrong])
            if as_index := self._as_index(name):
                wrong = ~as_index.ties(indices, values)
                if (repeated := as_index.repeats(indices, values)).any():
                    return wrong | repeated
            if not wrong.any() or self._hopeless(name, indices[wrong], values[wrong]) or not next(self._stages, False):
                break
            self._stage += 1
        if self._shown[name] != self._stage:
            overwrite(bound, self._bound(name))
        return wrong

    def _as_index(self, name: str) -> IndexOutput | None:
        tolerance = self._tolerances[name]
        if not (tolerance.jumps and self._ties_broken and tolerance.exact.dtype.kind in "iu"):
            return None
        keys = (self._runs.arguments[each] for each in self._runs.floats)
        return IndexOutput.find(tolerance.exact, tolerance.alternatives, keys, _TIE_STEPS * self._step)

    def _hopeless(self, name: str, indices: Array, values: Array) -> bool:
        if np.isnan(values).any():
            return True
        tolerance = self._tolerances[name]
        least = max(_HOPELESS_COUNT, _HOPELESS_SHARE * tolerance.exact.size)
        if self._rounds < 2 or tolerance.jumps:
            return False
        return bool(tolerance.refuses(indices, values, _HOPELESS_FACTOR).sum() >= least)

    @cached_property
    def _stages(self) -> Iterator[bool]:
        """Learn more about the tolerances, one stage at a time, the cheapest first."""
        integers = [each.name for each in self._runs.problem.outputs() if each.dtype in INTEGERS]
        yield from self._cheap_stages()
        self._require_repeatable()
        for each in self._tolerances.values():
            each.start_series()
        if integers:  # an integer is wrong or has jumped, where a float's jumps show only beyond its final bound
            self._break_ties(self._step, integers)
            yield True
        for seed in range(_ROUNDS_IN_F32 if self._narrow and not self._runs.reference.rounds_inputs else 0):
            for name, errors in self._runs.errors_in_f32(seed).items():
                self._tolerances[name].add_own_errors(errors)
            yield True
        for seed in range(ROUNDS):
            smooth = self._add_slopes(seed)
            yield True
            self._add_jumps(self._runs.perturbed(-self._step, seed), smooth)  # so that every tie is broken both ways
            self._rounds += 1
            yield True
        self._break_ties(self._step, list(self._tolerances))
        yield True

    @property
    def _step(self) -> float:
        return max(each.step for each in self._tolerances.values())

    def _require_repeatable(self) -> None:
        """Blame a reference that draws random numbers, whose every run would count as a jump."""
        for name, values in ({} if self._runs.reference.rounds_inputs else self._runs.changed()).items():
            exact, bound = self._tolerances[name].exact, self._tolerances[name].bound()
            if ((values != exact) & (np.abs(values - exact) > bound)).any():
                what = f"gave other values for {name} when it was run again {self._runs.where}"
                self._runs.reference.blame(f"{what}; make random numbers an input")

    def _cheap_stages(self) -> Iterator[bool]:
        """Count the terms, then perturb only the inputs, which takes one plain run a round and settles most draws."""
        if not self._terms_counted:
            self._count_terms()
            self._terms_counted = True
            yield True
        while self._plain_seeds:
            self._run_plain_rounds(self._plain_seeds[: self._threads])
            del self._plain_seeds[: self._threads]
            yield True

    def _run_plain_rounds(self, seeds: Sequence[int]) -> None:
        @np.errstate(all="ignore")
        def run(seed: int) -> dict[str, Array]:
            return self._runs.changed(input_perturbation(SLOPE_STEP, seed))

        scale = max(largest_sampled(self._runs.arguments[name]) for name in self._runs.floats)
        with self._mapper() as each:
            beside = each(run, seeds[1:])
            runs = [run(seeds[0]), *beside]
            for name, tolerance in self._tolerances.items():
                if floats := [own[name] for own in runs if name in own and own[name].dtype.kind == "f"]:
                    tolerance.add_plain_runs(floats, scale, each)

    @contextmanager
    def _mapper(self) -> Iterator[Callable[..., Iterator[Any]]]:
        """Yield a `map` that uses the draw's threads."""
        if self._threads == 1:
            yield map
            return
        with ThreadPoolExecutor(self._threads) as pool:
            yield pool.map

    def _add_slopes(self, seed: int) -> dict[str, Array]:
        """Run one round that perturbs the arithmetic too, and return the smooth part of each change."""
        step, smooth = self._step, {}
        far = self._runs.perturbed(step, seed)
        near = dict.fromkeys(far) if self._runs.reference.rounds_inputs else self._runs.perturbed(SLOPE_STEP, seed)
        for name in near.keys() & far.keys():
            smooth[name] = 2 * step * self._tolerances[name].add_slope(near[name], far[name], step)
        self._add_jumps(far, smooth)
        return smooth

    def _add_jumps(self, run: Mapping[str, Array], smooth: Mapping[str, Array]) -> None:
        for name, values in run.items():
            self._tolerances[name].add_jumps(values, smooth.get(name, 0.0))

    def _break_ties(self, step: float, names: Collection[str]) -> None:
        """Find the first and the last of many equal values, which random noise would miss, equal zeros included.

        A zero has no rounding error, so an element that changes when all zeros are raised alike keeps its value.
        """

        def raised(values: Array) -> Array:
            return np.where(values == 0, _TINY, values)

        def outputs(*changes: Callable[[Array], Array]) -> dict[str, Array]:
            run = self._runs.changed(lambda values: reduce(lambda own, change: change(own), changes, values))
            return {name: run[name] for name in names if name in run}

        tilts: list[Callable[[Array], Array]] = [partial(tilted, size=size) for size in (step, -step)]
        self._ties_broken = True
        for tilt in tilts:
            self._add_jumps(outputs(tilt), {})
        for run in (self._runs.perturbed(size, seed=None) for size in (step, -step)):
            self._add_jumps({name: run[name] for name in names if name in run and run[name].dtype.kind != "f"}, {})
        if any((self._runs.arguments[name] == 0).any() for name in self._runs.floats):
            level = outputs(raised)
            for change in [*tilts, *(Perturbation(size, ROUNDS).of for size in (step, -step))]:
                for name, values in outputs(raised, change).items():
                    exact = self._tolerances[name].exact
                    self._tolerances[name].add_jumps(np.where(level.get(name) == exact, values, exact))

    def _count_terms(self) -> None:
        """Measure on how many input elements an output element depends, by how far a few NaNs spread."""
        operands, inputs = self._runs.problem.operands(), self._runs.problem.inputs()
        terms = dict.fromkeys(self._tolerances, 0.0)
        for name in (each.name for each in inputs if each.dtype not in INTEGERS):
            arguments = self._runs.copies()
            array = arguments[name]
            array.reshape(-1)[[0, array.size // 2, -1]] = np.nan
            for output, values in self._runs.attempt(arguments).items():
                if values.dtype.kind == "f":
                    spread = np.mean(np.isnan(values) & ~np.isnan(self._tolerances[output].exact))
                    terms[output] = max(terms[output], float(spread) * array.size)
        longest = max(side for each in operands for side in each.shape)
        largest = max(math.prod(each.shape) for each in operands)
        for name, tolerance in self._tolerances.items():
            counted = max(terms[name] or longest, largest / tolerance.exact.size)
            # A scatter or a ragged reduction may put nearly all its terms into one element.
            uneven = largest > tolerance.exact.size and any(each.dtype in INTEGERS for each in inputs)
            tolerance.terms = max(LEAST_TERMS, int(counted), longest * uneven)
        self._runs.scalar_share = max(each.scalar_share for each in self._tolerances.values())


def empty_outputs(expected: Mapping[str, Expected]) -> list[str]:
    """Return the names of the outputs that have no element with a value to compare with."""
    return [name for name, each in expected.items() if each.undefined is not None and each.undefined.all()]


def elements_of(problem: UserProblem) -> int:
    return sum(math.prod(each.shape) for each in problem.operands())


def _threads(problem: UserProblem) -> int:
    """Return how many plain rounds run at once. NumPy leaves other cores idle, and a large draw needs several rounds.

    Should a reference not bear threads, its results differ by so much that their slopes are dropped.
    """
    if (elements := elements_of(problem)) < _THREADED_ELEMENTS.start:
        return 1
    return max(1, min(_USUAL_ROUNDS, len(os.sched_getaffinity(0)) // 2, _THREADED_ELEMENTS.stop // elements))
