"""Finds a row by the id that a client gave."""

from typing import TypeVar

from sqlalchemy.orm import Session

from tilewright.service.db.tables import MAX_ID, DeviceRow, JobRow, SweepRow, TrialRow
from tilewright.service.errors import NotFound

R = TypeVar("R", DeviceRow, JobRow, SweepRow, TrialRow)


def find(session: Session, table: type[R], row_id: int, lock: bool = False) -> R:
    row = session.get(table, row_id, with_for_update=lock or None) if 0 < row_id <= MAX_ID else None
    if row is None:
        raise NotFound(f"there is no {table.__tablename__.removesuffix('s')} {row_id}")
    return row
