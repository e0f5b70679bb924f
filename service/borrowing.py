"""A config for an untuned problem, taken from its neighbours, and how well that has worked for the tuned ones."""

import statistics
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

from sqlalchemy import select

from tilewright.kernels.device import Device
from tilewright.kernels.family import Family
from tilewright.service.archive import Archive, family_of
from tilewright.service.neighbours import Place
from tilewright.service.tables import FaultRow, ResultRow, TrialRow

LEAST_FOLDS = 5
_MOST_FOLDS = 32
_MOST_LENDERS = 32
_MOST_ASKED = 200
_EXTRAPOLATION = 1.0  # a slowdown is predicted up to so many doublings beyond the furthest fold
_REACH = 4.0  # lenders lie within so many doublings beyond the nearest one
_DOUBT = 0.02  # the slowdown that is assumed for each doubling of distance
_MOST_CORRECTED = 4  # lenders


_Config = tuple[tuple[str, Any], ...]


@dataclass(frozen=True, eq=False)
class Loan:
    result: ResultRow
    lender: Place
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


def _estimated_us(family: Family[Any], config: _Config, place: Place, device: Device) -> float | None:
    problem, values = place.problem, dict(config)
    try:
        legal = not family.unfit(problem, device) and family.legal(problem, values, device)
        return family.cost_us(problem, values, device) if legal else None
    except (LookupError, ArithmeticError, ValueError):  # an earlier version's parameters, or a rule with no value here
        return None


# Leaving each problem out asks about the same few thousand pairs in every lookup.
_remembered_us = lru_cache(maxsize=50_000)(_estimated_us)


class Lenders:
    def __init__(self, archive: Archive) -> None:
        self._archive, self._session, self._device = archive, archive.session, archive.present.device
        self._families: dict[tuple[str, str, str], Family[Any] | None] = {}
        self._stock: dict[str, list[partial[Loan]]] = {}
        self._folds: dict[str, _Fold | None] = {}

    def offers(self, target: Place) -> list[Loan]:
        """The neighbours' finalists that are legal on the target, the most promising first."""
        loans: list[Loan] = []
        lenders = 0
        for distance, lender in self._around(target)[:_MOST_ASKED]:
            if lenders == _MOST_LENDERS or (loans and distance > loans[0].distance + _REACH):
                break
            if own := [each for each in self._loans(lender, distance) if self._estimate_us(each, target) is not None]:
                loans += own
                lenders += 1
        loans = [loan for loan in loans if not self._archive.present.outdates(loan.result)] or loans
        return sorted(loans, key=self._promise(loans, target).__getitem__)

    def expected_slowdown(self, target: Place, distance: float) -> float | None:
        """The median over the tuned problems nearby that had to borrow from about as far."""
        nearby = (self._fold(place) for _, place in self._around(target)[:_MOST_FOLDS])
        folds = sorted((fold for fold in nearby if fold), key=lambda fold: abs(fold.distance - distance))
        if len(folds) < LEAST_FOLDS or distance > max(fold.distance for fold in folds) + _EXTRAPOLATION:
            return None
        return statistics.median(fold.slowdown for fold in folds[: max(LEAST_FOLDS, len(folds) // 2)])

    def _around(self, target: Place) -> list[tuple[float, Place]]:
        others = (each for each in self._archive.places(target.problem) if each.kind == target.kind)
        pairs = [(target.distance(each), each) for each in others if each.key != target.key]
        return sorted(pairs, key=lambda pair: pair[0])

    def _loans(self, lender: Place, distance: float) -> list[Loan]:
        if lender.key not in self._stock:
            self._stock[lender.key] = list(self._finalists(lender))
        return [lend(distance=distance) for lend in self._stock[lender.key]]

    def _finalists(self, lender: Place) -> Iterator[partial[Loan]]:
        shelf = self._archive.shelf(lender.key)
        if not (served := shelf.served):
            return
        alike = (served.environment_id, served.check_only)
        latest = {each.candidate: each for each in shelf.usable if (each.environment_id, each.check_only) == alike}
        for result in latest.values():
            if result.candidate not in self._caught and (family := self._family(result, lender)):
                config, behind = tuple(result.summary["config"].items()), max(1.0, result.median_us / served.median_us)
                yield partial(Loan, result, lender, family, result.uploaded, config, behind)

    @cached_property
    def _caught(self) -> set[str]:
        """A config that failed on any problem is not lent, since nobody has checked it on the borrower's."""
        return set(
            self._session.scalars(select(FaultRow.candidate).filter_by(device_model=self._archive.present.model))
        )

    def _family(self, result: ResultRow, lender: Place) -> Family[Any] | None:
        version = (result.op, result.kernel, result.kernel_digest)
        if version not in self._families:
            self._families[version] = family_of(self._session, result.job_id, result.kernel, lender.problem)
        return self._families[version]

    def _estimate_us(self, loan: Loan, place: Place) -> float | None:
        """None where the config is not legal."""
        if not loan.uploaded:
            return _remembered_us(loan.family, loan.config, place, self._device)
        # A user's kernel claims other sizes, but only the options that it was tuned with.
        tuned = loan.lender.problem
        with suppress(ValueError):
            if tuned.resized({name: getattr(place.problem, name) for name in tuned.sizes}) == place.problem:
                return _estimated_us(loan.family, loan.config, place, self._device)
        return None

    def _promise(self, loans: list[Loan], target: Place) -> dict[Loan, float]:
        """How far behind each was where it was measured, times the ground that its family expects it to lose.

        A family's estimate knows of half-empty tiles and waves, which a distance does not. Only ratios of it are used.
        Where a lender's measurement contradicts it, that error carries over in full next door, and not at all a
        doubling away.
        """
        handicaps = self._handicaps(loans, target)
        near = dict.fromkeys(loan.lender for loan in loans if loan.distance < 1)
        for lender in list(near)[:_MOST_CORRECTED]:
            for loan, there in self._handicaps(loans, lender).items():
                if loan.lender == lender:
                    handicaps[loan] /= there ** (1 - loan.distance)
        return {loan: max(1.0, loan.behind * handicaps[loan]) * (1 + _DOUBT * loan.distance) for loan in loans}

    def _handicaps(self, loans: list[Loan], place: Place) -> dict[Loan, float]:
        """Each one's estimated time at the place over the least of them; 1 where a family makes no estimate."""
        costs_us = {loan: cost_us for loan in loans if (cost_us := self._estimate_us(loan, place)) is not None}
        least_us = min(filter(None, costs_us.values()), default=1.0)
        return {loan: cost_us / least_us or 1.0 for loan, cost_us in costs_us.items()}

    def _fold(self, place: Place) -> _Fold | None:
        if place.key not in self._folds:
            self._folds[place.key] = self._leave_out(place)
        return self._folds[place.key]

    def _leave_out(self, place: Place) -> _Fold | None:
        """The first offer that a job on this problem happened to time, against its best in the same job and stage."""
        shelf = self._archive.shelf(place.key)
        if not shelf.served or not (offers := self.offers(place)):
            return None
        best = shelf.served.candidate
        timed = select(TrialRow.job_id, TrialRow.attempt, TrialRow.stage, TrialRow.candidate, TrialRow.median_us).where(
            TrialRow.job_id.in_({each.job_id for each in shelf.usable}),
            TrialRow.candidate.in_({best, *(loan.result.candidate for loan in offers)}),
            TrialRow.median_us.is_not(None),
        )
        rounds: dict[tuple[int, int, str], dict[str, float]] = {}
        for row in self._session.execute(timed):
            rounds.setdefault((row.job_id, row.attempt, row.stage), {})[row.candidate] = row.median_us
        finals_first = [rounds[key] for key in sorted(rounds, key=lambda key: (key[2], -key[0])) if best in rounds[key]]
        for loan in offers:
            for times_us in finals_first:
                if loan.result.candidate in times_us:
                    return _Fold(loan.distance, max(1.0, times_us[loan.result.candidate] / times_us[best]))
        return None
