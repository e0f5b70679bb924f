"""Corrects the families' estimates on an untuned problem by what its neighbours' jobs have timed.

An estimate knows of waves, half-empty tiles and splits, which a distance does not. But it flatters some configs, and
the neighbours' jobs have timed many that are alike. All quantities here are logarithms of ratios of times.
"""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tilewright.kernels.device import Device
from tilewright.service.lookup.borrowing.estimates import estimate_us
from tilewright.service.lookup.borrowing.neighbour_timings import Neighbour, Variant
from tilewright.service.lookup.distance import doublings

_MOST_NEIGHBOURS = 8
_RELEVANT = math.log(1.5)  # a config that neither the estimate nor the timing puts this near the best teaches nothing
_PER_PARAMETER = 0.35  # of a timing's weight remains for each parameter that differs by a factor of two or more
_PER_DOUBLING = 0.5  # and for each doubling between the problems
_PRIOR_WEIGHT = 0.2
_LEAST_DISTANCE = 0.03
_NEXT_DOOR = 0.5  # doublings


@dataclass(frozen=True)
class Comparison:
    """A neighbour's timings beside their estimates. It has only the configs that their families' rules still allow."""

    estimates_us: dict[Variant, float]
    least_us: float
    residuals: dict[Variant, float]  # how much further behind each was timed than its estimate says


@lru_cache(maxsize=512)
def compared(neighbour: Neighbour, device: Device) -> Comparison:
    problem = neighbour.point.problem
    times_us = {each: estimate_us(each.family, problem, each.config, device) for each in neighbour.timings}
    times_us = {each: time_us for each, time_us in times_us.items() if time_us < math.inf}
    least_us = min(filter(None, times_us.values()), default=1.0)
    expected = {each: math.log(time_us / least_us) if time_us else 0.0 for each, time_us in times_us.items()}
    timed = {each: math.log(neighbour.timings[each].slowdown) for each in expected}
    relevant = [each for each in expected if neighbour.searched and min(timed[each], expected[each]) < _RELEVANT]
    return Comparison(times_us, least_us, {each: timed[each] - expected[each] for each in relevant})


class Corrections:
    """Each config's likely residual: the mean of the known ones, weighted by likeness of config and of problem.

    The sums over each neighbour's configs are made once, so that a new problem only weighs the neighbours.
    """

    def __init__(self, variants: Sequence[Variant], estimated: np.ndarray, known: Sequence[Comparison]) -> None:
        others = {
            each: place for place, each in enumerate(dict.fromkeys(each for own in known for each in own.residuals))
        }
        timed = np.zeros((len(known), 2, len(others)), np.float32)  # each residual, and 1 beside it
        for row, own in zip(timed, known, strict=True):
            places = [others[each] for each in own.residuals]
            row[0, places], row[1, places] = list(own.residuals.values()), 1
        differences = _differences(variants, list(others))
        alike = np.einsum("nsv,cv->nsc", timed, _PER_PARAMETER**differences)
        same = np.einsum("nsv,cv->nsc", timed, (differences == 0).astype(np.float32))
        # A config's own timing outweighs all others next door to where it was taken, or anywhere with no estimate.
        alike += same * ~estimated * (_LEAST_DISTANCE**-2 - 1)
        self._alike, self._own, self._totals = alike, same * estimated, timed.sum(2)
        self._untaught = np.where(self._totals[:, 1], 0, np.inf).astype(np.float32)

    def at(self, distances: np.ndarray) -> np.ndarray:
        """Return the residuals for each row of distances from the neighbours. One that is infinitely far has no say."""
        distances = distances + self._untaught
        nearest = distances.argsort(kind="stable")[:, :_MOST_NEIGHBOURS]
        apart = np.sort(distances)[:, :_MOST_NEIGHBOURS]
        weights = _PER_DOUBLING**apart
        sums = np.einsum("tn,tnsc->tsc", weights, self._alike[nearest])
        for row, rank in zip(*np.nonzero(apart < _NEXT_DOOR), strict=True):
            on_top = max(apart[row, rank] / _NEXT_DOOR, _LEAST_DISTANCE) ** -2 - 1
            sums[row] += weights[row, rank] * on_top * self._own[nearest[row, rank]]
        errors, counts = np.einsum("tn,tns->st", weights, self._totals[nearest])
        priors = _PRIOR_WEIGHT * errors / np.where(counts, counts, 1)
        return np.asarray((sums[:, 0] + priors[:, None]) / (sums[:, 1] + _PRIOR_WEIGHT))


def _differences(rows: Sequence[Variant], columns: Sequence[Variant]) -> np.ndarray:
    """Count the parameters in which each pair differs, a near number in part. Families are infinitely far apart."""
    variants = [*rows, *columns]
    names = {name: None for each in variants for name, _ in each.values}
    table = {name: np.zeros(len(variants), np.float32) for name in names}  # a parameter that is absent counts as 0
    for place, each in enumerate(variants):
        for name, value in each.values:
            table[name][place] = _coordinate(value)
    families = np.array([id(each.family) for each in variants])
    apart = np.where(families[: len(rows), None] == families[len(rows) :], np.float32(0), np.float32(np.inf))
    for values in table.values():
        apart += np.minimum(1, np.abs(values[: len(rows), None] - values[len(rows) :]))
    return apart


def _coordinate(value: str | float) -> float:
    """Return a parameter in doublings. Any two words are at least one apart."""
    return zlib.crc32(value.encode()) % 2**20 if isinstance(value, str) else doublings(value)
