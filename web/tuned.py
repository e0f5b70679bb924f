"""What lookups serve for the problems tuned on a device model, a few at a time however many there are."""

from collections.abc import Sequence

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from tilewright.kernels.catalog import parse_problem
from tilewright.protocol.lookups import Answer, Question
from tilewright.service.db.tables import JobRow, ResultRow
from tilewright.service.lookup import resolver
from tilewright.service.results.staleness import CurrentDevice


def latest_jobs(session: Session, question: Question, **columns: str) -> Sequence[int]:
    """The last job that left a result for each problem, the newest first."""
    scope = {"device_model": CurrentDevice(session, question.device).model, "cache": question.cache, **columns}
    latest = select(func.max(ResultRow.job_id).label("job_id")).filter_by(**scope).group_by(ResultRow.problem_key)
    return session.scalars(latest.order_by(latest.selected_columns.job_id.desc())).all()


def answers(session: Session, question: Question, job_ids: Sequence[int]) -> list[Answer]:
    """For those jobs' problems. An earlier job's winner may be the one served."""
    problems = session.scalars(select(JobRow.problem).where(JobRow.id.in_(job_ids)).order_by(JobRow.id.desc()))
    return resolver.answers(session, list(map(parse_problem, problems)), question.model_copy(update={"exact": True}))
