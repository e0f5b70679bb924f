"""Reads what a tuned problem offers to others: the configs that were timed on it, with their times.

A process keeps that until the problem's results change, since many lookups share the same neighbours.
"""

import statistics
import sys
import threading
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any, NamedTuple

from cachetools import LRUCache
from sqlalchemy import bindparam, select

from tilewright.kernels.catalog import by_name
from tilewright.kernels.family import Family
from tilewright.protocol.lookups import Best
from tilewright.service.db import cache_invalidation
from tilewright.service.db.tables import JobRow, TrialRow
from tilewright.service.lookup import evidence
from tilewright.service.lookup.distance import ProblemPoint
from tilewright.service.lookup.result_reader import ResultReader
from tilewright.service.results.later_versions import Version
from tilewright.service.results.result_rows import Result
from tilewright.service.results.uploaded_kernels import Upload
from tilewright.service.results.winner_selection import Ranking

_MOST_JOBS = 3  # of one problem, whose trials are read
_MOST_TIMINGS = 200  # of one job
_OF_JOB = TrialRow.job_id == bindparam("job")
_SCREENED = (
    select(TrialRow.candidate, TrialRow.kernel, TrialRow.config, TrialRow.median_us, TrialRow.details)
    .where(_OF_JOB, TrialRow.stage == "screen", TrialRow.median_us.is_not(None))
    .where(TrialRow.attempt == select(JobRow.attempt).where(JobRow.id == bindparam("job")).scalar_subquery())
    .where(
        TrialRow.candidate.not_in(select(TrialRow.candidate).where(_OF_JOB, TrialRow.status != "ok").correlate(None))
    )
    .order_by(TrialRow.median_us, TrialRow.id)
    .limit(_MOST_TIMINGS)
)

_lock = threading.Lock()
_neighbours: LRUCache[Hashable, "Neighbour | None"] = LRUCache(512)
_user_families: LRUCache[Hashable, Family[Any]] = LRUCache(64)


@dataclass(frozen=True, slots=True)
class Variant:
    """One config of one family."""

    family: Family[Any]
    values: tuple[tuple[str, Any], ...]
    config: Mapping[str, Any] = field(compare=False)  # the same, by name

    @classmethod
    def of(cls, family: Family[Any], config: Mapping[str, Any]) -> "Variant":
        return _shared_variant(family, *chain.from_iterable(sorted(config.items())))


@lru_cache(maxsize=8192, typed=True)
def _shared_variant(family: Family[Any], *words: Any) -> Variant:
    """Return one object for equal configs, given as names and values in turn, since neighbours time the same ones."""
    config = dict(zip(map(sys.intern, words[::2]), words[1::2], strict=True))
    return Variant(family, tuple(config.items()), config)


class Screening(NamedTuple):
    """The fields of an answer in which a config that was only screened differs from its job's finalist."""

    median_us: float
    interval_us: tuple[float, float]
    checks: tuple[str, ...]
    repeatable: bool | None
    max_error: float | None


@dataclass(frozen=True, eq=False, slots=True)
class Timing:
    """A config that passed its checks on a tuned problem, and its time there."""

    variant: Variant
    candidate: str
    point: ProblemPoint
    slowdown: float  # its score over the winner's
    uploaded: bool
    finalist: Best  # its own answer or, if it was only screened, that of a finalist of the same kernel and job
    screening: Screening | None = None

    def served(self, **changes: object) -> Best:
        """Return its answer, with some fields changed. A screened config has the baseline of its job's finals."""
        if own := self.screening:
            speedup = self.finalist.baseline_us and self.finalist.baseline_us / own.median_us
            changes |= own._asdict() | {"config": dict(self.variant.config), "checks": list(own.checks)}
            changes |= {"speedup": speedup, "vendor_faster": None if speedup is None else speedup < 1}
            changes |= {"check_only": True, "roofline": None, "energy": None}
        return self.finalist.model_copy(update=changes)


@dataclass(frozen=True, eq=False)
class Neighbour:
    """A tuned problem. Objects are compared by identity, so that one stands for one state of its results."""

    point: ProblemPoint
    timings: dict[Variant, Timing] = field(repr=False)

    @property
    def searched(self) -> bool:
        """False if a config was only checked here, so that nothing is known of how good it is."""
        return len(self.timings) > 1 or not all(each.finalist.check_only for each in self.timings.values())

    @cached_property
    def stale(self) -> dict[str, tuple[Version, Mapping[str, Any]]]:
        """The version and config of each stale timing, by its candidate."""
        op = self.point.problem.op
        return {
            each.candidate: (Version(op, best.kernel, best.kernel_digest, each.uploaded), each.variant.config)
            for each in self.timings.values()
            if (best := each.finalist).stale
        }


def read(reader: ResultReader, points: Sequence[ProblemPoint]) -> list[Neighbour]:
    """Return those of the problems that have a winner for the reader's question, in the same order."""
    topics = {point: cache_invalidation.of_problem(point.key) for point in points}
    stamps = cache_invalidation.stamps(reader.session, [cache_invalidation.LOOKUPS, *topics.values()])
    shared = reader.session.get_bind().engine.pool, reader.identity, stamps.get(cache_invalidation.LOOKUPS)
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
    finalists, built_in = [], by_name(point.problem.op)
    for result in ranking.contenders:
        if family := _user_family(reader, result, point) if result.uploaded else built_in.get(result.kernel):
            variant = Variant.of(family, result.summary["config"])
            served = evidence.of_result(reader.current, result, point.problem, [])
            finalists.append(Timing(variant, result.candidate, point, ranking.behind(result), result.uploaded, served))
    screened = _screened(reader, finalists) if reader.question.objective == "time" else []  # which measures no energy
    return Neighbour(point, {each.variant: each for each in (*screened, *finalists)})


def _screened(reader: ResultReader, finalists: Sequence[Timing]) -> Iterator[Timing]:
    """Yield the screened configs of the finalists' jobs and kernels, oldest job first. The finalists give the scale."""
    for job_id in sorted({each.finalist.job_id for each in finalists})[-_MOST_JOBS:]:
        own = {each.candidate: each for each in finalists if each.finalist.job_id == job_id}
        by_kernel = {each.finalist.kernel: each for each in own.values()}
        rows = reader.session.connection().execute(_SCREENED, {"job": job_id}).all()
        if scales_us := [row.median_us / own[row.candidate].slowdown for row in rows if row.candidate in own]:
            winner_us = statistics.geometric_mean(scales_us)
            for row in rows:
                if beside := by_kernel.get(row.kernel):
                    yield replace(
                        beside,
                        variant=Variant.of(beside.variant.family, row.config),
                        candidate=sys.intern(row.candidate),
                        slowdown=max(1.0, row.median_us / winner_us),
                        screening=_screening(row.median_us, row.details),
                    )


def _screening(median_us: float, details: Mapping[str, Any]) -> Screening:
    low_us, high_us = details.get("interval_us") or (median_us, median_us)
    checks = tuple(map(sys.intern, details.get("checks", ())))
    return Screening(median_us, (low_us, high_us), checks, details.get("repeatable"), details.get("max_error"))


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
