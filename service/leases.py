"""The life of an attempt after its claim: reports, its end, expiry and cancellation.

Every change locks the job's row first, and a runner's write must name the attempt that holds it.
"""

from datetime import timedelta

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from tilewright.protocol.fleet import Finish, Report
from tilewright.service import fleet, trials, views, winners
from tilewright.service.errors import LeaseLost
from tilewright.service.tables import RUNNING, AttemptRow, JobRow, now

MAX_LOST_ATTEMPTS = 3


def report(session: Session, job_id: int, message: Report, lease_s: float) -> None:
    _accept(session, views.find(session, JobRow, job_id, lock=True), message, lease_s)


def finish(session: Session, job_id: int, message: Finish, lease_s: float) -> None:
    job, outcome = views.find(session, JobRow, job_id, lock=True), message.outcome
    earlier = session.get(AttemptRow, (job_id, message.attempt))
    if earlier and (earlier.runner_id, earlier.ending) == (message.runner_id, outcome.state):
        return  # the reply to the first copy was lost
    attempt = _accept(session, job, message, lease_s)
    attempt.ending, attempt.ended_at = outcome.state, now()
    if outcome.state == "released":
        _requeue(job, "its runner handed it back")
        fleet.keep_alive(session, attempt.device_id, attempt.runner_id, 0)
    elif outcome.state == "failed":
        end(job, "failed", outcome.reason or "its runner gave up, and did not say why")
    else:
        end(job, "done", winners.record(session, job, attempt, outcome))


def _accept(session: Session, job: JobRow, message: Report, lease_s: float) -> AttemptRow:
    """A late report still counts while the job has not been requeued, as after an outage of the service."""
    attempt = session.get(AttemptRow, (job.id, message.attempt))
    if attempt is None or attempt.runner_id != message.runner_id:
        raise LeaseLost(f"this runner does not hold attempt {message.attempt} of job {job.id}")
    if attempt.ending is not None:
        how = {"lost": "its lease expired", "cancelled": "the job was cancelled"}.get(attempt.ending, "it has finished")
        raise LeaseLost(f"attempt {message.attempt} of job {job.id} is over: {how}")
    trials.store(session, job, attempt, message)
    attempt.reported_at, job.lease_until = now(), now() + timedelta(seconds=lease_s)
    if message.progress:
        job.progress = message.progress.model_dump()
    fleet.keep_alive(session, attempt.device_id, attempt.runner_id, lease_s)
    return attempt


def cancel(session: Session, job_id: int) -> None:
    job = views.find(session, JobRow, job_id, lock=True)
    if job.state == "running":
        attempt = session.get_one(AttemptRow, (job.id, job.attempt))
        attempt.ending, attempt.ended_at = "cancelled", now()
    if job.state in ("queued", "running"):
        end(job, "cancelled", "cancelled on request")


def overdue(session: Session) -> list[int]:
    return list(session.scalars(select(JobRow.id).where(RUNNING, JobRow.lease_until < now())))


def expire(session: Session, job_id: int) -> None:
    """Take the job from its runner, unless that has been heard from after all."""
    job = views.find(session, JobRow, job_id, lock=True)
    if not job.lapsed or job.device is None:
        return
    attempt = session.get_one(AttemptRow, (job.id, job.attempt))
    attempt.ending, attempt.ended_at = "lost", now()
    lost = session.scalars(select(func.count()).where(AttemptRow.job_id == job.id, AttemptRow.ending == "lost")).one()
    if lost < MAX_LOST_ATTEMPTS:
        _requeue(job, f"its runner on {job.device.name} stopped answering")
    else:
        end(job, "failed", f"it lost its runner {lost} times, last on {job.device.name}; see that runner's log")


def _requeue(job: JobRow, reason: str) -> None:
    job.state, job.reason, job.lease_until, job.progress = "queued", reason, None, None


def end(job: JobRow, state: str, reason: str | None) -> None:
    job.state, job.reason, job.lease_until, job.finished_at = state, reason, None, now()
