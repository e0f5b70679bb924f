"""A config for an untuned problem, taken from its neighbours, and how well that has worked for the tuned ones."""

import statistics
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from sqlalchemy import bindparam, select

from tilewright.kernels.device import Device
from tilewright.kernels.family import Family
from tilewright.kernels.legality import objection
from tilewright.service.db.tables import ResultRow, TrialRow
from tilewright.service.lookup.distance import ProblemPoint
from tilewright.service.lookup.index import Neighbourhood
from tilewright.service.lookup.reader import ResultReader, family_of
from tilewright.service.results import faults
from tilewright.service.results.stored import Result

LEAST_FOLDS = 5
_MOST_FOLDS = 32
_MOST_NEIGHBOURS = 32
_MOST_ASKED = 200
_EXTRAPOLATION = 1.0  # a slowdown is predicted up to so many doublings beyond the furthest fold
_REACH = 4.0  # lenders lie within so many doublings beyond the nearest one
_DOUBT = 0.02  # the slowdown that is assumed for each doubling of distance
_MOST_CORRECTED = 4  # lenders
_FAILED = select(ResultRow.id).where(ResultRow.problem_key == bindparam("key"), faults.FAILED_ON_ANY_PROBLEM)

_Config = tuple[tuple[str, Any], ...]


@dataclass(frozen=True, eq=False)
class BorrowedConfig:
    result: Result
    neighbour: ProblemPoint
    family: Family[Any]
    uploaded: bool
    config: _Config
    behind: float  # its time over that of the lender's best
    distance: float


@dataclass(frozen=True)
class _Fold:
    """What borrowing would have cost a tuned problem, had it not been tuned."""

    distance: float
    slowdown: float


def _estimated_us(family: Family[Any], config: _Config, point: ProblemPoint, device: Device) -> float | None:
    problem, values = point.problem, dict(config)
    return None if objection(family, problem, values, device) else family.cost_us(problem, values, device)


# Leaving each problem out asks about the same few thousand pairs in every lookup.
_remembered_us = lru_cache(maxsize=50_000)(_estimated_us)


class Neighbours:
    def __init__(self, reader: ResultReader) -> None:
        self._reader, self._session, self._device = reader, reader.session, reader.current.device
        self._families: dict[tuple[str, str, str], Family[Any] | None] = {}
        self._finalists_of: dict[str, list[partial[BorrowedConfig]]] = {}
        self._folds: dict[str, _Fold | None] = {}

    def offers(self, target: ProblemPoint, among: Neighbourhood | None = None) -> list[BorrowedConfig]:
        """The neighbours' finalists that are legal on the target, the most promising first."""
        offered: list[BorrowedConfig] = []
        neighbours = 0
        for distance, neighbour in (
            among.around(target, _MOST_ASKED) if among else self._reader.around(target, _MOST_ASKED)
        ):
            if neighbours == _MOST_NEIGHBOURS or (offered and distance > offered[0].distance + _REACH):
                break
            if own := [
                each for each in self._offers_of(neighbour, distance) if self._estimate_us(each, target) is not None
            ]:
                offered += own
                neighbours += 1
        offered = [offer for offer in offered if not self._reader.current.stale_reason(offer.result)] or offered
        return sorted(offered, key=self._promise(offered, target).__getitem__)

    def expected_slowdown(self, target: ProblemPoint, distance: float) -> float | None:
        """The median over the tuned problems nearby that had to borrow from about as far."""
        if self._reader.question.objective != "time":  # the trials' times say nothing of their energy
            return None
        region = [point for _, point in self._reader.around(target, _MOST_ASKED)]
        among = Neighbourhood(region)
        nearby = (self._fold(point, among) for point in region[:_MOST_FOLDS])
        folds = sorted((fold for fold in nearby if fold), key=lambda fold: abs(fold.distance - distance))
        if len(folds) < LEAST_FOLDS or distance > max(fold.distance for fold in folds) + _EXTRAPOLATION:
            return None
        return statistics.median(fold.slowdown for fold in folds[: max(LEAST_FOLDS, len(folds) // 2)])

    def _offers_of(self, neighbour: ProblemPoint, distance: float) -> list[BorrowedConfig]:
        if neighbour.key not in self._finalists_of:
            self._finalists_of[neighbour.key] = list(self._finalists(neighbour))
        return [lend(distance=distance) for lend in self._finalists_of[neighbour.key]]

    def _finalists(self, neighbour: ProblemPoint) -> Iterator[partial[BorrowedConfig]]:
        if not (ranking := self._reader.results_of(neighbour.key).ranking):
            return
        # A config that failed on any problem is not lent, since nobody has checked it on the borrower's.
        failed = set(self._session.scalars(_FAILED, {"key": neighbour.key}))
        for result in ranking.contenders:
            if result.id not in failed and (family := self._family(result, neighbour)):
                config = tuple(result.summary["config"].items())
                yield partial(
                    BorrowedConfig, result, neighbour, family, result.uploaded, config, ranking.behind(result)
                )

    def _family(self, result: Result, neighbour: ProblemPoint) -> Family[Any] | None:
        version = (result.op, result.kernel, result.kernel_digest)
        if version not in self._families:
            self._families[version] = family_of(self._session, result.job_id, result.kernel, neighbour.problem)
        return self._families[version]

    def _estimate_us(self, offer: BorrowedConfig, point: ProblemPoint) -> float | None:
        """None where the config is not legal."""
        if not offer.uploaded:
            return _remembered_us(offer.family, offer.config, point, self._device)
        # A user's kernel claims other sizes, but only the options that it was tuned with.
        tuned = offer.neighbour.problem
        with suppress(ValueError):
            if tuned.resized({name: getattr(point.problem, name) for name in tuned.sizes}) == point.problem:
                return _estimated_us(offer.family, offer.config, point, self._device)
        return None

    def _promise(self, offered: list[BorrowedConfig], target: ProblemPoint) -> dict[BorrowedConfig, float]:
        """How far behind each was where it was measured, times the ground that its family expects it to lose.

        A family's estimate knows of half-empty tiles and waves, which a distance does not. Only ratios of it are used.
        Where a lender's measurement contradicts it, that error carries over in full next door, and not at all a
        doubling away.
        """
        handicaps = self._handicaps(offered, target)
        near = dict.fromkeys(offer.neighbour for offer in offered if offer.distance < 1)
        for neighbour in list(near)[:_MOST_CORRECTED]:
            for offer, there in self._handicaps(offered, neighbour).items():
                if offer.neighbour == neighbour:
                    handicaps[offer] /= there ** (1 - offer.distance)
        return {offer: max(1.0, offer.behind * handicaps[offer]) * (1 + _DOUBT * offer.distance) for offer in offered}

    def _handicaps(self, offered: list[BorrowedConfig], point: ProblemPoint) -> dict[BorrowedConfig, float]:
        """Each one's estimated time at the place over the least of them; 1 where a family makes no estimate."""
        costs_us = {offer: cost_us for offer in offered if (cost_us := self._estimate_us(offer, point)) is not None}
        least_us = min(filter(None, costs_us.values()), default=1.0)
        return {offer: cost_us / least_us or 1.0 for offer, cost_us in costs_us.items()}

    def _fold(self, point: ProblemPoint, among: Neighbourhood) -> _Fold | None:
        if point.key not in self._folds:
            self._folds[point.key] = self._leave_out(point, among)
        return self._folds[point.key]

    def _leave_out(self, point: ProblemPoint, among: Neighbourhood) -> _Fold | None:
        """The first offer that a job on this problem happened to time, against its best in the same job and stage."""
        ranking = self._reader.results_of(point.key).ranking
        if not ranking or not (offers := self.offers(point, among)):
            return None
        best = ranking.winner.candidate
        timed = select(TrialRow.job_id, TrialRow.attempt, TrialRow.stage, TrialRow.candidate, TrialRow.median_us).where(
            TrialRow.job_id.in_({each.job_id for each in ranking.contenders}),
            TrialRow.candidate.in_({best, *(offer.result.candidate for offer in offers)}),
            TrialRow.median_us.is_not(None),
        )
        rounds: dict[tuple[int, int, str], dict[str, float]] = {}
        for row in self._session.execute(timed):
            rounds.setdefault((row.job_id, row.attempt, row.stage), {})[row.candidate] = row.median_us
        finals_first = [rounds[key] for key in sorted(rounds, key=lambda key: (key[2], -key[0])) if best in rounds[key]]
        for offer in offers:
            for times_us in finals_first:
                if offer.result.candidate in times_us:
                    return _Fold(offer.distance, max(1.0, times_us[offer.result.candidate] / times_us[best]))
        return None
