"""Reads what a tuned problem offers to others: its finalists, and how its job's timings compared with the estimates.

A process keeps that until the problem's results change, since many lookups share the same neighbours.
"""

import math
import threading
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Self

from cachetools import LRUCache
from sqlalchemy import select

from tilewright.kernels.catalog import by_name
from tilewright.kernels.device import Device
from tilewright.kernels.family import Family
from tilewright.kernels.legality import meets_rules
from tilewright.service.db import invalidation
from tilewright.service.db.tables import JobRow, TrialRow
from tilewright.service.lookup.distance import ProblemPoint
from tilewright.service.lookup.reader import ResultReader
from tilewright.service.results.selection import Ranking
from tilewright.service.results.stored import Result
from tilewright.service.results.uploads import Upload

_MOST_JOBS = 3  # of one problem, whose trials are read
_MOST_TIMINGS = 200  # of one problem

_lock = threading.Lock()
_neighbours: LRUCache[Hashable, "Neighbour | None"] = LRUCache(512)
_user_families: LRUCache[Hashable, Family[Any]] = LRUCache(64)


@lru_cache(maxsize=4096, typed=True)
def _shared_pair(name: str, value: Any) -> tuple[str, Any]:
    """Return one object for equal pairs, since tens of thousands of configs are kept."""
    return name, value


@dataclass(frozen=True, slots=True)
class Variant:
    """One config of one family."""

    family: Family[Any]
    values: tuple[tuple[str, Any], ...]

    @classmethod
    def of(cls, family: Family[Any], config: Mapping[str, Any]) -> Self:
        return cls(family, tuple(_shared_pair(*pair) for pair in sorted(config.items())))

    @property
    def config(self) -> dict[str, Any]:
        return dict(self.values)


@dataclass(frozen=True, eq=False)
class Finalist:
    result: Result
    variant: Variant
    point: ProblemPoint  # on which it was measured
    slowdown: float  # its score over the winner's


@dataclass(frozen=True, eq=False)
class Neighbour:
    """A tuned problem. Objects are compared by identity, so that one stands for one state of its results."""

    point: ProblemPoint
    finalists: list[Finalist]
    slowdowns: dict[Variant, float] = field(repr=False)  # of every config that was timed, against the winner

    @property
    def searched(self) -> bool:
        """False if a config was only checked here, so that nothing is known of how good it is."""
        return len(self.slowdowns) > 1 or not all(each.result.check_only for each in self.finalists)


@lru_cache(maxsize=50_000)
def estimate_us(variant: Variant, point: ProblemPoint, device: Device) -> float | None:
    """Return the family's estimate, which is 0 if it makes none; or None if its rules exclude the config."""
    family, problem, config = variant.family, point.problem, variant.config
    try:
        if family.unfit(problem, device) or not meets_rules(family, problem, config, device):
            return None
        return family.cost_us(problem, config, device)
    except (ArithmeticError, LookupError, ValueError, TypeError):  # a config of another revision
        return None


def read(reader: ResultReader, points: Sequence[ProblemPoint]) -> list[Neighbour]:
    """Return those of the problems that have a winner for the reader's question, in the same order."""
    topics = {point: invalidation.of_problem(point.key) for point in points}
    stamps = invalidation.stamps(reader.session, [invalidation.LOOKUPS, *topics.values()])
    shared = reader.session.get_bind().engine.pool, reader.identity, stamps.get(invalidation.LOOKUPS)
    keys = {point: (shared, point.key, stamps.get(topic)) for point, topic in topics.items()}
    with _lock:
        found = {point: _neighbours[key] for point, key in keys.items() if key in _neighbours}
    reader.prefetch(point.key for point in points if point not in found)
    for point in points:
        if point not in found:
            ranking = reader.results_of(point.key).ranking
            found[point] = _neighbour(reader, point, ranking) if ranking else None
            with _lock:
                _neighbours[keys[point]] = found[point]
    return [neighbour for point in points if (neighbour := found[point])]


def _neighbour(reader: ResultReader, point: ProblemPoint, ranking: Ranking) -> Neighbour:
    finalists, families = [], dict(by_name(point.problem.op))
    for result in ranking.contenders:
        if result.uploaded:
            families[result.kernel] = _user_family(reader, result, point)
        if family := families.get(result.kernel):
            variant = Variant.of(family, result.summary["config"])
            finalists.append(Finalist(result, variant, point, ranking.behind(result)))
    slowdowns: dict[Variant, float] = {}
    if reader.question.objective == "time":  # screening measures no energy
        for kernel, config, slowdown in _screened(reader, finalists):
            if kernel in families:
                slowdowns.setdefault(Variant.of(families[kernel], config), slowdown)
    return Neighbour(point, finalists, slowdowns | {each.variant: each.slowdown for each in finalists})


def _screened(reader: ResultReader, finalists: Sequence[Finalist]) -> Iterable[tuple[str, dict[str, Any], float]]:
    """Return screened configs with their slowdowns. The finalists that an attempt screened too give its scale."""
    known = {each.result.candidate: each.slowdown for each in finalists}
    job_ids = sorted({each.result.job_id for each in finalists})[-_MOST_JOBS:]
    columns = (TrialRow.job_id, TrialRow.attempt, TrialRow.candidate, TrialRow.kernel, TrialRow.config)
    query = select(*columns, TrialRow.median_us).where(
        TrialRow.job_id.in_(job_ids), TrialRow.stage == "screen", TrialRow.median_us.is_not(None)
    )
    attempts = defaultdict(list)
    for row in reader.session.connection().execute(query.order_by(TrialRow.median_us).limit(_MOST_TIMINGS)).all():
        attempts[row.job_id, row.attempt].append(row)
    for _, rows in sorted(attempts.items(), reverse=True):
        if scales_us := [row.median_us / known[row.candidate] for row in rows if row.candidate in known]:
            winner_us = math.prod(scales_us) ** (1 / len(scales_us))
            yield from ((row.kernel, row.config, max(1.0, row.median_us / winner_us)) for row in rows)


def _user_family(reader: ResultReader, result: Result, point: ProblemPoint) -> Family[Any]:
    """Return the kernel that a result's job searched. Problems that differ only in their sizes share one family."""
    upload, problem = reader.session.get_one(JobRow, result.job_id).upload, point.problem
    assert upload
    options = {name: value for name, value in problem.own_fields().items() if name not in problem.sizes}
    with _lock:
        family = _user_families.get(key := (upload.fingerprint, repr(options)))
    family = family or Upload.stored(upload, problem).build()
    with _lock:
        return _user_families.setdefault(key, family)
