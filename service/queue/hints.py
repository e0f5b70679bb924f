"""Stored winners on neighbouring problems and devices, from which a job's search starts."""

import math
from collections.abc import Mapping
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from tilewright.protocol.fleet import MAX_HINTS, Hint
from tilewright.protocol.jobs import JobRequest
from tilewright.service.db.tables import JobRow, ResultRow

_NEWEST = 200  # every claim reads them
# In doublings of one size.
_OTHER_OPTION = 3.0
_OTHER_DEVICE = 4.0


def nearest(session: Session, request: JobRequest, device_model: str) -> list[Hint]:
    """Nearest first. A hint is only a place to look: the runner checks and times it like any other config."""
    if request.configs:
        return []
    query = select(ResultRow.id, ResultRow.candidate, ResultRow.device_model, JobRow.problem)
    query = query.join(JobRow, JobRow.id == ResultRow.job_id).where(
        ResultRow.won, ResultRow.op == request.problem.op, ResultRow.uploaded == (request.kernel is not None)
    )
    if kernel := request.kernel.name if request.kernel else request.family:
        query = query.where(ResultRow.kernel == kernel)
    wanted = request.problem.model_dump(mode="json", exclude=set(request.problem.derived))
    rows = sorted(
        session.execute(query.order_by(ResultRow.id.desc()).limit(_NEWEST)),
        key=lambda row: _distance(wanted, row.problem) + _OTHER_DEVICE * (row.device_model != device_model),
    )
    distinct = list({row.candidate: row.id for row in rows}.values())[:MAX_HINTS]
    found = session.execute(select(ResultRow.id, ResultRow.summary).where(ResultRow.id.in_(distinct)))
    return [Hint.model_validate(row.summary) for row in sorted(found, key=lambda row: distinct.index(row.id))]


def _distance(wanted: Mapping[str, Any], stored: Mapping[str, Any]) -> float:
    pairs = ((value, stored.get(name)) for name, value in wanted.items())
    return sum(
        abs(math.log2(a / b)) if type(a) is type(b) is int and a > 0 and b > 0 else _OTHER_OPTION * (a != b)
        for a, b in pairs
    )
