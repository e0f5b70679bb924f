"""The stored results that may answer one question, read once for however many problems are asked about."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from sqlalchemy import bindparam, func, select
from sqlalchemy.orm import Session

from tilewright.kernels.catalog import AnyProblem, by_name, parse_problem
from tilewright.kernels.family import Family
from tilewright.protocol.lookups import Question
from tilewright.service.db.tables import FaultRow, JobRow, ResultRow
from tilewright.service.lookup.distance import ProblemPoint
from tilewright.service.results.selection import choose
from tilewright.service.results.staleness import CurrentDevice
from tilewright.service.results.uploads import Upload

_WITH_FAULTS = (
    select(ResultRow, FaultRow)
    .outerjoin(
        FaultRow,
        (FaultRow.problem_key == ResultRow.problem_key)
        & (FaultRow.device_model == ResultRow.device_model)
        & (FaultRow.candidate == ResultRow.candidate),
    )
    .where(ResultRow.problem_key == bindparam("key"))
    .where(ResultRow.device_model == bindparam("device_model"), ResultRow.cache == bindparam("cache"))
)


@dataclass(frozen=True)
class ProblemResults:
    """One problem's results, oldest first."""

    served: ResultRow | None
    usable: Sequence[ResultRow]  # the fresh ones, or the stale ones if there are no others
    fault: FaultRow | None  # what barred the latest winner
    unmet: bool  # whether the question's demands ruled some out


def family_of(session: Session, job_id: int, kernel: str, problem: AnyProblem) -> Family[Any] | None:
    """The kernel that a job searched on a problem: a user's as it was then, a built-in one as it is now."""
    if upload := session.get_one(JobRow, job_id).upload:
        return Upload.stored(upload, problem).build()
    return by_name(problem.op).get(kernel)


class ResultReader:
    def __init__(self, session: Session, question: Question) -> None:
        self.session, self.question, self.current = session, question, CurrentDevice(session, question.device)
        self._scope = {"device_model": self.current.model, "cache": question.cache}
        self._results: dict[str, ProblemResults] = {}
        self._points: dict[tuple[str, str], list[ProblemPoint]] = {}

    def results_of(self, problem_key: str) -> ProblemResults:
        if problem_key not in self._results:
            self._results[problem_key] = self._read(problem_key)
        return self._results[problem_key]

    def _read(self, problem_key: str) -> ProblemResults:
        question = self.question
        found = self.session.execute(_WITH_FAULTS, {"key": problem_key, **self._scope})
        wanted = [
            (result, fault)
            for result, fault in sorted(found, key=lambda row: row[0].id)
            if question.kernel in (None, result.kernel) and not (question.built_in and result.uploaded)
        ]
        sound = [result for result, fault in wanted if fault is None]
        fit = [each for each in sound if question.met_by(each.summary["repeatable"], each.summary.get("max_error"))]
        usable = [each for each in fit if not self.current.stale_reason(each)] or fit
        fault = next((fault for result, fault in reversed(wanted) if result.won), None)
        return ProblemResults(choose(usable) if usable else None, usable, fault, len(fit) < len(sound))

    def points(self, like: AnyProblem) -> list[ProblemPoint]:
        """The tuned problems of the same operation and type."""
        if (like.op, like.dtype) not in self._points:
            self._points[like.op, like.dtype] = self.tuned(op=like.op, dtype=like.dtype)
        return self._points[like.op, like.dtype]

    def tuned(self, **columns: str) -> list[ProblemPoint]:
        """The problems that have a result, in the order in which they were first tuned."""
        jobs = select(func.min(ResultRow.job_id)).filter_by(**columns, **self._scope)
        problems = select(JobRow.problem).where(JobRow.id.in_(jobs.group_by(ResultRow.problem_key)))
        return [_point(json.dumps(fields)) for fields in self.session.scalars(problems.order_by(JobRow.id))]


@lru_cache(maxsize=20_000)
def _point(fields_json: str) -> ProblemPoint:
    return ProblemPoint.of(parse_problem(json.loads(fields_json)))
