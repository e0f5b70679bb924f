"""Chooses which of the configs that were only screened a region offers, since each adds to the time of every lookup.

Those that came closest on the tuned problems are mostly twins of the winners. An untuned problem needs the tile that
fills its own waves, so the configs are judged by their estimates on made-up problems around the tuned ones.
"""

import math
import random
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tilewright.kernels.catalog import AnyProblem
from tilewright.kernels.device import Device
from tilewright.kernels.family import Family
from tilewright.service.lookup.borrowing.neighbour_timings import Variant

MOST = 300  # of one family
_PROBES = 2000
_DOUBLINGS = (0.5, 1.5)  # within which a probe's sizes lie, in turn. Its lengths lie within one more.
_ALIGNMENT = 64
_AT_ONCE = 16  # so that the arrays stay in the CPU's cache


def shortlist(slowdowns: Mapping[Variant, float], tuned: Sequence[AnyProblem], device: Device) -> set[Variant]:
    """Return the configs to keep, given the least slowdown that each was timed with."""
    by_family: dict[Family[Any], list[Variant]] = {}
    for variant in slowdowns:
        by_family.setdefault(variant.family, []).append(variant)
    kept: set[Variant] = set()
    for family, own in by_family.items():
        behind = _least_behind(family, own, tuned, device) if len(own) > MOST else {}
        kept.update(sorted(own, key=lambda each: (behind.get(each, 1), slowdowns[each]))[:MOST])
    return kept


def _least_behind(
    family: Family[Any], variants: Sequence[Variant], tuned: Sequence[AnyProblem], device: Device
) -> dict[Variant, float]:
    """Return how near each config's estimate comes to the best on any probe, if the family can tell that quickly."""
    if not (estimator := family.estimator([each.config for each in variants], device)):
        return {}
    probes = [each for each in _probes(tuned) if not family.unfit(each, device)]
    least = np.full(len(variants), np.inf)
    for start in range(0, len(probes), _AT_ONCE):
        if (times_us := estimator(probes[start : start + _AT_ONCE])) is None:
            return {}
        least = np.minimum(least, (times_us / times_us.min(1, keepdims=True, initial=1e30)).min(0))
    return dict(zip(variants, least.tolist(), strict=True))


def _probes(tuned: Sequence[AnyProblem]) -> list[AnyProblem]:
    draw, probes = random.Random(0), []
    for number in range(_PROBES):
        problem, doublings = tuned[number % len(tuned)], _DOUBLINGS[number // len(tuned) % len(_DOUBLINGS)]
        sizes = {}
        for name in problem.sizes:
            size, is_length = getattr(problem, name), name in problem.lengths
            unit = 1 if is_length else math.gcd(size, _ALIGNMENT)
            sizes[name] = unit * math.ceil(size / unit * 2 ** (draw.uniform(-1, 1) * (doublings + is_length)))
        with suppress(ValueError):
            probes.append(problem.resized(sizes))
    return probes
