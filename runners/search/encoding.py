"""Encodes configs as vectors of features, between which the surrogate measures distances."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from tilewright.kernels.family import Config, Params

Points = NDArray[np.int32]
Floats = NDArray[np.floating[Any]]

_MOST_CATEGORIES = 40
# How much each view of a parameter counts at first. The surrogate learns the rest.
_MAGNITUDE, _CATEGORY, _POWER_OF_TWO, _SWITCH = 1.0, 0.3, 0.3, 0.8


class _Parameter:
    """Encodes one parameter. A number has three views: its magnitude, a category, and whether it is a power of two."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.numeric = not any(isinstance(value, str) for value in values)
        distinct = list(dict.fromkeys(values))
        self.values = sorted(distinct) if self.numeric else distinct
        self.indices = {value: position for position, value in enumerate(self.values)}
        count = len(distinct)
        self.non_power = np.array([type(value) is int and value & (value - 1) != 0 for value in self.values], float)
        self.views: list[tuple[Floats, float]] = []
        if count == 2:
            self.views.append((np.arange(2.0)[:, None], _SWITCH))
        elif count > 2:
            if self.numeric or count > _MOST_CATEGORIES:
                self.views.append((self._magnitudes()[:, None], _MAGNITUDE))
            if count <= _MOST_CATEGORIES:
                self.views.append((np.eye(count) / math.sqrt(2), _CATEGORY if self.numeric else _SWITCH))
            if 0 < self.non_power.sum() < count:
                self.views.append((self.non_power[:, None], _POWER_OF_TWO))

    def _magnitudes(self) -> Floats:
        ranks = np.linspace(0, 1, len(self.values))
        if not self.numeric or self.values[0] <= 0:
            return ranks
        logs = np.array([math.log(value) for value in self.values])
        return np.asarray((ranks + (logs - logs[0]) / (logs[-1] - logs[0] or 1.0)) / 2)

    def closest(self, value: Any) -> int:
        if value in self.indices or not self.numeric or not isinstance(value, int | float):
            return self.indices.get(value, 0)
        return min(range(len(self.values)), key=lambda position: abs(self.values[position] - value))


class Encoding:
    """Converts between configs and points. A point holds the index of each parameter's value."""

    def __init__(self, params: Params) -> None:
        self._parameters = {name: _Parameter(values) for name, values in params.items()}
        self._counts = np.array([len(parameter.values) for parameter in self._parameters.values()], int)
        self._varied = np.flatnonzero(self._counts > 1)
        self._views = [
            (index, *view) for index, parameter in enumerate(self._parameters.values()) for view in parameter.views
        ]
        self.dimensions = len(self._varied)
        self.weights = np.array([weight for _, _, weight in self._views])  # of each view
        self.view_of_column = np.repeat(np.arange(len(self._views)), [table.shape[1] for _, table, _ in self._views])

    def covers(self, config: Config) -> bool:
        return config.keys() == self._parameters.keys() and all(
            config[name] in self._parameters[name].indices for name in config
        )

    def point(self, config: Config) -> tuple[int, ...]:
        return tuple([parameter.indices[config[name]] for name, parameter in self._parameters.items()])

    def closest_point(self, config: Config) -> Points:
        return np.array([parameter.closest(config.get(name)) for name, parameter in self._parameters.items()], np.int32)

    def config(self, point: Points) -> Config:
        return {
            name: parameter.values[position]
            for (name, parameter), position in zip(self._parameters.items(), point, strict=True)
        }

    def features(self, points: Points) -> Floats:
        return np.hstack([np.zeros((len(points), 0)), *(table[points[:, index]] for index, table, _ in self._views)])

    def non_powers_of_two(self, points: Points) -> Floats:
        """Count each point's values that are no power of two, which tend to be slower."""
        return sum(
            (parameter.non_power[points[:, index]] for index, parameter in enumerate(self._parameters.values())),
            np.zeros(len(points)),
        )

    def distances(self, points: Points, point: Points) -> Floats:
        """Return each point's distance from `point`, with the whole range of a parameter as 1."""
        return np.asarray((np.abs(points - point) / self._counts).sum(1))

    def mutated(self, point: Points, changes: int, random: Generator) -> Points:
        """Return a copy with some parameters changed, half of the time to an adjacent value."""
        changed = point.copy()
        for index in self._varied[random.integers(len(self._varied), size=changes)]:
            count, toss = self._counts[index], random.random()
            step = -1 if toss < 0.25 else 1 if toss < 0.5 else 1 + int((2 * toss - 1) * (count - 1))
            changed[index] = (changed[index] + step) % count
        return changed
