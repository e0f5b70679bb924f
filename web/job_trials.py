"""One job's trials as a table: each config once, by its last outcome."""

import math
from dataclasses import dataclass

import pandas as pd
from sqlalchemy import select
from sqlalchemy.orm import Session

from tilewright.protocol.results import StoredTrial
from tilewright.service import trials
from tilewright.service.tables import AttemptRow, TrialRow

PAGE_ROWS = 15
_COLUMNS = ("id", "candidate", "kernel", "config", "stage", "status", "median_us")


@dataclass(frozen=True)
class TrialPage:
    trials: list[StoredTrial]
    number: int
    pages: int
    total: int


def outcomes(session: Session, attempt: AttemptRow) -> pd.DataFrame:
    """Without samples and logs. `order` says when the config was first tried, and `screen_us` how it did then."""
    query = select(*(getattr(TrialRow, name) for name in _COLUMNS)).where(trials.comparable(attempt))
    rows = [tuple(row) for row in session.execute(query.order_by(TrialRow.id))]
    frame = pd.DataFrame(rows, columns=list(_COLUMNS)).astype({"median_us": float})
    configs = frame.groupby("candidate", sort=False)
    frame = frame.assign(order=configs.ngroup() + 1, screen_us=configs["median_us"].transform("first"))
    return frame.drop_duplicates("candidate", keep="last").sort_values("order")


def correct(session: Session, frame: pd.DataFrame, number: int) -> TrialPage:
    """The finalists, then the rest; the fastest first."""
    return _page(session, frame[frame["status"] == "ok"].sort_values(["stage", "median_us"]), number)


def failed(session: Session, frame: pd.DataFrame, status: str | None, number: int) -> TrialPage:
    return _page(session, frame[frame["status"] == status if status else frame["status"] != "ok"], number)


def _page(session: Session, frame: pd.DataFrame, number: int) -> TrialPage:
    pages = max(1, math.ceil(len(frame) / PAGE_ROWS))
    number = min(number, pages)
    ids = frame["id"].tolist()[(number - 1) * PAGE_ROWS : number * PAGE_ROWS]
    rows = {row.id: row for row in session.scalars(select(TrialRow).where(TrialRow.id.in_(ids)))}
    return TrialPage([trials.message(rows[each]) for each in ids], number, pages, len(frame))
