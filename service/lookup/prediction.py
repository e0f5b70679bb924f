"""Predicts how configs compare on an untuned problem: by their family's estimate, corrected by the neighbours' timings.

An estimate knows of waves, half-empty tiles and splits, which a distance does not. But it flatters some configs, and
the neighbours' jobs have timed many that are alike. All quantities here are logarithms of ratios of times.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from tilewright.kernels.device import Device
from tilewright.service.lookup.distance import ProblemPoint
from tilewright.service.lookup.neighbours import Neighbour, Variant, estimate_us

_MOST_NEIGHBOURS = 8
_RELEVANT = math.log(1.5)  # a config that neither the estimate nor the timing puts this near the best teaches nothing
_PER_PARAMETER = 0.35  # of a timing's weight remains for each parameter that differs
_PER_DOUBLING = 0.5  # and for each doubling between the problems
_PRIOR_WEIGHT = 0.02


def handicaps(variants: Sequence[Variant], point: ProblemPoint, device: Device) -> dict[Variant, float]:
    """Return how far each legal config's estimate is behind the least; 0 where a family makes no estimate."""
    times_us = {each: time_us for each in variants if (time_us := estimate_us(each, point, device)) is not None}
    least_us = min(filter(None, times_us.values()), default=1.0)
    return {each: math.log(time_us / least_us) if time_us else 0.0 for each, time_us in times_us.items()}


@lru_cache(maxsize=512)
def residuals(neighbour: Neighbour, device: Device) -> dict[Variant, float]:
    """Return how much further behind each config was timed than its estimate says."""
    expected = handicaps(list(neighbour.slowdowns), neighbour.point, device)
    timed = {each: math.log(neighbour.slowdowns[each]) for each in expected}
    return {each: timed[each] - expected[each] for each in expected if min(timed[each], expected[each]) < _RELEVANT}


def corrections(
    variants: Sequence[Variant], point: ProblemPoint, neighbours: Sequence[Neighbour], device: Device
) -> np.ndarray:
    """Return each config's likely residual: the mean of the known ones, weighted by likeness of config and problem."""
    nearest = sorted((each for each in neighbours if each.searched), key=lambda each: point.distance(each.point))[
        :_MOST_NEIGHBOURS
    ]
    known: list[Variant] = []
    errors, weights = list[float](), list[float]()
    for neighbour in nearest:
        own = residuals(neighbour, device)
        known += own
        errors += own.values()
        weights += [_PER_DOUBLING ** point.distance(neighbour.point)] * len(own)
    if not known:
        return np.zeros(len(variants))
    likeness = _PER_PARAMETER ** _differences(variants, known) * weights
    mean = np.average(errors, weights=weights)
    return np.asarray(((likeness * errors).sum(1) + _PRIOR_WEIGHT * mean) / (likeness.sum(1) + _PRIOR_WEIGHT))


def _differences(rows: Sequence[Variant], columns: Sequence[Variant]) -> np.ndarray:
    """Count the parameters in which each pair differs. Configs of different families are infinitely far apart."""
    variants, codes = [*rows, *columns], dict[object, int]()
    table = np.zeros((len(variants), 1 + max(len(each.values) for each in variants)), np.int32)
    for line, each in zip(table, variants, strict=True):
        line[: 1 + len(each.values)] = [codes.setdefault(part, len(codes)) for part in (each.family, *each.values)]
    unlike = table[: len(rows), None] != table[None, len(rows) :]
    return np.where(unlike[..., 0], np.inf, unlike.sum(2))
