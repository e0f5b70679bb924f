"""Storing trials once each, with what follows from them: a job's counts, and the faults that bar a config."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Select, bindparam, insert, select
from sqlalchemy.orm import Session

from tilewright.kernels.family import config_key
from tilewright.protocol.fleet import Report
from tilewright.protocol.results import StoredTrial, Trial
from tilewright.service import revisions
from tilewright.service.database import upsert
from tilewright.service.tables import AttemptRow, FaultRow, JobRow, Json, TrialRow, fingerprint

_COLUMNS = {"kernel", "stage", "status", "median_us", "elapsed_s", "config"}
_STORED_NUMBERS = select(TrialRow.number).where(
    TrialRow.job_id == bindparam("job"),
    TrialRow.attempt == bindparam("nth"),
    TrialRow.number.between(bindparam("low"), bindparam("high")),
)
_OF_CANDIDATES = select(TrialRow.id, TrialRow.attempt, TrialRow.candidate, TrialRow.status).where(
    TrialRow.job_id == bindparam("job"), TrialRow.candidate.in_(bindparam("keys", expanding=True))
)


def candidate(trial: Trial) -> str:
    return fingerprint(trial.kernel, trial.kernel_digest, config_key(trial.config))


def as_row(trial: Trial, job_id: int, attempt: int, number: int) -> Json:
    place = {"job_id": job_id, "attempt": attempt, "number": number, "candidate": candidate(trial)}
    details = trial.model_dump(exclude=_COLUMNS, exclude_defaults=True)
    return {**place, **{name: getattr(trial, name) for name in _COLUMNS}, "details": details}


def message(row: TrialRow) -> StoredTrial:
    return StoredTrial(**row.details, **{name: getattr(row, name) for name in ("id", "attempt", *_COLUMNS)})


def comparable(attempt: AttemptRow) -> ColumnElement[bool]:
    """Selects the job's trials from this attempt's device and environment."""
    return (TrialRow.job_id == attempt.job_id) & TrialRow.attempt.in_(_alike(attempt))


def _alike(attempt: AttemptRow) -> Select[int]:
    return select(AttemptRow.number).where(
        AttemptRow.job_id == attempt.job_id,
        AttemptRow.device_id == attempt.device_id,
        AttemptRow.environment_id == attempt.environment_id,
    )


def resume(session: Session, job: JobRow, attempt: AttemptRow) -> list[Trial]:
    """The trials that a new attempt builds on. From now on the job counts these alone."""
    rows = session.scalars(select(TrialRow).where(comparable(attempt)).order_by(TrialRow.id)).all()
    job.trial_counts = dict(Counter({row.candidate: row.status for row in rows}.values()))
    return [message(row) for row in rows]


class Intake:
    """Gathers the new trials of several reports, and stores them together. The caller holds the jobs' locks."""

    def __init__(self, session: Session) -> None:
        self._session, self._connection = session, session.connection()
        self._rows: list[Json] = []
        self._faults: dict[tuple[str, str, str], Json] = {}

    def add(
        self, job: Row[*tuple[Any, ...]], attempt: Row[*tuple[Any, ...]], alike: Sequence[int], report: Report
    ) -> Json:
        """Gives the job's new counts. `alike` numbers its attempts on the same device and environment."""
        new = dict(enumerate(report.trials, report.first))
        if new and report.first < attempt.next_number:
            span = {"job": job.id, "nth": attempt.number, "low": report.first, "high": max(new)}
            for number in self._connection.scalars(_STORED_NUMBERS, span):
                del new[number]
        statuses = {}
        for number, trial in new.items():
            self._rows.append(as_row(trial, job.id, attempt.number, number))
            key = self._rows[-1]["candidate"]
            statuses[key] = trial.status
            if is_fault(trial, own_timeout=job.options["kernel_timeout_s"] is not None):
                fault = {"problem_key": job.problem_key, "device_model": attempt.device_model, "candidate": key}
                self._faults[job.problem_key, attempt.device_model, key] = fault | {
                    "job_id": job.id,
                    "status": trial.status,
                }
        counts = Counter(job.trial_counts)
        if statuses and counts:
            counts.subtract(_last_statuses(self._connection, job.id, alike, list(statuses)).values())
        counts.update(statuses.values())
        return dict(counts)

    def store(self) -> None:
        if self._rows:
            self._connection.execute(insert(TrialRow), self._rows)
        if self._faults:
            # In one order, so that two jobs on the same problem cannot deadlock.
            rows = [self._faults[key] for key in sorted(self._faults)]
            self._connection.execute(upsert(self._session, FaultRow).on_conflict_do_nothing(), rows)
        for problem_key, _, _ in self._faults:
            revisions.touch(self._session, revisions.of_problem(problem_key))


def last_statuses(session: Session, attempt: AttemptRow, candidates: Sequence[str]) -> dict[str, str]:
    return _last_statuses(session.connection(), attempt.job_id, session.scalars(_alike(attempt)).all(), candidates)


def _last_statuses(connection: Connection, job_id: int, alike: Sequence[int], keys: Sequence[str]) -> dict[str, str]:
    rows = connection.execute(_OF_CANDIDATES, {"job": job_id, "keys": keys})
    # Sorted here: asked for the order, SQLite walks all of the job's trials instead of using the index of candidates.
    return {row.candidate: row.status for row in sorted(rows, key=lambda row: row.id) if row.attempt in alike}


def is_fault(trial: Trial, own_timeout: bool) -> bool:
    """Whether a trial shows that its config cannot be trusted, whatever another job saw.

    A compile or a launch may be refused because of the moment, and never gives a wrong answer. A timeout counts only
    in a check, and under the runner's own deadline: a user's may be shorter than a correct kernel needs.
    """
    if trial.status == "timeout":
        return not own_timeout and trial.failure is not None and trial.failure.check is not None
    return trial.status in ("wrong", "crashed")
