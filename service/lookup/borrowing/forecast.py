"""Predicts a borrowed config's slowdown from what each tuned problem of its region would have lost by borrowing."""

import math
import statistics
from collections.abc import Sequence

from tilewright.service.lookup.borrowing.config_ranking import Choice, Fold

_LEAST_FOLDS = 5
_COVERAGE = 0.9
_MARGIN = 0.02  # on top, since that quantile of a few dozen noisy folds is itself uncertain by so much
_EXTRAPOLATION = 1.0  # a slowdown is predicted up to so many doublings beyond the furthest fold
_WIDENING = 0.4  # of the bound's excess over 1, for each doubling beyond the median fold; measured on an H100's GEMMs


class Forecast:
    def __init__(self, folds: Sequence[Fold]) -> None:
        self._reach = -math.inf
        if len(folds) >= _LEAST_FOLDS:
            place = math.ceil(_COVERAGE * (len(folds) + 1))  # one more, since the target is a further case
            self._bound = sorted(each.worst for each in folds)[place - 1] if place <= len(folds) else None
            self._median = statistics.median(each.slowdown for each in folds)
            self._usual_distance = statistics.median(each.distance for each in folds)
            self._reach = max(each.distance for each in folds) + _EXTRAPOLATION

    def at(self, choice: Choice) -> tuple[float | None, float | None]:
        """Return the expected slowdown of an untuned problem's config, and its bound."""
        if choice.nearest > self._reach:
            return None, None
        if self._bound is None:
            return self._median, None
        beyond = max(0.0, choice.nearest - self._usual_distance)
        return self._median, self._bound + (self._bound - 1) * _WIDENING * beyond + _MARGIN + choice.headroom
