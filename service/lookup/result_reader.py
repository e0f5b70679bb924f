"""Reads the stored results that may answer one question, for any number of problems."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from sqlalchemy import Select, any_, bindparam
from sqlalchemy.orm import Session

from tilewright.kernels.catalog import AnyProblem, by_name
from tilewright.kernels.family import Family
from tilewright.protocol.lookups import Question
from tilewright.service.db.tables import FaultRow, JobRow, ResultRow
from tilewright.service.lookup import problem_index
from tilewright.service.lookup.distance import ProblemPoint
from tilewright.service.lookup.problem_index import Neighbourhood, ProblemIndex
from tilewright.service.results import result_rows
from tilewright.service.results.later_versions import LaterVersions
from tilewright.service.results.result_rows import Result
from tilewright.service.results.staleness import CurrentDevice
from tilewright.service.results.uploaded_kernels import Upload
from tilewright.service.results.winner_selection import Ranking, rank

_KEYS_AT_ONCE = 500
_IN_SCOPE = [getattr(ResultRow, name) == bindparam(name) for name in ("device_model", "cache", "objective")]
_AMONG_KEYS = {  # with an array, PostgreSQL gets the same statement for any number of keys
    "sqlite": ResultRow.problem_key.in_(bindparam("keys", expanding=True)),
    "postgresql": ResultRow.problem_key == any_(bindparam("keys")),
}
_OF_PROBLEMS = {dialect: result_rows.selecting(among, *_IN_SCOPE) for dialect, among in _AMONG_KEYS.items()}
_WINNERS_AND_TIES = {dialect: each.where(ResultRow.won | ResultRow.tied) for dialect, each in _OF_PROBLEMS.items()}


class Refuted(NamedTuple):
    """A stale result that would be served, had its config not failed in a later version of its kernel."""

    result: Result
    fault: FaultRow


@dataclass(frozen=True)
class ProblemResults:
    """One problem's results, filtered and ranked for a question."""

    ranking: Ranking | None
    barred_winner: Result | None  # the latest winner, if a fault bars it
    unmet: bool  # whether the question's demands ruled some out
    refuted: Refuted | None = None

    @property
    def served(self) -> Result | None:
        return self.ranking.winner if self.ranking else None


def family_of(session: Session, job_id: int, kernel: str, problem: AnyProblem) -> Family[Any] | None:
    """Return the family that a job searched: a user's kernel as it was then, or a built-in one as it is now."""
    if upload := session.get_one(JobRow, job_id).upload:
        return Upload.stored(upload, problem).build()
    return by_name(problem.op).get(kernel)


class ResultReader:
    def __init__(self, session: Session, question: Question) -> None:
        self.session, self.question, self.current = session, question, CurrentDevice(session, question.device)
        self._scope = {"device_model": self.current.model, "cache": question.cache, "objective": question.objective}
        self._results: dict[str, ProblemResults] = {}
        self._neighbourhoods: dict[tuple[str, ...], Neighbourhood | None] = {}

    @property
    def identity(self) -> tuple[object, ...]:
        """All that decides which results this reader serves, apart from the contents of the store."""
        options = (getattr(self.question, name) for name in Question.model_fields if name != "device")
        return self.current.version, self.current.device, *options

    def results_of(self, problem_key: str) -> ProblemResults:
        if problem_key not in self._results:
            self.prefetch([problem_key])
        return self._results[problem_key]

    def prefetch(self, problem_keys: Iterable[str]) -> None:
        """Read the results of many problems together, which is far quicker than one by one."""
        found = self._read(_OF_PROBLEMS, (key for key in problem_keys if key not in self._results))
        self._results |= {key: self._judge(own) for key, own in found.items()}
        served = ((key, self._results[key].served) for key in found)
        if stale := {key: found[key] for key, winner in served if winner and self.current.stale_reason(winner)}:
            self._drop_refuted(stale)

    def winners(self, problem_keys: Iterable[str]) -> dict[str, tuple[Result, list[Result]]]:
        """Return the winner and its ties for each problem that has one.

        A problem's only job decides alone if its winner is fresh and suits the question. So the other finalists, which
        are most of the rows, are read only where that is not so.
        """
        rankings, undecided = {}, []
        for key, own in self._read(_WINNERS_AND_TIES, problem_keys).items():
            ranking = self._judge(own).ranking if len({each.job_id for each in own}) == 1 else None
            if ranking and ranking.winner.won and not self.current.stale_reason(ranking.winner):
                rankings[key] = ranking
            elif own:
                undecided.append(key)
        if undecided:
            self.prefetch(undecided)
            rankings |= {key: ranking for key in undecided if (ranking := self._results[key].ranking)}
        return {key: (ranking.winner, ranking.ties) for key, ranking in rankings.items()}

    def _read(
        self, statements: Mapping[str, Select[*tuple[Any, ...]]], problem_keys: Iterable[str]
    ) -> dict[str, list[Result]]:
        found: dict[str, list[Result]] = {key: [] for key in problem_keys}
        keys, statement = list(found), statements[self.session.get_bind().dialect.name]
        for start in range(0, len(keys), _KEYS_AT_ONCE):
            for result in result_rows.read(self.session, statement, keys=keys[start:][:_KEYS_AT_ONCE], **self._scope):
                found[result.problem_key].append(result)
        return found

    def _drop_refuted(self, found: Mapping[str, list[Result]]) -> None:
        """Rank problems that have only stale results again, without those that a later version has refuted."""
        faults = self.later_versions.refuted(result for own in found.values() for result in own)
        for key in {result.problem_key for result in faults}:
            winner = self._results[key].served
            refuted = Refuted(winner, faults[winner]) if winner and winner in faults else None
            left = self._judge([each for each in found[key] if each not in faults])
            self._results[key] = replace(left, refuted=refuted)

    def _judge(self, found: list[Result]) -> ProblemResults:
        question, kernel, built_in = self.question, self.question.kernel, self.question.built_in
        wanted = [each for each in found if kernel in (None, each.kernel) and not (built_in and each.uploaded)]
        fit = sound = [each for each in wanted if not each.barred]
        if question.deterministic or question.max_error is not None:
            fit = [each for each in sound if question.met_by(each.summary["repeatable"], each.summary.get("max_error"))]
        barred_winner = next((each if each.barred else None for each in reversed(wanted) if each.won), None)
        return ProblemResults(rank(fit, self.current.stale_reason), barred_winner, len(fit) < len(sound))

    @cached_property
    def later_versions(self) -> LaterVersions:
        return LaterVersions(self.session, self.current)

    @cached_property
    def index(self) -> ProblemIndex:
        index = problem_index.of(self.session, self._scope)
        index.refresh(self.session)
        return index

    def neighbourhood(self, target: ProblemPoint) -> Neighbourhood | None:
        """Return the tuned problems of the target's kind, if there are any."""
        if target.kind not in self._neighbourhoods:
            index = problem_index.of(self.session, self._scope)
            self._neighbourhoods[target.kind] = index.neighbourhood(self.session, target)
        return self._neighbourhoods[target.kind]

    def points(self, like: AnyProblem) -> list[ProblemPoint]:
        """Return the tuned problems that differ from this one in numbers alone."""
        neighbourhood = self.neighbourhood(ProblemPoint.of(like))
        return neighbourhood.points if neighbourhood else []

    def tuned(self) -> list[ProblemPoint]:
        """Return the problems that have a result, in the order in which they were first tuned."""
        return self.index.points(self.session, sorted(self.index.newest_first(), key=lambda each: each.first_job_id))
