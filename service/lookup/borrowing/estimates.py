"""Gives the families' estimates of many configs on many problems, as one array.

An estimate is 0 where a family makes none, and infinite where its rules exclude the config.
"""

import itertools
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tilewright.kernels.catalog import AnyProblem
from tilewright.kernels.device import Device
from tilewright.kernels.family import Config, Family
from tilewright.kernels.legality import meets_rules
from tilewright.service.lookup.borrowing.neighbour_timings import Variant

_NO_VALUE = (ArithmeticError, LookupError, ValueError, TypeError)  # as from a config of another revision


def estimate_us(family: Family[Any], problem: AnyProblem, config: Config, device: Device) -> float:
    with suppress(*_NO_VALUE):
        if not family.unfit(problem, device) and meets_rules(family, problem, config, device):
            return time_us if (time_us := family.cost_us(problem, config, device)) >= 0 else math.inf
    return math.inf


class Estimates:
    """The estimates of a list of configs, in which those of one family follow each other."""

    def __init__(self, variants: Sequence[Variant], device: Device) -> None:
        self._device, self._count = device, len(variants)
        by_family = itertools.groupby(variants, lambda each: each.family)
        configs = [(family, [each.config for each in own]) for family, own in by_family]
        self._families = [(family, own, family.estimator(own, device)) for family, own in configs]

    def at(self, problems: Sequence[AnyProblem]) -> np.ndarray:
        """Return a row for each problem."""
        times_us, start = np.full((len(problems), self._count), np.inf, np.float32), 0
        for family, configs, estimator in self._families:
            rows = [row for row, problem in enumerate(problems) if not family.unfit(problem, self._device)]
            if fitting := [problems[row] for row in rows]:
                own_us: Any = estimator(fitting) if estimator else None
                if own_us is None:
                    own_us = [[estimate_us(family, one, each, self._device) for each in configs] for one in fitting]
                times_us[rows, start : start + len(configs)] = own_us
            start += len(configs)
        return times_us
