"""Lets `GET /api/v1/best` borrow a config with no read of the database, from regions that earlier lookups have read.

They are dropped by the same rule as cached nearest answers: at any change of results, devices or users' kernels.
"""

import threading
import time
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakValueDictionary

from cachetools import LRUCache
from sqlalchemy.orm import Session

from tilewright.kernels.catalog import AnyProblem
from tilewright.protocol.lookups import Best, Question
from tilewright.service.db import cache_invalidation
from tilewright.service.db.engine import Database
from tilewright.service.lookup.borrowing.choice import Region
from tilewright.service.lookup.distance import ProblemPoint
from tilewright.service.lookup.problem_index import Neighbourhood
from tilewright.service.lookup.resolver import Resolver
from tilewright.service.lookup.result_reader import ResultReader

_MOST_QUESTIONS = 64
_MOST_KINDS = 256  # for one question
_TOPICS = cache_invalidation.RESULTS, cache_invalidation.LOOKUPS, cache_invalidation.DEVICES


@dataclass(frozen=True)
class _Kind:
    """The tuned problems of one kind, and those of their regions that have been read since `read_at`."""

    read_at: float
    question: Question
    neighbourhood: Neighbourhood
    # Held weakly, so that the limit on the process's regions is the only one.
    regions: WeakValueDictionary[tuple[int, ...], Region] = field(default_factory=WeakValueDictionary)


class Untuned(NamedTuple):
    """A problem that has no result of its own, and the region that it borrows from first."""

    question: Question
    target: ProblemPoint
    region: Region


class KeptRegions:
    """`asked` stands for a question: it is the query's parameters, which need not be parsed again."""

    def __init__(self, database: Database) -> None:
        self._database, self._lock = database, threading.Lock()
        self._kinds: LRUCache[Hashable, LRUCache[tuple[str, ...], _Kind]] = LRUCache(_MOST_QUESTIONS)

    def find(self, asked: Hashable, problem: AnyProblem, key: str) -> Untuned | None:
        """Return what the problem borrows from, if it is surely untuned and its region is kept."""
        if asked not in self._kinds:
            return None
        target = ProblemPoint.of(problem, key)
        if not (kind := self._current(asked, target)) or key in kind.neighbourhood.keys:
            return None
        region = kind.regions.get(kind.neighbourhood.region(target))
        return Untuned(kind.question, target, region) if region else None

    def read(self, asked: Hashable, problem: AnyProblem, question: Question) -> Best:
        """Look a problem up in the database, and keep the region that it borrowed from. Raises NotFound."""
        return self._database.read(self._read, time.monotonic(), asked, problem, question)

    def _read(self, session: Session, began: float, asked: Hashable, problem: AnyProblem, question: Question) -> Best:
        resolver = Resolver(reader := ResultReader(session, question))
        best, target = resolver.best(problem), ProblemPoint.of(problem)
        if best.match == "nearest" and (neighbourhood := reader.neighbourhood(target)):
            kind, places = self._current(asked, target), neighbourhood.region(target)
            if not kind or kind.neighbourhood is not neighbourhood or kind.read_at > began:
                kind = _Kind(began, question, neighbourhood)
            kind.regions[places] = resolver.borrower.region(neighbourhood, places)
            with self._lock:
                self._kinds.setdefault(asked, LRUCache(_MOST_KINDS))[target.kind] = kind
        return best

    def _current(self, asked: Hashable, target: ProblemPoint) -> _Kind | None:
        with self._lock:
            kinds = self._kinds.get(asked)
            kind = kinds.get(target.kind) if kinds else None
        return kind if kind and not self._database.changes.since(kind.read_at, *_TOPICS) else None
