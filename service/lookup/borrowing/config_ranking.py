"""Ranks the configs that some tuned problems can offer by their predicted times on another problem."""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tilewright.kernels.catalog import AnyProblem
from tilewright.kernels.device import Device
from tilewright.service.lookup.borrowing import estimate_corrections, screened_shortlist
from tilewright.service.lookup.borrowing.estimates import Estimates
from tilewright.service.lookup.borrowing.headroom import Headroom
from tilewright.service.lookup.borrowing.neighbour_timings import Neighbour, Timing, Variant
from tilewright.service.lookup.distance import ProblemPoint

_REACH = 4.0  # a config comes from at most so many doublings beyond the nearest legal one
_DOUBT = 0.005  # the slowdown that is assumed for each doubling of distance
_SCREENED_DOUBT = 0.01  # and for a config that was only screened
_STALE_DOUBT = 100.0  # so that a stale config comes after every fresh one
_LEAST_FOR_SCREENED = 5  # neighbours
_SLOWEST_SCREENED = 1.25  # over the winner, beyond what the estimate explains
_NEAR_TIE, _MOST_TIED = 0.02, 3  # configs with predicted times so close could as well have been chosen

_Offers = list[tuple[float, int, Timing]]  # of one config: each timing's doubt, its neighbour's place, and itself
_Scored = tuple[float, int, Timing]  # a config's predicted time as a logarithm, its column and its timing


class Choice(NamedTuple):
    """A config for an untuned problem."""

    timing: Timing
    nearest: float  # the distance to the nearest tuned problem
    headroom: float  # what a config that fits the problem better might save


class Fold(NamedTuple):
    """What borrowing from the others would have cost a tuned problem."""

    distance: float
    slowdown: float
    worst: float  # among the configs that nearly tied with the chosen one


class ConfigRanking:
    """All that does not depend on the other problem is worked out once, as arrays with a column for each config."""

    def __init__(self, neighbours: Sequence[Neighbour], failed: Collection[str], screened_too: bool, device: Device):
        """`failed` names the candidates that are not to be offered."""
        self.neighbours, self._compared = (
            neighbours,
            [estimate_corrections.compared(each, device) for each in neighbours],
        )
        self._coordinates = np.array([each.point.coordinates for each in neighbours])
        offers = self._offers_of(failed, screened_too, device)
        variants = sorted(offers, key=lambda each: (each.family.name, each.family.digest, id(each.family)))
        self._offers, self._estimates = [offers[each] for each in variants], Estimates(variants, device)
        self.has_uploads = any(each.uploaded for own in self._offers for _, _, each in own)
        self._doubts = np.full((len(neighbours), len(variants)), np.inf, np.float32)
        for column, own in enumerate(self._offers):
            for doubt, place, _ in own:
                self._doubts[place, column] = doubt
        self._offered = np.packbits(np.isfinite(self._doubts), axis=1)
        estimated = np.array([self._compared[offers[each][0][1]].estimates_us[each] > 0 for each in variants], bool)
        self._corrections = estimate_corrections.Corrections(variants, estimated, self._compared)
        known = zip(neighbours, self._compared, strict=True)
        self._headroom = Headroom(
            {each.point.problem: own.least_us for each, own in known if any(own.estimates_us.values())}
        )

    def ranked(self, targets: Sequence[ProblemPoint]) -> list[Iterator[Choice]]:
        """Return the configs for each target, best first. Some may be illegal.

        Each comes from the neighbour that vouches for it best. Many targets take far less time together than apart.
        """
        if not (targets and self._offers):
            return [iter(()) for _ in targets]
        distances, estimates_us = self._distances(targets), self._estimates.at([each.problem for each in targets])
        rankings = self._ranked(targets, distances, estimates_us)
        return list(map(self._choices, targets, rankings, estimates_us, distances.min(1).tolist()))

    def _choices(
        self, target: ProblemPoint, ranked: Iterator[_Scored], estimates_us: np.ndarray, nearest: float
    ) -> Iterator[Choice]:
        for _, column, timing in ranked:
            yield Choice(timing, nearest, self._headroom.at(target.problem, float(estimates_us[column])))

    def leave_out(self, place: int) -> Fold | None:
        """Let one neighbour borrow from the others, and set that against its own winner."""
        tuned, least_us = self.neighbours[place], self._compared[place].least_us
        distances, estimates_us = self._distances([tuned.point]), self._estimates.at([tuned.point.problem])
        distances[0, place] = np.inf
        (residuals,) = self._corrections.at(np.where(np.isinf(distances), 0.0, np.inf))
        slowdowns: list[float] = []
        tied_up_to = math.inf
        for score, column, timing in self._ranked([tuned.point], distances, estimates_us)[0]:
            if score > tied_up_to or len(slowdowns) == _MOST_TIED:
                break
            if own := tuned.timings.get(timing.variant):
                slowdowns.append(own.slowdown)
            elif own_us := float(estimates_us[0, column]):
                # Its job passed this config over. Leaving such cases out would hide the worst.
                slowdowns.append(max(1.0, own_us / least_us * math.exp(residuals[column])))
            else:
                continue
            tied_up_to = min(tied_up_to, score + _NEAR_TIE)
        return Fold(float(distances.min()), slowdowns[0], max(slowdowns)) if slowdowns else None

    def _distances(self, targets: Sequence[ProblemPoint]) -> np.ndarray:
        apart = self._coordinates - np.array([each.coordinates for each in targets])[:, None]
        return np.asarray(np.sqrt(np.einsum("tnc,tnc->tn", apart, apart)), np.float32)

    def _ranked(
        self, targets: Sequence[ProblemPoint], distances: np.ndarray, estimates_us: np.ndarray
    ) -> list[Iterator[_Scored]]:
        offering = (self._offered & np.packbits(estimates_us < np.inf, axis=1)[:, None]).any(2)
        furthest = distances.min(1, keepdims=True, where=offering, initial=np.inf) + _REACH
        within_reach = np.where(distances <= furthest, distances, np.inf)
        least_us = np.where(estimates_us > 0, estimates_us, np.inf).min(1, keepdims=True, initial=1e30)
        scores = np.log(np.maximum(estimates_us / least_us, 1)) + self._corrections.at(distances)
        for own, doubts in zip(scores, _DOUBT * within_reach[:, :, None], strict=True):  # a row fits the CPU's cache
            own += (self._doubts + doubts).min(0)
        return [self._best_first(*each) for each in zip(targets, scores, within_reach.tolist(), strict=True)]

    def _best_first(self, target: ProblemPoint, scores: np.ndarray, distances: list[float]) -> Iterator[_Scored]:
        while len(scores) and (score := float(scores[column := int(scores.argmin())])) < math.inf:
            scores[column] = np.inf
            if timing := _best_offer(self._offers[column], distances, target.problem):
                yield score, column, timing

    def _offers_of(self, failed: Collection[str], screened_too: bool, device: Device) -> dict[Variant, _Offers]:
        """Return the configs that can be offered.

        A few finalists seldom include a tile that fills another shape's waves. So a built-in family with an estimate
        also offers configs that were only screened, once there are enough neighbours to correct that estimate.
        """
        screened_too &= sum(each.searched for each in self.neighbours) >= _LEAST_FOR_SCREENED
        offers: dict[Variant, _Offers] = {}
        for place, (neighbour, compared) in enumerate(zip(self.neighbours, self._compared, strict=True)):
            for variant, estimate_us in compared.estimates_us.items():
                each = neighbour.timings[variant]
                explained = each.slowdown < _SLOWEST_SCREENED * estimate_us / compared.least_us
                promising = screened_too and explained and not each.uploaded
                if each.candidate not in failed and (promising or not each.screening):
                    offers.setdefault(variant, []).append((_doubt(each), place, each))
        screened = {
            variant: min(each.slowdown for _, _, each in own)
            for variant, own in offers.items()
            if all(each.screening for _, _, each in own)
        }
        kept = screened_shortlist.shortlist(screened, [each.point.problem for each in self.neighbours], device)
        return {variant: own for variant, own in offers.items() if variant in kept or variant not in screened}


def _doubt(timing: Timing) -> float:
    return _STALE_DOUBT * timing.finalist.stale + _SCREENED_DOUBT * bool(timing.screening)


def _best_offer(offers: _Offers, distances: Sequence[float], problem: AnyProblem) -> Timing | None:
    """Return a config's fresh timing before a stale one, a finalist's before a screened one, and then the nearest."""
    for _, distance, _, timing in sorted([(doubt, distances[place], place, each) for doubt, place, each in offers]):
        if distance < math.inf and (not timing.uploaded or _same_options(timing.point, problem)):
            return timing
    return None


@lru_cache(maxsize=4096)
def _same_options(tuned: ProblemPoint, target: AnyProblem) -> bool:
    """Return whether the problems differ only in sizes. A user's kernel claims only its tuned options."""
    with suppress(ValueError):
        return tuned.problem.resized({name: getattr(target, name) for name in tuned.problem.sizes}) == target
    return False
