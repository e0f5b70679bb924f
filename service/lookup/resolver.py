"""Finds the best known config for a problem on a device model. An exact match never reads the trials."""

from collections.abc import Mapping, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from tilewright.kernels.catalog import AnyProblem, by_name, parse_problem, tune_command
from tilewright.protocol.jobs import TIMED_WITH
from tilewright.protocol.lookups import Answer, Best, Lookups, Question, mode_flags
from tilewright.service.db.rows import find
from tilewright.service.db.tables import JobRow, ResultRow, SweepRow
from tilewright.service.errors import NotFound
from tilewright.service.lookup import evidence
from tilewright.service.lookup.borrowing.region_finder import Borrower
from tilewright.service.lookup.distance import ProblemPoint
from tilewright.service.lookup.result_reader import ResultReader
from tilewright.service.results import barred_configs


def best(session: Session, problem: AnyProblem, question: Question) -> Best:
    return Resolver(ResultReader(session, question)).best(problem)


def answers(session: Session, problems: Sequence[AnyProblem], question: Question) -> list[Answer]:
    try:
        resolver = Resolver(ResultReader(session, question))
    except NotFound as unknown_device:
        return [Answer(problem=problem, best=None, reason=str(unknown_device)) for problem in problems]
    resolver.prefetch(problems)
    found = [resolver.answer(problem) for problem in problems]
    if isinstance(question, Lookups) and question.other_lengths:
        return [each.model_copy(update={"other_lengths": resolver.other_lengths(each.problem)}) for each in found]
    return found


def exact_matches(reader: ResultReader, problems: Mapping[str, AnyProblem]) -> dict[str, Best]:
    """Return the winners of those problems, given by their keys, that have one of their own."""
    found = reader.winners(problems).items()
    return {key: evidence.of_result(reader.current, winner, problems[key], ties) for key, (winner, ties) in found}


def winners(session: Session, question: Question, sweep_id: int | None = None) -> list[Answer]:
    """Return the answer for each tuned problem, or for those of one sweep."""
    reader = ResultReader(session, question)
    if sweep_id is None:
        problems = [point.problem for point in reader.tuned()]
    else:
        own = select(JobRow.problem).filter_by(sweep_id=find(session, SweepRow, sweep_id).id)
        problems = list(dict.fromkeys(map(parse_problem, session.scalars(own.order_by(JobRow.id)))))
    resolver = Resolver(reader)
    resolver.prefetch(problems)
    return [resolver.answer(problem) for problem in problems if reader.results_of(problem.key).served]


class Resolver:
    def __init__(self, reader: ResultReader) -> None:
        self._reader, self.borrower = reader, Borrower(reader)

    def best(self, problem: AnyProblem) -> Best:
        """Return the exact or else the nearest match. Raises NotFound with the reason."""
        if found := self._exact(problem) or self._nearest(problem):
            return found
        raise NotFound(self._miss(problem))

    def prefetch(self, problems: Sequence[AnyProblem]) -> None:
        self._reader.prefetch(problem.key for problem in problems)

    def answer(self, problem: AnyProblem) -> Answer:
        if found := self._exact(problem) or self._nearest(problem):
            return Answer(problem=problem, best=found)
        return Answer(problem=problem, best=None, reason=self._miss(problem))

    def other_lengths(self, problem: AnyProblem) -> list[Best]:
        fixed = problem.fixed_fields()
        alike = [point.problem for point in self._reader.points(problem) if point.problem.fixed_fields() == fixed]
        self.prefetch(alike)
        return [best for best in map(self._exact, alike) if best]

    def _exact(self, problem: AnyProblem) -> Best | None:
        ranking = self._reader.results_of(problem.key).ranking
        return evidence.of_result(self._reader.current, ranking.winner, problem, ranking.ties) if ranking else None

    def _nearest(self, problem: AnyProblem) -> Best | None:
        question = self._reader.question
        # An error was measured at other sizes, and says nothing of these.
        if question.exact or question.max_error is not None:
            return None
        borrowed = self.borrower.borrow(ProblemPoint.of(problem))
        refuted = self._reader.results_of(problem.key).refuted
        if borrowed and refuted and borrowed.stale and borrowed.kernel == refuted.result.kernel:
            return None  # there is less evidence for it than for the result that was dropped
        return borrowed

    def _miss(self, problem: AnyProblem) -> str:
        question, results_of = self._reader.question, self._reader.results_of(problem.key)
        what = f"{problem} on {self._reader.current.model}"
        what += f" with the kernel {question.kernel}" if question.kernel else ""
        if results_of.unmet:
            return f"no checked config for {what} is as repeatable and accurate as asked; tune it with the same demands"
        if refuted := results_of.refuted:
            why = barred_configs.describe(refuted.fault, f"a config of job {refuted.result.job_id}")
            return f"no config is left for {what}: {self._reader.current.stale_reason(refuted.result)}, and then {why}"
        if barred := results_of.barred_winner:
            for fault in barred_configs.of_results(self._reader.session, ResultRow.id == barred.id).values():
                why = barred_configs.describe(fault, f"the winner of job {barred.job_id}")
                return f"no config is left for {what}: {why}"
        jobs = select(JobRow).filter_by(problem_key=problem.key)
        latest = self._reader.session.scalar(jobs.order_by(JobRow.id.desc()).limit(1))
        if latest is None:
            return f"{what} has not been tuned; run `{_tune_command(problem, question)}`"
        if (objective := latest.options.get("objective", "time")) != question.objective:
            wanted = f"--objective {question.objective}"
            return f"no result for {what} with {wanted}; job {latest.id} was for the objective {objective}"
        if latest.best:
            device = latest.device and latest.device.name
            where = f"{latest.best['kernel']}, a {TIMED_WITH[latest.options['cache']]} and {device}"
            return f"no result for {what} with a {TIMED_WITH[question.cache]}; job {latest.id} has one for {where}"
        cause = f" ({latest.reason})" if latest.reason else ""
        return f"no result for {what}: job {latest.id} is {latest.state}{cause}"


def _tune_command(problem: AnyProblem, question: Question) -> str:
    """Return the command whose result would answer the question."""
    family = question.kernel if question.kernel in by_name(problem.op) else None
    words = [tune_command(problem, users_kernel=question.kernel != family), *(["--family", family] if family else [])]
    return " ".join([*words, *mode_flags(question)])
