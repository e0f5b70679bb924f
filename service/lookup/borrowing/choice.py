"""Chooses the config that an untuned problem borrows, and says how much slower than a tuned one it may be.

A `Region` is a group of tuned problems in one state of their results. It reads no database.
"""

import threading
from collections.abc import Collection, Hashable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from cachetools import LRUCache, cached

from tilewright.kernels.catalog import OPERATIONS, AnyProblem
from tilewright.kernels.device import Device
from tilewright.kernels.family import Family, Params
from tilewright.kernels.legality import meets_rules, objection
from tilewright.protocol.lookups import Question
from tilewright.service.lookup.borrowing import length_classes
from tilewright.service.lookup.borrowing.config_ranking import Choice, ConfigRanking
from tilewright.service.lookup.borrowing.forecast import Forecast
from tilewright.service.lookup.borrowing.neighbour_timings import Neighbour, Timing
from tilewright.service.lookup.borrowing.offer import Fit, Offer
from tilewright.service.lookup.distance import ProblemPoint

_MOST_CLASSES = 4096  # whose choice a region keeps


class Region:
    def __init__(self, neighbours: Sequence[Neighbour], failed: Collection[str], question: Question, device: Device):
        """`failed` names the candidates that are not to be offered."""
        self._ranking, self._device = ConfigRanking(neighbours, failed, not question.deterministic, device), device
        timed = [place for place, each in enumerate(neighbours) if each.searched and question.objective == "time"]
        self._forecast = Forecast(list(filter(None, map(self._ranking.leave_out, timed))))
        self._lock = threading.Lock()
        self._well_formed: set[Hashable] = set()  # configs that have met no objection, each with the problem's options
        self._choices: LRUCache[Hashable, Choice | None] = LRUCache(_MOST_CLASSES)
        # A class with a tuned problem inside it has no one choice.
        tuned = [each.point.problem for each in neighbours]
        self._divided = {length_classes.key(each) for each in tuned if length_classes.rounded(each)}

    def offers(self, targets: Sequence[ProblemPoint]) -> list[Offer | None]:
        """Return for each target the config with the least predicted time among those that are legal on it, if any."""
        of_classes = zip(self._choices_of_classes(targets), targets, strict=True)
        choices = [each if each and self._allows(each.timing, target.problem) else None for each, target in of_classes]
        others = [place for place, choice in enumerate(choices) if not choice]
        for place, ranked in zip(others, self._ranking.ranked([targets[each] for each in others]), strict=True):
            choices[place] = next((each for each in ranked if self._allows(each.timing, targets[place].problem)), None)
        return [choice and self._offer(choice, target) for choice, target in zip(choices, targets, strict=True)]

    def _offer(self, choice: Choice, target: ProblemPoint) -> Offer:
        return Offer(choice.timing, Fit(target.distance(choice.timing.point), *self._forecast.at(choice)))

    def _choices_of_classes(self, targets: Sequence[ProblemPoint]) -> list[Choice | None]:
        """Return the first choice for the longest problem of each target's class. It may be illegal on the target.

        Tiles that fill the waves there cover the shorter lengths in as many. But a user's rules may hold for any sizes.
        """
        if self._ranking.has_uploads or any(each.problem.op not in OPERATIONS for each in targets):
            return [None] * len(targets)
        keys = [length_classes.key(each.problem) for each in targets]
        classes = {key: target for key, target in zip(keys, targets, strict=True) if key not in self._divided}
        with self._lock:
            found = {key: self._choices[key] for key in classes if key in self._choices}
            longest = {key: length_classes.longest(target) for key, target in classes.items() if key not in found}
            new = {key: point for key, point in longest.items() if point}
            for key, ranked in zip(new, self._ranking.ranked(list(new.values())), strict=True):
                found[key] = self._choices[key] = next(ranked, None)
        return list(map(found.get, keys))

    def _allows(self, timing: Timing, problem: AnyProblem) -> bool:
        family, config, device = timing.variant.family, timing.variant.config, self._device
        if timing.uploaded:
            return not objection(family, problem, config, device)
        if (key := (timing, _options(problem))) in self._well_formed:
            return not family.unfit(problem, device) and meets_rules(family, problem, config, device)
        with suppress(ArithmeticError, LookupError, ValueError):
            if not objection(family, problem, config, device, _params(family, problem, device)):
                if len(self._well_formed) < _MOST_CLASSES:
                    self._well_formed.add(key)
                return True
        return False


def offers(wanted: Iterable[tuple[Region, ProblemPoint]]) -> list[Offer | None]:
    """Return each region's offer to its target. The targets of one region are ranked together, which is far quicker."""
    by_region: dict[Region, dict[int, ProblemPoint]] = {}
    for place, (region, target) in enumerate(wanted):
        by_region.setdefault(region, {})[place] = target
    found: dict[int, Offer | None] = {}
    for region, targets in by_region.items():
        found.update(zip(targets, region.offers(list(targets.values())), strict=True))
    return [found[place] for place in range(len(found))]


def _options(problem: AnyProblem) -> Hashable:
    return tuple((problem.own_fields() | dict.fromkeys(problem.sizes)).items())


@cached(LRUCache(1024), lambda family, problem, device: (family, _options(problem), device), threading.Lock())
def _params(family: Family[Any], problem: AnyProblem, device: Device) -> Params:
    """Which parameters a built-in family has may depend on a problem's options, but not on its sizes."""
    return family.params(problem, device)
