"""The dashboard's routes. All of a page's state is in its URL."""

from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from sqlalchemy.orm import Session

from tilewright.protocol.jobs import State
from tilewright.protocol.results import Status
from tilewright.service import fleet, views
from tilewright.service.context import Service
from tilewright.service.errors import NotFound
from tilewright.service.routes.jobs import Cursor
from tilewright.service.tables import AttemptRow
from tilewright.web import wording

FOLDER = Path(__file__).parent
JOBS_ON_A_PAGE = 50

# Plotly writes style attributes.
_POLICY = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; frame-ancestors 'none'"
_templates = Environment(loader=FileSystemLoader(FOLDER / "templates"), autoescape=True, undefined=StrictUndefined)
_templates.filters.update(wording.FILTERS)

router = APIRouter()
PageNumber = Annotated[int, Query(ge=1)]


def _render(request: Request, template: str, status_code: int = 200, **values: Any) -> Response:
    def link(**changes: object) -> str:
        """This page with some parameters changed; None removes one."""
        kept = {name: value for name, value in changes.items() if value is not None}
        return "?" + request.url.remove_query_params(list(changes)).include_query_params(**kept).query

    server = str(request.base_url).rstrip("/")
    page = _templates.get_template(template).render(path=request.url.path, server=server, link=link, **values)
    return HTMLResponse(page, status_code, {"Content-Security-Policy": _POLICY, "X-Content-Type-Options": "nosniff"})


@router.get("/")
def overview_page(service: Service, request: Request) -> Response:
    read = service.database.read
    running, latest = read(views.jobs, "running", limit=10).items, read(views.jobs, limit=12).items
    jobs = running + [job for job in latest if job.id not in {each.id for each in running}]
    return _render(request, "overview.html", counts=read(views.job_counts), devices=read(fleet.statuses), jobs=jobs)


@router.get("/devices")
def devices_page(service: Service, request: Request) -> Response:
    return _render(request, "devices.html", devices=service.database.read(fleet.statuses))


@router.get("/jobs")
def jobs_page(
    service: Service, request: Request, state: State | None = None, sweep: int | None = None, cursor: Cursor = None
) -> Response:
    read = service.database.read
    try:
        page = read(views.jobs, state, sweep, cursor, JOBS_ON_A_PAGE)
    except NotFound as error:
        return _render(request, "missing.html", 404, message=str(error))
    shown = None if sweep is None else read(views.sweep, sweep)
    counts = shown.states if shown else read(views.job_counts)
    return _render(request, "jobs.html", page=page, state=state, cursor=cursor, sweep=shown, counts=counts)


@router.get("/jobs/{job_id}")
def job_page(
    service: Service,
    request: Request,
    job_id: int,
    page: PageNumber = 1,
    status: Status | None = None,
    failed_page: PageNumber = 1,
) -> Response:
    try:
        values = service.database.read(_job_values, job_id, page, status, failed_page)
    except NotFound as error:
        return _render(request, "missing.html", 404, message=str(error))
    return _render(request, "job.html", status=status, **values)


def _job_values(session: Session, job_id: int, page: int, status: Status | None, failed_page: int) -> dict[str, Any]:
    # pandas and Plotly are slow to load, and every local command starts a service.
    from tilewright.web import figures, job_trials

    job = views.job(session, job_id)
    attempt = session.get(AttemptRow, (job.id, job.attempt))
    if attempt is None:
        return {"job": job, "environment": None, "figure": None, "correct": None, "failed": None}
    outcomes = job_trials.outcomes(session, attempt)
    return {
        "job": job,
        "environment": attempt.environment.description,
        "figure": figures.search(job, outcomes) if outcomes["median_us"].notna().any() else None,
        "correct": job_trials.correct(session, outcomes, page),
        "failed": job_trials.failed(session, outcomes, status, failed_page),
    }
