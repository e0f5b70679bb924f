"""The stored results that may answer one question, read once for however many problems are asked about."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from tilewright.kernels.catalog import AnyProblem, by_name
from tilewright.kernels.family import Family
from tilewright.protocol.lookups import Question
from tilewright.service.db.tables import JobRow, ResultRow
from tilewright.service.lookup import index
from tilewright.service.lookup.distance import ProblemPoint
from tilewright.service.lookup.index import ProblemIndex
from tilewright.service.results import faults
from tilewright.service.results.selection import Ranking, rank
from tilewright.service.results.staleness import CurrentDevice
from tilewright.service.results.uploads import Upload

_OF_PROBLEM = (
    select(ResultRow, faults.BARRED)
    .where(ResultRow.problem_key == bindparam("key"))
    .where(ResultRow.device_model == bindparam("device_model"), ResultRow.cache == bindparam("cache"))
    .where(ResultRow.objective == bindparam("objective"))
)


@dataclass(frozen=True)
class ProblemResults:
    """What one problem's results say to a question."""

    ranking: Ranking | None
    barred_winner: ResultRow | None  # the latest winner, if a fault bars it
    unmet: bool  # whether the question's demands ruled some out

    @property
    def served(self) -> ResultRow | None:
        return self.ranking.winner if self.ranking else None


def family_of(session: Session, job_id: int, kernel: str, problem: AnyProblem) -> Family[Any] | None:
    """The kernel that a job searched on a problem: a user's as it was then, a built-in one as it is now."""
    if upload := session.get_one(JobRow, job_id).upload:
        return Upload.stored(upload, problem).build()
    return by_name(problem.op).get(kernel)


class ResultReader:
    def __init__(self, session: Session, question: Question) -> None:
        self.session, self.question, self.current = session, question, CurrentDevice(session, question.device)
        self._scope = {"device_model": self.current.model, "cache": question.cache, "objective": question.objective}
        self._results: dict[str, ProblemResults] = {}

    def results_of(self, problem_key: str) -> ProblemResults:
        if problem_key not in self._results:
            self._results[problem_key] = self._read(problem_key)
        return self._results[problem_key]

    def _read(self, problem_key: str) -> ProblemResults:
        question = self.question
        found = self.session.execute(_OF_PROBLEM, {"key": problem_key, **self._scope})
        wanted = [
            (result, barred)
            for result, barred in sorted(found, key=lambda row: row[0].id)
            if question.kernel in (None, result.kernel) and not (question.built_in and result.uploaded)
        ]
        sound = [result for result, barred in wanted if not barred]
        fit = [each for each in sound if question.met_by(each.summary["repeatable"], each.summary.get("max_error"))]
        barred_winner = next((result if barred else None for result, barred in reversed(wanted) if result.won), None)
        return ProblemResults(rank(fit, self.current.stale_reason), barred_winner, len(fit) < len(sound))

    @cached_property
    def index(self) -> ProblemIndex:
        return index.current(self.session, self._scope)

    def around(self, target: ProblemPoint, most: int) -> list[tuple[float, ProblemPoint]]:
        """Return the nearest tuned problems of the target's kind, with their distances."""
        neighbourhood = self.index.neighbourhood(self.session, target)
        return neighbourhood.around(target, most) if neighbourhood else []

    def points(self, like: AnyProblem) -> list[ProblemPoint]:
        """Return the tuned problems that differ from this one in numbers alone."""
        neighbourhood = self.index.neighbourhood(self.session, ProblemPoint.of(like))
        return neighbourhood.points if neighbourhood else []

    def tuned(self) -> list[ProblemPoint]:
        """Return the problems that have a result, in the order in which they were first tuned."""
        return self.index.points(self.session, sorted(self.index.newest_first(), key=lambda each: each.first_job_id))
