"""Stores each trial once, with what follows from it: a job's counts, and the faults that bar a config."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Select, bindparam, exists, select
from sqlalchemy.orm import Session

from tilewright.kernels.family import config_key
from tilewright.protocol.fleet import Report
from tilewright.protocol.trials import StoredTrial, Trial
from tilewright.service.db import bulk_parameters, cache_invalidation
from tilewright.service.db.engine import upsert
from tilewright.service.db.tables import AttemptRow, FaultRow, JobRow, Json, TrialRow, fingerprint, now
from tilewright.service.results.barred_configs import is_fault

AnyRow = Row[*tuple[Any, ...]]

_COLUMNS = {"kernel", "stage", "status", "median_us", "elapsed_s", "config"}
_FAULT_COLUMNS = ("problem_key", "device_model", "candidate", "job_id", "attempt")
_STORED_NUMBERS = select(TrialRow.number).where(
    TrialRow.job_id == bindparam("job"),
    TrialRow.attempt == bindparam("nth"),
    TrialRow.number.between(bindparam("low"), bindparam("high")),
)


def candidate(trial: Trial) -> str:
    return candidate_of(trial.kernel, trial.kernel_digest, trial.config)


def candidate_of(kernel: str, kernel_digest: str, config: Mapping[str, Any]) -> str:
    return fingerprint(kernel, kernel_digest, config_key(config))


def as_row(trial: Trial, job_id: int, attempt: int, number: int) -> Json:
    place = {"job_id": job_id, "attempt": attempt, "number": number, "candidate": candidate(trial)}
    details = trial.model_dump(exclude=_COLUMNS, exclude_defaults=True)
    return {**place, **{name: getattr(trial, name) for name in _COLUMNS}, "details": details}


def message(row: TrialRow) -> StoredTrial:
    return StoredTrial(**row.details, **{name: getattr(row, name) for name in ("id", "attempt", *_COLUMNS)})


def comparable(attempt: AttemptRow) -> ColumnElement[bool]:
    """Return the condition for the job's trials from this attempt's device and environment."""
    alike = select(AttemptRow.number).where(
        AttemptRow.job_id == attempt.job_id,
        AttemptRow.device_id == attempt.device_id,
        AttemptRow.environment_id == attempt.environment_id,
    )
    return (TrialRow.job_id == attempt.job_id) & TrialRow.attempt.in_(alike)


def resume(session: Session, job: JobRow, attempt: AttemptRow) -> list[Trial]:
    """Return the stored trials from which a new attempt resumes, and recount the job from those alone."""
    recount(session, job, attempt)
    return [message(row) for row in session.scalars(select(TrialRow).where(comparable(attempt)).order_by(TrialRow.id))]


def recount(session: Session, job: JobRow, attempt: AttemptRow) -> None:
    """Count the job's configs anew, each by its last outcome on this attempt's device and in its environment."""
    statuses = select(TrialRow.candidate, TrialRow.status).where(comparable(attempt)).order_by(TrialRow.id)
    job.trial_counts = dict(Counter(dict(session.execute(statuses).all()).values()))


class TrialWriter:
    """Gathers the new trials of several jobs, and stores them together. The caller holds the jobs' locks."""

    def __init__(self, session: Session) -> None:
        self._session, self._connection = session, session.connection()
        self._rows: list[Json] = []
        self._faults: dict[tuple[str, str, str, int, int], Json] = {}
        self._counts: dict[int, Counter[str]] = {}
        self._maybe_counted: list[Json] = []

    def add(self, job: AnyRow, attempt: AnyRow, report: Report) -> None:
        new = dict(enumerate(report.trials, report.first))
        if new and report.first < attempt.next_number:
            span = {"job": job.id, "nth": attempt.number, "low": report.first, "high": max(new)}
            for number in self._connection.scalars(_STORED_NUMBERS, span):
                del new[number]
        rows = [as_row(trial, job.id, attempt.number, number) for number, trial in new.items()]
        self._rows += rows
        statuses = {row["candidate"]: row["status"] for row in rows}
        self._counts[job.id] = Counter(job.trial_counts) + Counter(statuses.values())
        self._maybe_counted += _places(attempt, statuses) if job.trial_counts else []
        for row, trial in zip(rows, new.values(), strict=True):
            if is_fault(trial, own_timeout=job.options["kernel_timeout_s"] is not None):
                key = job.problem_key, attempt.device_model, row["candidate"], job.id, attempt.number
                seen = {"token_id": attempt.token_id, "status": trial.status, "found_at": now()}
                self._faults[key] = dict(zip(_FAULT_COLUMNS, key, strict=True)) | seen

    def store(self) -> dict[int, Counter[str]]:
        """Write the trials, and return each job's counts, in which a config's last outcome replaces its earlier one."""
        for job_id, _, status in _earlier(self._connection, self._maybe_counted):
            self._counts[job_id][status] -= 1
        if self._rows:
            bulk_parameters.insert_many(self._connection, TrialRow, self._rows)
        if self._faults:
            rows = list(self._faults.values())
            self._connection.execute(upsert(self._session, FaultRow).on_conflict_do_nothing(), rows)
        for problem_key, *_ in self._faults:
            cache_invalidation.touch(self._session, cache_invalidation.of_problem(problem_key))
        return self._counts


def last_statuses(session: Session, attempt: AttemptRow, candidates: Sequence[str]) -> dict[str, str]:
    return {key: status for _, key, status in _earlier(session.connection(), _places(attempt, candidates))}


def _places(attempt: AttemptRow | AnyRow, candidates: Iterable[str]) -> list[Json]:
    shared = {"job_id": attempt.job_id, "device_id": attempt.device_id, "environment_id": attempt.environment_id}
    return [shared | {"candidate": key} for key in candidates]


def _earlier(connection: Connection, places: list[Json]) -> list[tuple[int, str, str]]:
    """Return the job, candidate and last status of each of the places that already has a trial."""
    found = connection.execute(_last_status(connection.dialect.name), {"rows": places}).all() if places else []
    return [(job_id, key, status) for job_id, key, status in found if status]


@cache
def _last_status(dialect: str) -> Select[Any, Any, str]:
    own, trial = AttemptRow.__table__.c, TrialRow.__table__.c
    asked = bulk_parameters.given(dialect, [own.job_id, own.device_id, own.environment_id, trial.candidate])
    # Each `+ 0` keeps the planner off an index that would have it walk all of the job's trials.
    alike = exists().where(
        own.job_id == trial.job_id,
        own.number == trial.attempt + 0,
        own.device_id == asked.c.device_id,
        own.environment_id == asked.c.environment_id,
    )
    status = select(trial.status).where(trial.job_id == asked.c.job_id, trial.candidate == asked.c.candidate)
    last = status.where(alike.correlate_except(AttemptRow)).order_by((trial.id + 0).desc()).limit(1)
    return select(asked.c.job_id, asked.c.candidate, last.scalar_subquery())
