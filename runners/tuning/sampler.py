"""Proposes a job's configs: it builds a search space for each family, and starts the search from the hints."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tilewright.kernels.device import Device
from tilewright.kernels.family import Family
from tilewright.kernels.legality import objection
from tilewright.kernels.space import ConfigSpace
from tilewright.protocol.fleet import Hint
from tilewright.protocol.jobs import JobRequest
from tilewright.runners.candidate import Candidate
from tilewright.runners.search import STRATEGIES, Pick, SearchSpace


class Sampler:
    def __init__(
        self, request: JobRequest, families: Sequence[Family[Any]], device: Device, hints: Sequence[Hint], batch: int
    ) -> None:
        self._families = {family.name: family for family in families}
        spaces = (
            _given(family, request, device)
            if request.configs
            else SearchSpace.of(family, request.problem, device, request.seed)
            for family in families
        )
        self._spaces = {space.name: space for space in spaces if space.configs}
        hinted = ((self._spaces[hint.kernel], hint.config) for hint in hints if hint.kernel in self._spaces)
        starts = [Pick(space, space.nearest(config)) for space, config in hinted]
        self.first_hint = self._candidate(starts[0]) if starts else None
        self.estimates = any(space.least_cost_us for space in self._spaces.values())  # users' families have none
        strategy = STRATEGIES[_strategy(request, sum(space.size for space in self._spaces.values()))]
        self._search = strategy(list(self._spaces.values()), request.seed, starts, batch)
        self.size, self.learns = self._search.size, self._search.learns

    def ask(self) -> Candidate | None:
        pick = self._search.ask()
        return None if pick is None else self._candidate(pick)

    def spares(self) -> Iterator[Candidate]:
        yield from map(self._candidate, self._search.spares())

    def listed(self) -> Iterator[Candidate]:
        """Yield all the listed configs, lowest estimated time first, without marking them as asked for."""
        picks = (Pick(space, row) for space in self._spaces.values() for row in range(len(space.configs)))
        return map(self._candidate, sorted(picks, key=lambda pick: pick.cost_us))

    def tell(self, candidate: Candidate, time_us: float | None) -> None:
        if pick := self._pick(candidate):
            self._search.tell(pick, time_us)

    def cost_us(self, candidate: Candidate) -> float:
        """Return the cost model's estimate."""
        pick = self._pick(candidate)
        return pick.cost_us if pick else float("inf")

    def untried_of_best(self, count: int, tried: Iterable[Candidate]) -> int:
        """Return how many of the `count` best estimates are not among these. Equal estimates count alike."""
        best_us = heapq.nsmallest(count, (float(each) for space in self._spaces.values() for each in space.costs_us))
        return max(0, len(best_us) - len([each for each in tried if self.cost_us(each) <= best_us[-1]]))

    def _pick(self, candidate: Candidate) -> Pick | None:
        space = self._spaces.get(candidate.family.name)
        return Pick(space, row) if space and (row := space.find(candidate.config)) is not None else None

    def _candidate(self, pick: Pick) -> Candidate:
        return Candidate(self._families[pick.space.name], pick.config)


def _strategy(request: JobRequest, size: float) -> str:
    """Return the search's name. Where every config will be tried, a model of their times has nothing to choose."""
    whole = not request.budget.seconds and size <= (request.budget.trials or 0)
    return "exhaustive" if request.configs or (whole and request.search == "guided") else request.search


def _given(family: Family[Any], request: JobRequest, device: Device) -> SearchSpace:
    """Return those of the job's own configs that this family can run."""
    named = [choice.config for choice in request.configs if choice.kernel == family.name]
    configs = [config for config in named if not objection(family, request.problem, config, device)]
    params = {name: [config[name] for config in configs] for name in (configs[0] if configs else ())}
    return SearchSpace(family.name, ConfigSpace(params, configs.__contains__), listed=configs)
