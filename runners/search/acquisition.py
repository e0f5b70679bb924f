"""Picks the untried configs of a search space that the surrogate should score, and chooses among them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from tilewright.runners.search.encoding import Floats
from tilewright.runners.search.space import Pick, Rows, SearchSpace
from tilewright.runners.search.surrogate import Forecast, Surrogate

Move = Literal["best", "local", "restart"]
Mask = NDArray[np.bool_]

_LEADERS = 6
_LEARNT_FROM = 192  # a model costs the cube of this
_NEAR, _FURTHER, _ANYWHERE, _ESTIMATED, _KEPT = 300, 400, 400, 200, 100


class CandidatePool:
    """Keeps one search space's surrogate and its most promising untried configs from batch to batch."""

    def __init__(self, space: SearchSpace, ranked: Rows, random: Generator) -> None:
        self.space, self._ranked, self._random = space, ranked, random
        self._surrogate = Surrogate(space)
        self._around: dict[int, tuple[Rows, Rows]] = {}
        self._kept: Rows = np.zeros(0, np.intp)

    def acquisition(self, scored: Mapping[int, float], pending: list[int]) -> "Acquisition | None":
        """Fit the surrogate to `scored`, the rows tried, best first, and score untried rows. None if none is left."""
        tried, scores = np.array(list(scored)), np.array(list(scored.values()))
        apart = self._apart(tried, tried[0])
        leaders = [*tried[:_LEADERS], *tried[apart][:1]]
        self._around = {row: self._around.get(row) or self.space.around(row, self._random) for row in leaders}
        fresh = np.ones(len(self.space.points), bool)
        fresh[tried] = fresh[pending] = False
        near, further = (np.concatenate(rows) for rows in zip(*self._around.values(), strict=True))
        drawn = [(near, _NEAR), (further, _FURTHER), (np.flatnonzero(fresh), _ANYWHERE)]
        estimated = self._ranked[fresh[self._ranked]][: _ESTIMATED if self.space.least_cost_us else 0]
        rows = np.unique(np.concatenate([estimated, self._kept, *(self._some(*each) for each in drawn)]))
        if not len(rows := rows[fresh[rows]]):
            return None
        half = _LEARNT_FROM // 2
        learnt = np.concatenate([np.arange(len(tried))[:half], self._some(np.arange(half, len(tried)), half)])
        forecast = self._surrogate.forecast(tried[learnt], scores[learnt], np.array(pending[:half], np.intp), rows)
        self._kept = rows[np.argsort(-forecast.gains(scores[0]))[:_KEPT]]
        neighbours = [np.isin(rows, self._around[row][0]) for row in tried[:_LEADERS]]
        rival = scores[apart][0] if apart.any() else scores[-1]
        return Acquisition(self.space, rows, forecast, neighbours, self._apart(rows, tried[0]), rival)

    def _apart(self, rows: Rows, leader: int) -> Mask:
        """Which rows lie in another basin: they differ from the leader in half of the parameters."""
        differences = np.count_nonzero(self.space.points[rows] != self.space.points[leader], axis=1)
        return np.asarray(2 * differences > self.space.encoding.dimensions)

    def _some(self, rows: Rows, count: int) -> Rows:
        return rows if len(rows) <= count else self._random.choice(rows, count, replace=False)


@dataclass(frozen=True)
class Acquisition:
    """The untried rows of one search space, with the improvement that the surrogate expects of each."""

    space: SearchSpace
    rows: Rows
    forecast: Forecast
    neighbours: list[Mask]  # of each leader, the best first
    apart: Mask  # the rows outside the first leader's basin
    rival_score: float  # the best seen out there

    def best_for(self, move: Move, best_score: float) -> tuple[float, int]:
        """The most promising row for a move: its gain and its index. A move with no row left acts as `best`."""
        if move == "restart":
            gains = np.where(self.apart, self.forecast.gains(self.rival_score), -math.inf)
            if np.isfinite(gains.max()):
                return _highest(gains)
        gains = self.forecast.gains(best_score)
        for mask in self.neighbours if move == "local" else ():
            if np.isfinite(gains[mask]).any():
                return _highest(np.where(mask, gains, -math.inf))
        return _highest(gains)

    def take(self, index: int) -> Pick:
        self.forecast.take(index)
        return Pick(self.space, int(self.rows[index]))


def _highest(gains: Floats) -> tuple[float, int]:
    index = int(gains.argmax())
    return float(gains[index]), index
