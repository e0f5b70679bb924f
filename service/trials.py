"""Storing trials once each, with what follows from them: a job's counts, and the faults that bar a config."""

from collections import Counter
from collections.abc import Iterable, Sequence

from sqlalchemy import ColumnElement, insert, select
from sqlalchemy.orm import Session

from tilewright.kernels.family import config_key
from tilewright.protocol.fleet import Report
from tilewright.protocol.results import StoredTrial, Trial
from tilewright.service.database import upsert
from tilewright.service.tables import AttemptRow, FaultRow, JobRow, TrialRow, fingerprint

_COLUMNS = {"kernel", "stage", "status", "median_us", "elapsed_s", "config"}


def candidate(trial: Trial) -> str:
    return fingerprint(trial.kernel, trial.kernel_digest, config_key(trial.config))


def message(row: TrialRow) -> StoredTrial:
    return StoredTrial(**row.details, **{name: getattr(row, name) for name in ("id", "attempt", *_COLUMNS)})


def comparable(attempt: AttemptRow) -> ColumnElement[bool]:
    """Selects the job's trials from this attempt's device and environment."""
    alike = select(AttemptRow.number).where(
        AttemptRow.job_id == attempt.job_id,
        AttemptRow.device_id == attempt.device_id,
        AttemptRow.environment_id == attempt.environment_id,
    )
    return (TrialRow.job_id == attempt.job_id) & TrialRow.attempt.in_(alike)


def resume(session: Session, job: JobRow, attempt: AttemptRow) -> list[Trial]:
    """The trials that a new attempt builds on. From now on the job counts these alone."""
    rows = session.scalars(select(TrialRow).where(comparable(attempt)).order_by(TrialRow.id)).all()
    job.trial_counts = dict(Counter({row.candidate: row.status for row in rows}.values()))
    return [message(row) for row in rows]


def store(session: Session, job: JobRow, attempt: AttemptRow, report: Report) -> None:
    """The caller holds the job's lock."""
    if not report.trials:
        return
    seen = select(TrialRow.number).where(
        TrialRow.job_id == job.id,
        TrialRow.attempt == attempt.number,
        TrialRow.number.between(report.first, report.first + len(report.trials)),
    )
    repeated = set(session.scalars(seen))
    new = {number: trial for number, trial in enumerate(report.trials, report.first) if number not in repeated}
    if not new:
        return
    rows = [
        {
            **trial.model_dump(include=_COLUMNS),
            "job_id": job.id,
            "attempt": attempt.number,
            "number": number,
            "candidate": candidate(trial),
            "details": trial.model_dump(exclude=_COLUMNS, exclude_defaults=True),
        }
        for number, trial in new.items()
    ]
    _count(session, job, attempt, {row["candidate"]: row["status"] for row in rows})
    session.connection().execute(insert(TrialRow), rows)
    _record_faults(session, job, attempt, new.values())


def last_statuses(session: Session, attempt: AttemptRow, candidates: Sequence[str]) -> dict[str, str]:
    query = select(TrialRow.id, TrialRow.candidate, TrialRow.status)
    rows = session.execute(query.where(comparable(attempt), TrialRow.candidate.in_(candidates)))
    # Sorted here: asked for the order, SQLite walks all of the job's trials instead of using the index of candidates.
    return {row.candidate: row.status for row in sorted(rows, key=lambda row: row.id)}


def _count(session: Session, job: JobRow, attempt: AttemptRow, statuses: dict[str, str]) -> None:
    counts = Counter(job.trial_counts)
    counts.subtract(last_statuses(session, attempt, list(statuses)).values())
    counts.update(statuses.values())
    job.trial_counts = dict(counts)


def is_fault(trial: Trial, own_timeout: bool) -> bool:
    """Whether a trial shows that its config cannot be trusted, whatever another job saw.

    A compile or a launch may be refused because of the moment, and never gives a wrong answer. A timeout counts only
    in a check, and under the runner's own deadline: a user's may be shorter than a correct kernel needs.
    """
    if trial.status == "timeout":
        return not own_timeout and trial.failure is not None and trial.failure.check is not None
    return trial.status in ("wrong", "crashed")


def _record_faults(session: Session, job: JobRow, attempt: AttemptRow, new: Iterable[Trial]) -> None:
    own_timeout = job.options["kernel_timeout_s"] is not None
    if faults := {candidate(trial): trial.status for trial in new if is_fault(trial, own_timeout)}:
        shared = {"problem_key": job.problem_key, "device_model": attempt.environment.device_model, "job_id": job.id}
        # In one order, so that two jobs on the same problem cannot deadlock.
        rows = [shared | {"candidate": key, "status": status} for key, status in sorted(faults.items())]
        session.connection().execute(upsert(session, FaultRow).on_conflict_do_nothing(), rows)
