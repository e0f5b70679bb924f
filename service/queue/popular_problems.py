"""Queues a tuning for a problem that is looked up often and has only a doubtful borrowed config."""

import logging
import math
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from cachetools import TTLCache
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from tilewright.kernels.catalog import AnyProblem
from tilewright.protocol.lookups import Answer, Best, Lookups, Question
from tilewright.service.auth.scopes import Caller
from tilewright.service.db.engine import AWAY, Database
from tilewright.service.db.tables import QUEUED, JobRow
from tilewright.service.errors import Refusal
from tilewright.service.queue import retests

TOLERATED_SLOWDOWN = 1.12
PRIORITY = -100
MOST_QUEUED = 100  # since whoever may read can cause such jobs

_FORGOTTEN_AFTER_S = 86_400
_MOST_COUNTED = 10_000
_SERVICE = Caller.holding(None, "the service", ["submit"])  # so it runs no user's code
_log = logging.getLogger(__name__)


class PopularProblems:
    """Counts one process's lookups. With `tune_after` None, it does nothing."""

    def __init__(self, database: Database, tune_after: int | None) -> None:
        self._database, self._tune_after = database, tune_after
        self._counts: TTLCache[tuple[str, str], int] = TTLCache(_MOST_COUNTED, _FORGOTTEN_AFTER_S)
        self._lock, self._submitter = threading.Lock(), ThreadPoolExecutor(1, "popular")

    @property
    def counts(self) -> bool:
        return bool(self._tune_after)

    def counter(self, problem: AnyProblem, question: Question, best: Best | None) -> Callable[[], None] | None:
        """Return a function to call at each lookup that gets this answer, or None if such lookups do not count."""
        if not (self._tune_after and best) or best.verified or (best.slowdown_bound or math.inf) <= TOLERATED_SLOWDOWN:
            return None
        asked = question.model_dump(include=set(Question.model_fields)) | {"device": best.environment.device_model}
        return partial(self._count, (problem.key, repr(asked)), Lookups(problems=[problem], **asked), self._tune_after)

    def _count(self, key: tuple[str, str], lookups: Lookups, enough: int) -> None:
        with self._lock:
            self._counts[key] = count = self._counts.get(key, 0) + 1
        if count == enough:
            self._submitter.submit(self._queue, key, lookups)

    def close(self) -> None:
        self._submitter.shutdown(cancel_futures=True)

    def _queue(self, key: tuple[str, str], lookups: Lookups) -> None:
        miss = Answer(problem=lookups.problems[0], best=None)
        try:
            if self._database.read(_queued) < MOST_QUEUED:
                (answer,) = retests.queue_misses(self._database, lookups, [miss], _SERVICE, PRIORITY)
                _log.debug("%s is looked up often: %s", miss.problem, answer.reason or f"job {answer.job_id} tunes it")
        except (Refusal, *AWAY) as error:
            _log.warning("cannot queue a job for %s, which is looked up often: %s", miss.problem, error)
        finally:
            with self._lock:
                self._counts.pop(key, None)


def _queued(session: Session) -> int:
    own = (JobRow.rank == -PRIORITY) & JobRow.token_id.is_(None) & JobRow.once.is_not(None)
    return session.scalars(select(func.count()).where(QUEUED, own)).one()
