"""Chooses the other sizes at which a finalist must be right, among those that it claims."""

import bisect
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tilewright.kernels.correctness.reference import Case, Reference, reference_of
from tilewright.kernels.correctness.value_ranges import WIDE
from tilewright.kernels.device import Device
from tilewright.kernels.errors import InvalidInput
from tilewright.kernels.plan import Build, Plan
from tilewright.kernels.problem import Problem
from tilewright.runners.candidate import Candidate
from tilewright.runners.faults import Fault
from tilewright.runners.worker.probe_lengths import Axis
from tilewright.runners.worker.probe_limits import LONGEST_GUESS, Claims
from tilewright.runners.worker.probe_shapes import Shape, ShapePlanner

_GUESSES = 5
_LITERAL = re.compile(r"//[^\n]*|/\*.*?\*/|(?<![\w.])([1-9]\d{0,6})[uUlL]*(?![\w.])", re.DOTALL)
_MODULUS = re.compile(r"%\s*([1-9]\d{0,3})(?![\d.])")
_PAST = (37, 40, 2)  # the tuned size: the first that is claimed
_NARROW = (3, 5, 9, 17)
_PAST_BYTES = 2**27
# Costs count elements, and floating-point operations at this rate.
_FLOPS_AN_ELEMENT = 32
_BUDGETS = {"cpu": 2**16, "gpu": 2**21}
_LARGE, _MOST_LARGE = 8, 32  # a probe of so many budgets is large, and there are at most so many of those
_MOST_ARITHMETIC = 256  # budgets
_SHORT, _LONG = 128, 1024
_TINY = 48
_INTERPRETED_GROUPS = 8


@dataclass(frozen=True)
class Probe:
    """Another size to check a config at, with its launches there."""

    problem: Problem
    plan: Plan
    large: bool = False
    changes: bool = False  # whether each input is also changed in place here
    build: Build | None = None  # with its binary, where the compiler specialises on sizes
    binary: bytes | None = None
    long_only: bool = False  # whether some size is short in none of the config's probes

    def cases(self, reference: Reference[Any]) -> list[Case]:
        """Return the cases to run here."""
        further = () if self.large else reference.long_probe_cases()
        further = reference.cases_without_short_probes() if self.long_only else further
        return list(dict.fromkeys([*self._usual_cases(reference), *further]))

    def _usual_cases(self, reference: Reference[Any]) -> list[Case]:
        """Return mostly one or two, since a fault of sizes shows on any inputs.

        A tiny problem takes a kernel's remainder path alone, with few values, so it gets more draws of the widest.
        """
        first, *others = reference.cases()
        sizes = [getattr(self.problem, name) for name in self.problem.sizes]
        sharpest = reference.sharpest_case()
        if self.large:
            return [sharpest]
        turn = hash(tuple(sizes))
        if max(sizes) > _LONG and sharpest != first:  # a sum to one number can hide a term, and many outputs seldom do
            return [first, sharpest] if len(sizes) == 1 or turn % 4 == 0 else [first]
        if _cost(self.problem) <= _TINY:
            return [first, *others, *(Case(WIDE, 10 + draw) for draw in range(4) if reference.pointwise)]
        # Where an operation has exact cases, it only multiplies and adds, and values seldom choose a kernel's path.
        turn %= max(1, 2 * len(others) - 1 if sharpest == first else 6 * len(others))
        return [first, *others[turn : turn + 1]]


def long_only(problems: Sequence[Problem]) -> bool:
    """Return whether some size is long in all the problems."""
    return any(min(getattr(each, size) for each in problems) > _SHORT for size in problems[0].sizes)


def plan_for(candidate: Candidate, problem: Problem, device: Device) -> Plan:
    """Return the config's launches for a problem. Raises Fault if its file gives none there."""
    try:
        return candidate.family.launches(problem, candidate.config, device)
    except InvalidInput as error:
        raise Fault("launch_error", str(error), "launch", problem.key) from None


class Prober:
    """Derives the probes of one config from the problem's signature, the config's tiles and the job's seed."""

    def __init__(self, candidate: Candidate, problem: Problem, device: Device, seed: int = 0) -> None:
        self._candidate, self._problem, self._device, self._seed = candidate, problem, device, seed
        self._claims, self._budget = (
            Claims(candidate, problem, device),
            _BUDGETS["cpu" if reference_of(problem).on_host else device.kind],
        )

    def probes(self) -> list[Probe]:
        """Return the probes, smallest first, since most faults show at once."""
        problems = dict.fromkeys(self._problems())
        problems.pop(self._problem, None)
        # Sizes that are tied to each other grow together, so that one long length can take minutes.
        most_flops = max(4 * self._problem.flops, _MOST_ARITHMETIC * _FLOPS_AN_ELEMENT * self._budget)
        costs = {problem: _cost(problem) for problem in problems if problem.flops <= most_flops}
        large = [problem for problem, cost in costs.items() if cost > _LARGE * self._budget]
        for problem in large[_MOST_LARGE:]:  # as for a kernel that claims large sizes only
            del costs[problem]
        costs |= {problem: _cost(problem) for problem in self._past_the_tuned([self._problem, *costs])}
        probes = [
            Probe(problem, plan_for(self._candidate, problem, self._device), costs[problem] > _LARGE * self._budget)
            for problem in sorted(costs, key=costs.__getitem__)
        ]
        if self._device.backend == "interpreter":
            probes = [each for each in probes if _interpretable(each)]
        if long_only([self._problem, *costs]):
            probes = [replace(each, long_only=True) for each in probes]
        if probes and _cost(self._problem) > costs[(middle := probes[len(probes) // 2]).problem]:
            probes[len(probes) // 2] = replace(middle, changes=True)
        return probes

    def _problems(self) -> Iterator[Problem]:
        reference, claims = reference_of(self._problem), self._claims
        limits = reference.probe_limits()
        named = self._candidate.family.tiles(self._problem, self._candidate.config, self._device)
        tiles = {size: named.get(size) or self._guess_tiles(size) for size in limits if isinstance(limits[size], int)}
        steps = claims.groups(list(tiles))
        groups = {names[0]: names for names in steps}
        groups |= {name: (name,) for name in limits if name not in tiles}
        axes = [self._axis(names, limits[name], steps.get(names, 1)) for name, names in groups.items()]
        if axes:
            planner = ShapePlanner(axes, self._cost_model(axes, groups), self._budget, self._seed)
            for shape in planner.shapes(tiles) if named else planner.shapes(tiles, self._literals(), self._moduli()):
                yield claims.nearest({groups[name]: shape[name] for name in groups}, tiles)
        for sizes in reference.probe_sizes(tiles):
            yield claims.nearest({(name,): size for name, size in sizes.items()}, tiles)

    def _axis(self, names: Sequence[str], limit: int | Sequence[int], step: int) -> Axis:
        tuned = [getattr(self._problem, name) for name in names]
        if isinstance(limit, int):
            return Axis(names[0], math.gcd(*tuned), max(1, limit * math.gcd(*tuned) // max(tuned)), step)
        claimed = [choice for choice in limit if self._claims.problem({names[0]: choice})]
        return Axis(names[0], tuned[0], max(limit), choices=tuple(claimed or limit))

    def _cost_model(self, axes: Sequence[Axis], groups: Mapping[str, Sequence[str]]) -> Callable[[Shape], float]:
        """Return a function that estimates a shape's cost. Making a problem of it is slow, and may fail.

        Each operand's size and the arithmetic are taken for products of powers of the lengths.
        """
        own = _terms(self._problem)
        powers: list[list[tuple[str, int]]] = [[] for _ in own]
        for axis in axes:
            scaled = own
            for factor in (2, 0.5):
                try:
                    sizes = self._claims.scaled(groups[axis.name], int(axis.tuned * factor))
                    scaled = _terms(self._problem.resized(sizes))
                    break
                except ValueError:
                    continue
            for index, (before, after) in enumerate(zip(own, scaled, strict=False)):
                power = int(math.log(after / before, factor) + 0.3) if before and after else 0
                if power := max(power, index == 0):
                    powers[index].append((axis.name, power))
        tuned = {axis.name: axis.tuned for axis in axes}
        terms = [
            (size / math.prod(tuned[name] ** power for name, power in each), each)
            for size, each in zip(own, powers, strict=True)
        ]

        def cost(shape: Shape) -> float:
            total = 0.0
            for factor, each in terms:
                for name, power in each:
                    factor *= shape[name] ** power
                total += factor
            return total

        return cost

    def _past_the_tuned(self, problems: Sequence[Problem]) -> Iterator[Problem]:
        """Yield, for each size that no probe exceeds, a ragged length past the tuned one."""
        sizes = self._problem.sizes
        base = min(problems, key=lambda each: (1 in (getattr(each, size) for size in sizes), _cost(each)))
        own = {name: getattr(base, name) for name in sizes}
        for size in sizes:
            tuned, probed = getattr(self._problem, size), [getattr(each, size) for each in problems]
            longer = next(filter(None, (self._claims.problem(own | {size: tuned + more}) for more in _PAST)), None)
            large_only = min(probed) > LONGEST_GUESS
            if longer and max(probed) <= tuned and (large_only or longer.span_bytes <= _PAST_BYTES):
                yield self._narrowed(longer, size)

    def _narrowed(self, problem: Problem, keep: str) -> Problem:
        """Return the problem with its other sizes as short as the kernel's claim allows, but none at 1."""
        sizes = {name: getattr(problem, name) for name in problem.sizes}
        for name in (name for name in sizes if name != keep):
            shorter = (self._claims.problem(sizes | {name: length}) for length in _NARROW if length < sizes[name])
            problem = next(filter(None, shorter), problem)
            sizes[name] = getattr(problem, name)
        return problem

    def _literals(self) -> list[int]:
        """Return the largest whole numbers in a source, which may be tiles or thresholds that are no parameters."""
        source = self._candidate.family.source
        texts = (source.text, *(text for _, text in source.headers))
        numbers = {int(found) for text in texts for found in _LITERAL.findall(text) if found}
        return sorted(number for number in numbers if number > 8)[-2 * _GUESSES :]

    def _moduli(self) -> list[int]:
        """Return the numbers by which a source takes remainders. The alignments cover the powers of two."""
        numbers = {int(found) for found in _MODULUS.findall(self._candidate.family.source.text)}
        return sorted(number for number in numbers if number & (number - 1))[:_GUESSES]

    def _guess_tiles(self, size: str) -> list[int]:
        launch = plan_for(self._candidate, self._problem, self._device).launches[0]
        group, groups = math.prod(launch.group), math.prod(launch.groups)
        step, numbers = self._grid_step(size), self._claims.numbers
        if len(self._problem.sizes) > 1:
            guesses = dict.fromkeys([*step, *sorted(numbers, reverse=True), *launch.group])
            return [tile for tile in guesses if 1 < tile <= LONGEST_GUESS or tile in step][:_GUESSES]
        # Along a single size, the edges are where a group, and the whole grid, have had their fill.
        factors = list(numbers)
        for used in (group, groups):
            if used in factors:
                factors.remove(used)
        shares = {1, *factors[:_GUESSES], math.prod(factors)}
        return [*step, *(width * share for width in (group, group * groups) for share in shares if width)]

    def _grid_step(self, size: str) -> list[int]:
        """Return the length of `size` that one group covers, if the number of groups depends on it."""

        def groups(length: int) -> int:
            plan = self._candidate.family.launches(self._problem.resized({size: length}), config, self._device)
            return math.prod(plan.launches[0].groups)

        config, lengths = self._candidate.config, range(1, 2**16)
        try:
            least = max(groups(1), 1)
            last = bisect.bisect_right(lengths, least, key=groups)
        except (ValueError, ArithmeticError):  # a family need not have a plan for sizes that it does not claim
            return []
        return [last] if 1 < last < len(lengths) else []


def _interpretable(probe: Probe) -> bool:
    """Triton's interpreter takes milliseconds for each group and each turn of a loop."""
    groups = sum(math.prod(launch.groups) for launch in probe.plan.launches)
    return groups <= _INTERPRETED_GROUPS and _cost(probe.problem) <= _BUDGETS["cpu"] // 4


def _terms(problem: Problem) -> list[float]:
    return [problem.flops / _FLOPS_AN_ELEMENT, *(math.prod(operand.shape) for operand in problem.operands())]


def _cost(problem: Problem) -> float:
    return sum(_terms(problem))
