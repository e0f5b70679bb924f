"""Keeps the answers for the latest tuned problems ready in memory, so that even a first lookup reads no database.

It holds only answers to plain questions, which name at most a device. Each is dropped by the same rule as a cached one.
For nearest matches, it reads the regions around the latest problems, and chooses configs for the lengths between them.
"""

import asyncio
import logging
import math
import time
from collections.abc import Hashable
from itertools import islice

from cachetools import LRUCache
from sqlalchemy.orm import Session

from tilewright.protocol.lookups import Question
from tilewright.service.db import cache_invalidation
from tilewright.service.db.engine import AWAY, Database
from tilewright.service.errors import Refusal
from tilewright.service.fleet import device_cache
from tilewright.service.lookup import resolver
from tilewright.service.lookup.borrowing import length_classes
from tilewright.service.lookup.borrowing.region_finder import Borrower
from tilewright.service.lookup.distance import ProblemPoint
from tilewright.service.lookup.encoded_answer import EncodedAnswer
from tilewright.service.lookup.problem_index import TunedProblem
from tilewright.service.lookup.result_reader import ResultReader

MOST_PROBLEMS = 50_000  # shared among the device models
PAUSE_S = 1.0
STILL_S = 5.0  # regions are read once no result has come for so long
_AT_ONCE = 50
_REGIONS_AROUND = 200  # problems
_MOST_REGIONS = 16
_MOST_LIKELY = 2000  # untuned problems whose choice is made ahead
_REST_FACTOR = 3  # so that it takes at most a quarter of the process's time
_log = logging.getLogger(__name__)


class Preloader:
    """`get` and `run` belong to the event loop."""

    def __init__(self, database: Database) -> None:
        self._database, self._changes = database, database.changes
        # Selectors that mean devices of one `CurrentDevice.version` get the same answers.
        self._versions: LRUCache[str | None, tuple[float, str]] = LRUCache(4096)
        self._answers: dict[tuple[str, str], tuple[float, EncodedAnswer | None]] = {}

    def get(self, selector: str | None, problem_key: str) -> EncodedAnswer | None:
        """Return the exact answer for a problem on the devices that a selector means, if it is ready."""
        resolved_at, version = self._versions.get(selector, (-math.inf, ""))
        if self._changes.since(resolved_at, cache_invalidation.LOOKUPS, cache_invalidation.DEVICES):
            return None
        return self._answers[version, problem_key][1] if self._is_current((version, problem_key)) else None

    def learn(self, selector: str | None, version: str, resolved_at: float) -> None:
        """Note what a selector meant to a read of the database that began at `resolved_at`."""
        self._versions[selector] = resolved_at, version

    async def run(self) -> None:
        began, regions_read = -math.inf, False
        while True:
            try:
                await asyncio.to_thread(self._database.read, self._changes.check)
                if self._changes.since(began, cache_invalidation.RESULTS, cache_invalidation.LOOKUPS):
                    moment = time.monotonic()
                    await self._refresh(began)
                    began, regions_read = moment, False
                elif not regions_read and time.monotonic() > began + STILL_S:
                    await self._read_regions()
                    regions_read = True
            except (*AWAY, Refusal):
                pass  # requests meet the error too, and it is tried again
            except Exception:
                _log.exception("cannot preload answers; lookups read the database instead")
                return
            await asyncio.sleep(PAUSE_S)

    def _is_current(self, key: tuple[str, str]) -> bool:
        read_at, _ = self._answers.get(key, (-math.inf, None))
        return not self._changes.since(read_at, cache_invalidation.of_problem(key[1]), cache_invalidation.LOOKUPS)

    async def _refresh(self, since: float) -> None:
        """Read the answers again whose topics have changed since the last complete pass began."""
        if (
            everything := self._changes.since(since, cache_invalidation.LOOKUPS)
            or len(self._answers) > 1.1 * MOST_PROBLEMS
        ):
            self._answers.clear()
        changed = self._changes.topics_since(since)
        for model, problems in (await asyncio.to_thread(self._database.read, _latest)).items():
            missing = [each for each in problems if everything or each.topic in changed]
            for start in range(0, len(missing), _AT_ONCE):
                read_at, some = time.monotonic(), missing[start : start + _AT_ONCE]
                found = await asyncio.to_thread(self._database.read, _encoded, model, some)
                self._answers |= {key: (read_at, answer) for key, answer in found.items()}
                await asyncio.sleep(_REST_FACTOR * (time.monotonic() - read_at))

    async def _read_regions(self) -> None:
        latest = await asyncio.to_thread(self._database.read, _latest)
        for model, problems in latest.items():
            likely = await asyncio.to_thread(self._database.read, _likely, model, problems[:_REGIONS_AROUND])
            for start in range(0, min(len(likely), _MOST_LIKELY // len(latest)), _AT_ONCE):
                began = time.monotonic()
                await asyncio.to_thread(self._database.read, _borrow, model, likely[start : start + _AT_ONCE])
                await asyncio.sleep(_REST_FACTOR * (time.monotonic() - began))


def _latest(session: Session) -> dict[str, list[TunedProblem]]:
    """Return the latest tuned problems of each device model in the fleet."""
    models = {each.environment.device_model for each in device_cache.of(session).devices}
    most = MOST_PROBLEMS // max(1, len(models))
    return {model: ResultReader(session, Question(device=model)).index.newest_first()[:most] for model in models}


def _encoded(session: Session, model: str, tuned: list[TunedProblem]) -> dict[tuple[str, str], EncodedAnswer | None]:
    reader = ResultReader(session, Question(device=model))
    problems = {point.key: point.problem for point in reader.index.points(session, tuned)}
    found, version = resolver.exact_matches(reader, problems), reader.current.version
    return {(version, key): EncodedAnswer.of(key, found[key]) if key in found else None for key in problems}


def _likely(session: Session, model: str, tuned: list[TunedProblem]) -> list[ProblemPoint]:
    """Return a problem in each of these problems' regions, and then one for each class of lengths between them."""
    reader = ResultReader(session, Question(device=model))
    regions: dict[Hashable, list[ProblemPoint]] = {}
    for point in reader.index.points(session, tuned):
        if neighbourhood := reader.neighbourhood(point):
            regions.setdefault((point.kind, neighbourhood.region(point)), []).append(point)
    kept = list(regions.values())[:_MOST_REGIONS]
    between = islice(length_classes.between([point.problem for own in kept for point in own]), _MOST_LIKELY)
    return [own[0] for own in kept] + [ProblemPoint.of(problem) for problem in between]


def _borrow(session: Session, model: str, targets: list[ProblemPoint]) -> None:
    """The answers are of no use, but the process keeps what went into them."""
    borrower = Borrower(ResultReader(session, Question(device=model)))
    for target in targets:
        borrower.borrow(target)
