"""Chooses the other sizes at which a finalist must be right, among those that it claims."""

import bisect
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tilewright.kernels.device import Device
from tilewright.kernels.errors import InvalidInput
from tilewright.kernels.plan import Plan, round_up
from tilewright.kernels.problem import Problem
from tilewright.kernels.reference import Case, reference_of
from tilewright.runners.candidate import Candidate
from tilewright.runners.faults import Fault

_GUESSES = 5
_FEW_PROBES = 5
_DOUBLED_BYTES = 2**27
_LONGEST_GUESS = 512
_PAST = (37, 40, 2)  # the tuned size: the first that is claimed
# Beyond these a probe gets two kinds of input rather than all.
_SMALL_FLOPS = 2**25
_SMALL_BYTES = 2**21


@dataclass(frozen=True)
class Probe:
    problem: Problem
    plan: Plan
    cases: Sequence[Case]


def plan_for(candidate: Candidate, problem: Problem, device: Device) -> Plan:
    try:
        return candidate.family.launches(problem, candidate.config, device)
    except InvalidInput as error:
        raise Fault("launch_error", str(error), "launch", problem.key) from None


class Prober:
    def __init__(self, candidate: Candidate, problem: Problem, device: Device) -> None:
        self._candidate, self._problem, self._device = candidate, problem, device
        self._defines = candidate.family.defines(problem, candidate.config, device)
        self._numbers = [value for value in candidate.config.values() if type(value) is int and value > 1]

    def probes(self) -> list[Probe]:
        """Smallest first, since most faults show at once."""
        named = self._candidate.family.tiles(self._problem, self._candidate.config, self._device)
        tiles = {size: named.get(size) or self._guess_tiles(size) for size in self._problem.sizes}
        wanted = reference_of(self._problem).probe_sizes(tiles)
        problems = dict.fromkeys(self._nearest_claimed(sizes, tiles) for sizes in wanted)
        if len(problems) < _FEW_PROBES and self._problem.span_bytes <= _DOUBLED_BYTES:  # its steps may be that long
            doubled = (self._claimed({size: 2 * getattr(self._problem, size)}) for size in self._problem.sizes)
            problems |= dict.fromkeys(filter(None, doubled))
        problems |= dict.fromkeys(self._past_the_tuned(list(problems)))
        problems.pop(self._problem, None)
        return [self._probe(problem) for problem in sorted(problems, key=lambda problem: problem.flops)]

    def _past_the_tuned(self, problems: Sequence[Problem]) -> Iterator[Problem]:
        """A fault may begin only at a panel longer than any probe. So each size in turn gets a ragged one that long."""
        sizes = self._problem.sizes
        base = min(problems, key=lambda each: (1 in (getattr(each, size) for size in sizes), each.flops))
        own = {name: getattr(base, name) for name in sizes}
        for size in sizes:
            tuned, probed = getattr(self._problem, size), [getattr(each, size) for each in problems]
            longer = next(filter(None, (self._claimed(own | {size: tuned + more}) for more in _PAST)), None)
            large_only = min(probed) > _LONGEST_GUESS
            if longer and max(probed) <= tuned and (large_only or longer.span_bytes <= _DOUBLED_BYTES):
                yield longer

    def _probe(self, problem: Problem) -> Probe:
        small = problem.flops <= _SMALL_FLOPS and problem.span_bytes <= _SMALL_BYTES
        plan = plan_for(self._candidate, problem, self._device)
        cases = reference_of(problem).cases()
        return Probe(problem, plan, cases if small else cases[:2])

    def _claimed(self, sizes: Mapping[str, int]) -> Problem | None:
        """The problem at those sizes, if this very binary is offered for it."""
        family, config, device = self._candidate.family, self._candidate.config, self._device
        try:
            problem = self._problem.resized(sizes)
            offered = family.unfit(problem, device) is None and family.legal(problem, config, device)
        except ValueError:  # no such problem, or a `where` that has no value there
            return None
        return problem if offered and family.defines(problem, config, device) == self._defines else None

    def _nearest_claimed(self, wanted: Mapping[str, int], tiles: Mapping[str, Sequence[int]]) -> Problem:
        """A kernel that takes only multiples of 64, or only one head size, still gets every probe, bent to fit."""
        if exact := self._claimed(wanted):
            return exact
        sizes: dict[str, int] = {}
        nearest = self._problem
        for name, size in wanted.items():
            for attempt in self._roundings(size, getattr(self._problem, name), tiles.get(name, ())):
                if claimed := self._claimed(sizes | {name: attempt}):
                    sizes[name], nearest = attempt, claimed
                    break
        if len(sizes) < len(wanted) or nearest == self._problem:  # sizes may be tied to each other, as in m == n
            stuck = [name for name in wanted if getattr(nearest, name) == getattr(self._problem, name)]
            for attempt in self._roundings(wanted[stuck[0]], wanted[stuck[0]], tiles.get(stuck[0], ())):
                for together in (stuck, stuck[:2]):
                    if claimed := self._claimed(sizes | dict.fromkeys(together, attempt)):
                        return claimed
        return nearest

    def _roundings(self, size: int, tuned: int, tiles: Sequence[int]) -> Iterator[int]:
        divisors = (step for step in range(2, _LONGEST_GUESS) if tuned % step == 0)
        steps = {*(2**power for power in range(14)), *tiles, *self._numbers, *divisors}
        roundings = sorted({round_up(size, step) for step in steps if step <= max(2 * tuned, 512)})
        yield from (rounded for rounded in roundings if rounded <= _LONGEST_GUESS)
        yield size
        # A kernel for large sizes only must meet ragged ones too. They start small, or checking takes minutes.
        yield from (2**power + size for power in range(9, tuned.bit_length()))
        yield tuned + size
        yield from roundings

    def _guess_tiles(self, size: str) -> list[int]:
        launch = plan_for(self._candidate, self._problem, self._device).launches[0]
        group, groups = math.prod(launch.group), math.prod(launch.groups)
        step = self._grid_step(size)
        if len(self._problem.sizes) > 1:
            guesses = dict.fromkeys([*step, *sorted(self._numbers, reverse=True), *launch.group])
            return [tile for tile in guesses if 1 < tile <= _LONGEST_GUESS][:_GUESSES]
        # Along a single size, the edges are where a group, and the whole grid, have had their fill.
        factors = list(self._numbers)
        for used in (group, groups):
            if used in factors:
                factors.remove(used)
        shares = {1, *factors[:_GUESSES], math.prod(factors)}
        return [*step, *(width * share for width in (group, group * groups) for share in shares if width)]

    def _grid_step(self, size: str) -> list[int]:
        """The length of `size` that one group covers, if the number of groups depends on it."""

        def groups(length: int) -> int:
            plan = self._candidate.family.launches(self._problem.resized({size: length}), config, self._device)
            return math.prod(plan.launches[0].groups)

        config, lengths = self._candidate.config, range(1, 2**16)
        try:
            last = bisect.bisect_right(lengths, max(groups(1), 1), key=groups)
        except (ValueError, ArithmeticError):  # a family need not have a plan for sizes that it does not claim
            return []
        return [last] if last < len(lengths) else []
