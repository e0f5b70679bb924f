"""Reads results as plain objects. A lookup reads several for each problem, and needs the summary of only one or two."""

from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from typing import Any

from pydantic_core import from_json
from sqlalchemy import ColumnElement, DateTime, Select, Text, cast, select, type_coerce
from sqlalchemy.orm import Session

from tilewright.service.db.tables import Json, ResultRow
from tilewright.service.results import barred_configs


@dataclass(eq=False, slots=True)
class Result:
    """The columns of a `ResultRow` that rank and serve it, and whether a fault bars it."""

    id: int
    problem_key: str
    device_model: str
    cache: str
    objective: str
    op: str
    job_id: int
    trial_id: int
    device_id: int
    environment_id: int
    token_id: int | None
    candidate: str
    kernel: str
    kernel_digest: str
    uploaded: bool
    check_only: bool
    won: bool
    tied: bool
    beaten: list[str] | None
    median_us: float
    measured_utc: datetime  # without its zone
    barred: bool
    summary_json: str
    _summary: Json | None = field(default=None, init=False)

    @property
    def measured_at(self) -> datetime:
        return self.measured_utc.replace(tzinfo=UTC)

    @property
    def summary(self) -> Json:
        """The fields of a `Winner`, without its ties."""
        if self._summary is None:
            self._summary = from_json(self.summary_json)
        return self._summary


def selecting(*conditions: ColumnElement[bool]) -> Select[*tuple[Any, ...]]:
    """Return the SELECT statement for `read`. Build a frequently used one only once."""
    computed: dict[str, Any] = {"barred": barred_configs.BARRED, "summary_json": cast(ResultRow.summary, Text)}
    computed["measured_utc"] = type_coerce(ResultRow.measured_at, DateTime)
    columns: dict[str, Any] = {column.name: column for column in ResultRow.__table__.c} | computed
    return (
        select(*(columns[each.name] for each in fields(Result) if each.init)).where(*conditions).order_by(ResultRow.id)
    )


def read(session: Session, statement: Select[*tuple[Any, ...]], **parameters: object) -> list[Result]:
    """Return the results, oldest first."""
    return [Result(*row) for row in session.connection().execute(statement, parameters).all()]


def winner_of(session: Session, job_id: int) -> Result | None:
    return next(iter(read(session, selecting(ResultRow.job_id == job_id, ResultRow.won.is_(True)))), None)
