"""One family's configs for a problem, as numbered rows."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from tilewright.kernels.device import Device
from tilewright.kernels.family import Config, Family
from tilewright.kernels.problem import Problem
from tilewright.kernels.space import LISTABLE, ConfigSpace
from tilewright.runners.search.encoding import Encoding

Rows = NDArray[np.intp]

_MOST_LISTED = 10_000
_MOST_SAMPLED = 2000
_MUTATIONS = 150
_NON_POWER_PENALTY = 1.5  # the log of how much less often a value that is no power of two is drawn


class SearchSpace:
    """Holds all of a family's legal configs or, if there are too many, a sample that grows where the search looks."""

    def __init__(
        self,
        name: str,
        config_space: ConfigSpace,
        seed: int = 0,
        *,
        cost_us: Callable[[Config], float] = lambda config: 0.0,
        safe: Config | None = None,
        listed: Sequence[Config] | None = None,
    ) -> None:
        """`listed` gives every legal config, where that is known without looking."""
        self.name, self._config_space, self._cost_us = name, config_space, cost_us
        self._draws, self.complete = config_space.draws(seed), True
        if listed is None:
            listed, self.complete = config_space.take(
                self._draws, _MOST_LISTED if config_space.points <= LISTABLE else _MOST_SAMPLED
            )
        extra = [] if safe is None else [safe]
        values = {key: [*own, *(config[key] for config in extra)] for key, own in config_space.params.items()}
        self.encoding = Encoding(values)
        self.configs: list[Config] = []
        self._rows: dict[tuple[int, ...], int] = {}
        self.points = np.zeros((0, len(values)), np.int32)  # for each row, each value's index in its parameter
        self.costs_us = np.zeros(0)
        self._add([*extra, *listed])
        self.safe_row = None if safe is None else 0
        self.least_cost_us = float(self.costs_us.min(initial=math.inf))

    @classmethod
    def of(cls, family: Family[Any], problem: Problem, device: Device, seed: int) -> "SearchSpace":
        config_space = ConfigSpace(family.params(problem, device), lambda config: family.legal(problem, config, device))
        cost_us = partial(family.cost_us, problem, device=device)
        safe = family.safe(problem, device) or next(
            config_space.configs(seed), None
        )  # a user lists the plainest values first
        return cls(family.name, config_space, seed, cost_us=cost_us, safe=safe)

    @property
    def size(self) -> float:
        return len(self.configs) if self.complete else math.inf

    def find(self, config: Config) -> int | None:
        """Return a config's row, or None if it does not belong to this space."""
        if not self.encoding.covers(config):
            return None
        if not self.complete and self._config_space.legal(config):
            self._add([config])
        return self._rows.get(self.encoding.point(config))

    def nearest(self, config: Config) -> int:
        """Return the row that is most like a config of another problem; of equals, the one with the best estimate."""
        wanted = self.encoding.closest_point(config)
        self.find(self.encoding.config(wanted))
        distance = (self.points != wanted).sum(1) + self.encoding.distances(self.points, wanted)
        return int(np.lexsort((self.costs_us, distance))[0])

    def ranked(self, random: Generator) -> Rows:
        """Sort the rows by estimate. Ties, as among a user's configs, are broken at random, favouring powers of two."""
        tie_break = _NON_POWER_PENALTY * self.encoding.non_powers_of_two(self.points) - random.gumbel(
            size=len(self.points)
        )
        return np.lexsort((tie_break, self.costs_us))

    def picks_starting_with(self, rows: Rows) -> Iterator["Pick"]:
        """Yield these rows, and after them the configs that are not yet listed."""
        yield from (Pick(self, int(row)) for row in rows)
        ended = self.complete
        while not ended:
            configs, ended = self._config_space.take(self._draws, _MUTATIONS)
            yield from (Pick(self, row) for row in self._add(configs))

    def neighbourhood(self, row: int, random: Generator) -> tuple[Rows, Rows]:
        """Return the rows that differ from this one in one parameter, and those that differ in two."""
        if not self.complete:
            changed = (self.encoding.mutated(self.points[row], 1 + each % 2, random) for each in range(_MUTATIONS))
            self._add([config for config in map(self.encoding.config, changed) if self._config_space.legal(config)])
        differences = np.count_nonzero(self.points != self.points[row], axis=1)
        return np.flatnonzero(differences == 1), np.flatnonzero(differences == 2)

    def _add(self, configs: Sequence[Config]) -> list[int]:
        held, points, rows = len(self.configs), [], []
        for config in configs:
            point = self.encoding.point(config)
            rows.append(self._rows.setdefault(point, len(self.configs)))
            if rows[-1] == len(self.configs):
                self.configs.append(config)
                points.append(point)
        if points:
            self.points = np.concatenate([self.points, np.array(points, np.int32)])
            self.costs_us = np.concatenate([self.costs_us, [self._cost_us(each) for each in self.configs[held:]]])
        return rows


class Pick(NamedTuple):
    """One config of one search space."""

    space: SearchSpace
    row: int

    @property
    def config(self) -> Config:
        return self.space.configs[self.row]

    @property
    def cost_us(self) -> float:
        return float(self.space.costs_us[self.row])
