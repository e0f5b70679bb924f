"""All that the job page shows of a job's trials."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from sqlalchemy import select
from sqlalchemy.orm import Session

from tilewright.protocol.jobs import Job
from tilewright.protocol.results import StoredTrial
from tilewright.service.db.tables import AttemptRow, TrialRow
from tilewright.service.results import trials
from tilewright.web import insights
from tilewright.web.figures import samples, search, space
from tilewright.web.figures.canvas import Figure
from tilewright.web.job_query import JobQuery
from tilewright.web.outcomes import Outcomes
from tilewright.web.rendering import Paged

_MOST_FINALISTS = 12


@dataclass(frozen=True)
class SpaceView:
    """One kernel's parameters."""

    kernel: str
    kernels: list[str]  # those that could be shown instead
    names: list[str]
    x: str
    y: str
    heat_map: Figure
    parallel: Figure
    importance: insights.Importance | None
    timed: int
    most_lines: int = space.MAX_LINES


@dataclass(frozen=True)
class Line:
    order: int
    role: str
    trial: StoredTrial


def values(session: Session, job: Job, attempt: AttemptRow, query: JobQuery) -> dict[str, Any]:
    outcomes = Outcomes.read(session, attempt)
    timed = outcomes.timed
    finalists = _trials(session, timed[timed["stage"] == "final"].nsmallest(_MOST_FINALISTS, "median_us"))
    winner_id = next((each.id for each in finalists if samples.role(job, each) == "winner"), None)
    chosen = outcomes.sorted(outcomes.matching(query.status, query.kernel, query.wanted), query.sort, query.descending)
    page = Paged.of(range(len(chosen)), query.page)
    rows, kernels = chosen.iloc[list(page.rows)], chosen["kernel"].unique()
    lines = zip(rows["order"], _trials(session, rows), strict=True)
    return {
        "progress": search.progress(job, outcomes),
        "thinned_to": search.MAX_POINTS if len(timed) > search.MAX_POINTS else None,
        "fastest": next(iter(_trials(session, timed.nsmallest(1, "median_us"))), None),
        "finalists": samples.finalists(job, finalists),
        "energy": search.energy(job, outcomes),
        "accuracy": search.accuracy(job, outcomes),
        "space": _space(job, outcomes, query, winner_id),
        "clusters": insights.failure_clusters(outcomes),
        "kernels": list(outcomes.params),
        "page": page,
        "lines": [Line(order, samples.role(job, trial), trial) for order, trial in lines],
        "columns": list(outcomes.varied(kernels[0]).columns) if len(kernels) == 1 else [],
        "known": [name for name in ("max_error", "registers", "shared_bytes") if outcomes.frame[name].notna().any()],
    }


def _trials(session: Session, rows: pd.DataFrame) -> Sequence[StoredTrial]:
    ids = rows["id"].tolist()
    stored = {row.id: row for row in session.scalars(select(TrialRow).where(TrialRow.id.in_(ids)))}
    return [trials.message(stored[each]) for each in ids]


def _space(job: Job, outcomes: Outcomes, query: JobQuery, winner_id: int | None) -> SpaceView | None:
    """Of the kernel that was asked for, or else of the fastest."""
    timed = outcomes.timed
    by_speed = timed.sort_values(["stage", "median_us"])["kernel"].unique()
    if not (kernels := [kernel for kernel in by_speed if len(outcomes.varied(kernel).columns)]):
        return None
    kernel = query.family if query.family in kernels else kernels[0]
    params, own = outcomes.varied(kernel), timed[timed["kernel"] == kernel]
    names = list(params.columns)
    importance = insights.importance(params, own["median_us"])
    ranked = [*(effect.name for effect in importance.effects), *names] if importance else names
    x = query.x if query.x in names else next((name for name in ranked if name != query.y), names[0])
    y = next((name for name in (query.y, *ranked) if name in names and name != x), x)
    heat_map = space.heat_map(job.id, outcomes.frame.loc[params.index], params, x, y)
    parallel = space.parallel(own, params, winner_id)
    return SpaceView(kernel, kernels, names, x, y, heat_map, parallel, importance, len(own))
