"""Sums up a sweep: its winners' times, weighted by how often the workload calls each problem."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from tilewright.protocol.reviews import SweepLine, SweepSummary
from tilewright.service.db.rows import find
from tilewright.service.db.tables import JobRow, SweepRow

_OF_WINNER = ("kernel", "median_us", "baseline", "baseline_us", "speedup")


def counted_jobs(session: Session, sweep_id: int) -> list[tuple[JobRow, int]]:
    sweep = find(session, SweepRow, sweep_id)
    jobs = session.scalars(select(JobRow).filter_by(sweep_id=sweep.id).order_by(JobRow.id)).all()
    return [(job, job.calls) for job in jobs]


def sweep_summary(session: Session, sweep_id: int) -> SweepSummary:
    jobs = counted_jobs(session, sweep_id)
    total_us = sum(count * job.best["median_us"] for job, count in jobs if job.best)
    lines = [
        SweepLine.model_validate(
            {
                **{name: job.best and job.best[name] for name in _OF_WINNER},
                "job_id": job.id,
                "state": job.state,
                "problem": job.problem,
                "count": count,
                "share": job.best and count * job.best["median_us"] / total_us,
            }
        )
        for job, count in jobs
    ]
    pairs_us = [
        (line.count * line.median_us, line.count * line.baseline_us)
        for line in lines
        if line.median_us and line.baseline_us
    ]
    ours_us, baseline_us = sum(pair[0] for pair in pairs_us), sum(pair[1] for pair in pairs_us)
    return SweepSummary(
        id=sweep_id,
        name=session.get_one(SweepRow, sweep_id).name,
        lines=lines,
        total_us=total_us or None,
        compared=len(pairs_us),
        compared_us=ours_us or None,
        baseline_us=baseline_us or None,
        speedup=baseline_us / ours_us if pairs_us else None,
        faster_of_both_us=sum(map(min, pairs_us)) or None,
    )
