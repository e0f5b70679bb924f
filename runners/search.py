"""Search by ask and tell. It knows nothing of devices or storage, and never proposes a config twice."""

import itertools
import math
import random
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tilewright.kernels.device import Device
from tilewright.kernels.family import Config, Family
from tilewright.kernels.problem import Problem
from tilewright.kernels.space import LISTABLE, Space
from tilewright.runners.candidate import Candidate

_RANKED_OF_HUGE = 2000
_WORTH_A_LOOK = 3.0  # a family estimated this much slower than the best one still gets an early trial
_LEADERS = 3


class Field:
    """One family's configs for a problem."""

    def __init__(self, family: Family[Any], problem: Problem, device: Device, seed: int) -> None:
        self.family, self._problem, self._device = family, problem, device
        self.space = Space(family.params(problem, device), lambda config: family.legal(problem, config, device))
        self._unlisted = self.space.configs(seed)
        self.huge = self.space.points > LISTABLE
        self._listed = list(itertools.islice(self._unlisted, _RANKED_OF_HUGE if self.huge else None))
        self.size = len(self._listed)
        self.first = family.safe(problem, device) or (self._listed[0] if self._listed else None)
        random.Random(seed).shuffle(self._listed)  # the order among equal estimates, and so of a user's kernel
        self._ranked = sorted(self._listed, key=self.cost_us)
        self.least_cost_us = self.cost_us(self._ranked[0]) if self._ranked else math.inf

    def cost_us(self, config: Config) -> float:
        return self.family.cost_us(self._problem, config, self._device)

    def in_order(self, by_cost: bool) -> Iterator[Candidate]:
        configs = itertools.chain(self._ranked if by_cost else self._listed, self._unlisted)
        return (Candidate(self.family, config) for config in configs)


class Search(ABC):
    """Every strategy starts with the safe config of the most promising family."""

    def __init__(self, fields: Sequence[Field], seed: int) -> None:
        self._fields = sorted((field for field in fields if field.size), key=lambda field: field.least_cost_us)
        self._random = random.Random(seed)
        self._asked: set[Candidate] = set()
        self._times_us: dict[Candidate, float] = {}
        first = [Candidate(field.family, field.first) for field in self._fields[:1] if field.first is not None]
        self._proposals = itertools.chain(first, self._propose())

    @property
    def size(self) -> float:
        """How many configs there are."""
        return sum(math.inf if field.huge else field.size for field in self._fields)

    def ask(self) -> Candidate | None:
        """The next config, or None when all have been asked for. Several may be out at once."""
        candidate = next(self._fresh(self._proposals), None)
        if candidate:
            self._asked.add(candidate)
        return candidate

    def tell(self, candidate: Candidate, time_us: float | None) -> None:
        """None is a failure. A config that was never asked for, as from an earlier attempt, is welcome."""
        self._asked.add(candidate)
        if time_us is not None:
            self._times_us[candidate] = time_us

    def _fresh(self, candidates: Iterator[Candidate]) -> Iterator[Candidate]:
        return (candidate for candidate in candidates if candidate not in self._asked)

    @abstractmethod
    def _propose(self) -> Iterator[Candidate]: ...


class Exhaustive(Search):
    """Family by family, by estimated cost."""

    def _propose(self) -> Iterator[Candidate]:
        for field in self._fields:
            yield from field.in_order(by_cost=True)


class Random(Search):
    def _propose(self) -> Iterator[Candidate]:
        streams = [field.in_order(by_cost=False) for field in self._fields]
        while streams:
            stream = self._random.choice(streams)
            if candidate := next(self._fresh(stream), None):
                yield candidate
            else:
                streams.remove(stream)


class Guided(Search):
    """Alternates between the best estimate not yet tried and a step from one of the fastest configs so far."""

    def _propose(self) -> Iterator[Candidate]:
        streams = {field: field.in_order(by_cost=True) for field in self._fields}
        heads = {field: next(stream) for field, stream in streams.items()}
        for field in self._fields:
            if field.least_cost_us <= _WORTH_A_LOOK * self._fields[0].least_cost_us:
                yield heads[field]
        while heads:
            field = min(heads, key=lambda field: self._corrected_us(field, heads[field]))
            if heads[field] not in self._asked:
                yield heads[field]
                yield from itertools.islice(self._fresh(self._steps()), 1)
            if following := next(self._fresh(streams[field]), None):
                heads[field] = following
            else:
                del heads[field]

    def _corrected_us(self, field: Field, candidate: Candidate) -> float:
        """An estimate, scaled by how the family's best time compares with its best estimate."""
        times_us = [time_us for tried, time_us in self._times_us.items() if tried.family is field.family]
        factor = min(times_us) / field.least_cost_us if times_us and field.least_cost_us else 1.0
        return field.cost_us(candidate.config) * factor

    def _steps(self) -> Iterator[Candidate]:
        for leader in sorted(self._times_us, key=self._times_us.__getitem__)[:_LEADERS]:
            field = next(field for field in self._fields if field.family is leader.family)
            neighbours = list(field.space.neighbours(leader.config))
            self._random.shuffle(neighbours)
            yield from (Candidate(field.family, config) for config in sorted(neighbours, key=field.cost_us))


STRATEGIES: Mapping[str, type[Search]] = {"guided": Guided, "exhaustive": Exhaustive, "random": Random}
