"""Why did it fail? One trial, with its source and the command that repeats it."""

import re
from dataclasses import dataclass
from typing import Any

from fastapi import Request, Response
from sqlalchemy import select
from sqlalchemy.orm import Session

from tilewright.kernels.errors import InvalidInput
from tilewright.kernels.problem import Problem
from tilewright.protocol.jobs import Job
from tilewright.protocol.results import StoredTrial
from tilewright.service.db.tables import AttemptRow, JobRow, TrialRow
from tilewright.service.errors import NotFound
from tilewright.service.http.context import Service
from tilewright.service.lookup.reader import family_of
from tilewright.service.queue import views
from tilewright.service.results import trials
from tilewright.web import snippets
from tilewright.web.figures import samples
from tilewright.web.rendering import page_router, render, server_of

# As Clang writes `file:12:5: error`, and NVRTC `file(12): error`.
_BLAMED = re.compile(r"^([^\n:(]*)[:(](\d{1,7})(?::\d+:|\):) (?:fatal |catastrophic )?error", re.MULTILINE)

router = page_router()


@dataclass(frozen=True)
class Listing:
    name: str
    lines: list[str]
    blamed: set[int]  # the numbers of the lines that the compiler's errors name


@router.get("/jobs/{job_id}/trials/{trial_id}")
def trial_page(service: Service, request: Request, job_id: int, trial_id: int) -> Response:
    return render(request, "trial.html", **service.database.read(_trial, job_id, trial_id, server_of(request)))


def _trial(session: Session, job_id: int, trial_id: int, server: str) -> dict[str, Any]:
    job = views.job(session, job_id)
    row = session.get(TrialRow, trial_id) if 0 < trial_id < 2**63 else None
    if row is None or row.job_id != job.id:
        raise NotFound(f"there is no trial {trial_id} in job {job.id}")
    trial, attempt = trials.message(row), session.get_one(AttemptRow, (job.id, row.attempt))
    same = session.scalars(select(TrialRow).filter_by(job_id=job.id, candidate=row.candidate))
    listings, edited = _listings(session, job, trial)
    stored, model = session.get_one(JobRow, job.id), attempt.environment.device_model
    return {
        "job": job,
        "trial": trial,
        "role": samples.role(job, trial),
        "model": model,
        "others": [trials.message(each) for each in sorted(same, key=lambda each: each.id) if each is not row],
        "samples": samples.in_order(trial),
        "listings": listings,
        "edited": edited,
        "command": snippets.repeat(server, stored, trial, model) if isinstance(job.problem, Problem) else None,
    }


def _listings(session: Session, job: Job, trial: StoredTrial) -> tuple[list[Listing], bool]:
    """The source and its headers, and whether they have been edited since the trial."""
    if not isinstance(job.problem, Problem):
        return [], False
    try:
        family = family_of(session, job.id, trial.kernel, job.problem)
    except InvalidInput:  # an upload that this release no longer accepts
        family = None
    if family is None:
        return [], False
    edited, source = family.digest != trial.kernel_digest, family.source
    files = {source.name: source.text, **dict(source.headers)}
    blamed: dict[str, set[int]] = {name: set() for name in files}
    if trial.status == "compile_error" and trial.failure and not edited:
        for name, number in _BLAMED.findall(trial.failure.message):
            blamed.get(name, set()).add(int(number))
    return [Listing(name, text.removesuffix("\n").split("\n"), blamed[name]) for name, text in files.items()], edited
