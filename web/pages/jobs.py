"""What won, and can I trust it? Also the list of jobs."""

from typing import Annotated, Any

from fastapi import Query, Request, Response
from sqlalchemy import select
from sqlalchemy.orm import Session

from tilewright.protocol.jobs import Job, State
from tilewright.service.db.tables import AttemptRow, TrialRow
from tilewright.service.http.context import Service
from tilewright.service.http.routes.jobs import Cursor
from tilewright.service.queue import views
from tilewright.service.results import trials
from tilewright.web.job_query import JobQuery
from tilewright.web.rendering import page_router, render, render_in_two

JOBS_ON_A_PAGE = 50

router = page_router()


@router.get("/jobs")
def jobs_page(
    service: Service, request: Request, state: State | None = None, sweep: int | None = None, cursor: Cursor = None
) -> Response:
    read = service.database.read
    page = read(views.jobs, state, sweep, cursor, JOBS_ON_A_PAGE)
    shown = None if sweep is None else read(views.sweep, sweep)
    counts = shown.states if shown else read(views.job_counts)
    return render(request, "jobs.html", page=page, state=state, cursor=cursor, sweep=shown, counts=counts)


@router.get("/jobs/{job_id}")
def job_page(service: Service, request: Request, job_id: int, query: Annotated[JobQuery, Query()]) -> Response:
    read = service.database.read
    job = read(views.job, job_id)
    attempt = read(_attempt, job)
    return render_in_two(
        request, "job.html", job=job, attempt=attempt, query=query, read_view=lambda: read(_view, job, query)
    )


def _attempt(session: Session, job: Job) -> dict[str, Any] | None:
    attempt = session.get(AttemptRow, (job.id, job.attempt))
    return {"device_id": attempt.device_id, **attempt.environment.description} if attempt else None


def _view(session: Session, job: Job, query: JobQuery) -> dict[str, Any] | None:
    attempt = session.get(AttemptRow, (job.id, job.attempt))
    if attempt is None or not session.scalar(select(TrialRow.id).where(trials.comparable(attempt)).limit(1)):
        return None
    from tilewright.web import job_view  # pandas is slow to load, and only this page needs it

    return job_view.values(session, job, attempt, query)
