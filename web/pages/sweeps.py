"""How does my model do? Also the list of sweeps."""

from typing import Literal

from fastapi import Request, Response

from tilewright.service.http.context import Service
from tilewright.service.http.routes.jobs import Cursor
from tilewright.service.queue import views
from tilewright.service.results import summaries
from tilewright.web.figures import results
from tilewright.web.rendering import PAGE_ROWS, Paged, PageNumber, page_router, render

_LARGEST = 9

router = page_router()


@router.get("/sweeps")
def sweeps_page(service: Service, request: Request, cursor: Cursor = None) -> Response:
    return render(request, "sweeps.html", page=service.database.read(views.sweeps, cursor, PAGE_ROWS), cursor=cursor)


@router.get("/sweeps/{sweep_id}")
def sweep_page(
    service: Service,
    request: Request,
    sweep_id: int,
    sort: Literal["job_id", "count", "median_us", "baseline_us", "speedup", "share"] = "job_id",
    descending: bool = False,
    page: PageNumber = 1,
) -> Response:
    sweep = service.database.read(views.sweep, sweep_id)  # first, so that a sweep shown as finished has every result
    summary = service.database.read(summaries.sweep_summary, sweep_id)
    known = [line for line in summary.lines if getattr(line, sort) is not None]
    known.sort(key=lambda line: getattr(line, sort), reverse=descending)
    return render(
        request,
        "sweep.html",
        sweep=sweep,
        summary=summary,
        speedups=results.speedups(summary.lines),
        ahead=sum((line.speedup or 0) >= 1 for line in summary.lines),
        largest=sorted((line for line in summary.lines if line.share), key=lambda line: -(line.share or 0))[:_LARGEST],
        page=Paged.of(known + [line for line in summary.lines if getattr(line, sort) is None], page),
        query={"sort": sort, "descending": descending},
    )
