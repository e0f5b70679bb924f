"""Encodes configs as vectors, which say how alike two configs are."""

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
_MAGNITUDE, _IDENTITY, _ROUNDNESS, _SWITCH = 1.0, 0.3, 0.3, 0.8


class _Axis:
    """One parameter. A number is seen three ways: by its magnitude, as a category, and as a power of two or not."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.numeric = not any(isinstance(value, str) for value in values)
        distinct = list(dict.fromkeys(values))
        self.values = sorted(distinct) if self.numeric else distinct
        self.places = {value: place for place, value in enumerate(self.values)}
        count = len(distinct)
        self.odd = np.array([type(value) is int and value & (value - 1) != 0 for value in self.values], float)
        self.views: list[tuple[Floats, float]] = []
        if count == 2:
            self.views.append((np.arange(2.0)[:, None], _SWITCH))
        elif count > 2:
            if self.numeric or count > _MOST_CATEGORIES:
                self.views.append((self._magnitudes()[:, None], _MAGNITUDE))
            if count <= _MOST_CATEGORIES:
                self.views.append((np.eye(count) / math.sqrt(2), _IDENTITY if self.numeric else _SWITCH))
            if 0 < self.odd.sum() < count:
                self.views.append((self.odd[:, None], _ROUNDNESS))

    def _magnitudes(self) -> Floats:
        ranks = np.linspace(0, 1, len(self.values))
        if not self.numeric or self.values[0] <= 0:
            return ranks
        logs = np.array([math.log(value) for value in self.values])
        return np.asarray((ranks + (logs - logs[0]) / (logs[-1] - logs[0] or 1.0)) / 2)

    def closest(self, value: Any) -> int:
        if value in self.places or not self.numeric or not isinstance(value, int | float):
            return self.places.get(value, 0)
        return min(range(len(self.values)), key=lambda place: abs(self.values[place] - value))


class Encoding:
    """A point gives each parameter's value by its place among that parameter's values."""

    def __init__(self, params: Params) -> None:
        self._axes = {name: _Axis(values) for name, values in params.items()}
        self._counts = np.array([len(axis.values) for axis in self._axes.values()], int)
        self._varied = np.flatnonzero(self._counts > 1)
        self._views = [(index, *view) for index, axis in enumerate(self._axes.values()) for view in axis.views]
        self.dimensions = len(self._varied)
        self.weights = np.array([weight for _, _, weight in self._views])  # of each view
        self.view_of_column = np.repeat(np.arange(len(self._views)), [table.shape[1] for _, table, _ in self._views])

    def covers(self, config: Config) -> bool:
        return config.keys() == self._axes.keys() and all(config[name] in self._axes[name].places for name in config)

    def point(self, config: Config) -> tuple[int, ...]:
        return tuple([axis.places[config[name]] for name, axis in self._axes.items()])

    def closest_point(self, config: Config) -> Points:
        return np.array([axis.closest(config.get(name)) for name, axis in self._axes.items()], np.int32)

    def config(self, point: Points) -> Config:
        return {name: axis.values[place] for (name, axis), place in zip(self._axes.items(), point, strict=True)}

    def features(self, points: Points) -> Floats:
        return np.hstack([np.zeros((len(points), 0)), *(table[points[:, index]] for index, table, _ in self._views)])

    def odd_values(self, points: Points) -> Floats:
        """How many of each point's values are no power of two. Hardware tends to like those less."""
        return sum(
            (axis.odd[points[:, index]] for index, axis in enumerate(self._axes.values())), np.zeros(len(points))
        )

    def steps(self, points: Points, point: Points) -> Floats:
        """How far each of the points lies from one, with the whole range of a parameter as 1."""
        return np.asarray((np.abs(points - point) / self._counts).sum(1))

    def mutated(self, point: Points, changes: int, random: Generator) -> Points:
        """Some parameters changed: as often to an adjacent value as to any."""
        changed = point.copy()
        for index in self._varied[random.integers(len(self._varied), size=changes)]:
            count, toss = self._counts[index], random.random()
            step = -1 if toss < 0.25 else 1 if toss < 0.5 else 1 + int((2 * toss - 1) * (count - 1))
            changed[index] = (changed[index] + step) % count
        return changed
