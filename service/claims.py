"""Handing a runner the next job that it can serve."""

from collections.abc import Iterator
from datetime import timedelta
from itertools import islice

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from tilewright.protocol.fleet import Claim, Lease
from tilewright.protocol.jobs import JobRequest
from tilewright.service import fleet, hints, leases, trials
from tilewright.service.database import Database
from tilewright.service.fleet import Seat
from tilewright.service.routing import Need, Prospects
from tilewright.service.tables import QUEUED, RUNNING, AttemptRow, DeviceRow, JobRow, now

# Runners that claim together would all go for the first job; with a few in hand, most succeed at once.
SHORTLIST = 4
_QUEUE_ORDER = (JobRow.rank, JobRow.id)


class Poll:
    """One claim, which may look at the queue many times. A look that finds nothing takes no lock."""

    def __init__(self, database: Database, claim: Claim, lease_s: float) -> None:
        self._database, self._claim, self._lease_s = database, claim, lease_s
        self._unfit: set[int] = set()
        self._register()

    def _register(self) -> None:
        self._seat = self._database.write(fleet.register, self._claim, self._lease_s)
        self._renew_at = now() + timedelta(seconds=self._lease_s / 3)

    def leave(self) -> None:
        """The runner hung up."""
        self._database.write(fleet.keep_alive, self._seat.device_id, self._seat.runner_id, 0)

    def look(self) -> Lease | None:
        if now() > self._renew_at:
            self._register()
        while True:
            hopeless: dict[int, str] = {}
            shortlist = self._database.read(self._shortlist, hopeless)
            if hopeless:
                self._database.write(_fail, hopeless)
            if shortlist is None:
                return None
            if lease := self._database.write(_take, self._seat, shortlist, self._lease_s):
                return lease

    def _shortlist(self, session: Session, hopeless: dict[int, str]) -> list[int] | None:
        """The jobs to try for, or None if there is no point in trying."""
        held = session.scalar(select(JobRow).where(RUNNING, JobRow.device_id == self._seat.device_id))
        if held and not _unanswered(session, held, self._seat) and not held.lapsed:
            return None
        shortlist = list(islice(self._servable(session, hopeless), SHORTLIST))
        return shortlist if shortlist or held else None

    def _addressed(self, session: Session) -> Iterator[int]:
        """The queued jobs that are meant for this runner, in order. A long queue is read only as far as needed."""
        selectors = session.scalars(select(JobRow.selector).where(QUEUED).distinct())
        mine = [each for each in selectors if each is not None and self._claim.runner.device.answers_to(each)]
        queue = select(JobRow.id).where(QUEUED, JobRow.selector.is_(None) | JobRow.selector.in_(mine))
        if self._claim.job_ids is not None:
            queue = queue.where(JobRow.id.in_(self._claim.job_ids))
        with session.execute(queue.order_by(*_QUEUE_ORDER).execution_options(yield_per=100)) as rows:
            yield from (row.id for row in rows if row.id not in self._unfit)

    def _servable(self, session: Session, hopeless: dict[int, str]) -> Iterator[int]:
        """Those that it can serve. Those that nobody can serve go into `hopeless`."""
        runner, only = self._claim.runner, self._claim.job_ids
        members = None
        for job_id in self._addressed(session):
            need = Need.of(session.get_one(JobRow, job_id))
            if need.obstacle(runner.device):
                members = members or fleet.members(session)
                prospects = Prospects.of(need, members)
                # A device that could serve it may only be restarting. A runner that came for this job is the last hope.
                if prospects.refusal and (only is not None or not prospects.able_offline):
                    hopeless[job_id] = prospects.refusal
            elif runner.allow_uploaded_kernels or not need.upload:
                yield job_id
                continue
            self._unfit.add(job_id)


def _fail(session: Session, reasons: dict[int, str]) -> None:
    for job in session.scalars(select(JobRow).where(QUEUED, JobRow.id.in_(reasons)).with_for_update(skip_locked=True)):
        leases.end(job, "failed", reasons[job.id])


def _unanswered(session: Session, job: JobRow, seat: Seat) -> AttemptRow | None:
    """The job's attempt, if it went to this runner and may never have arrived."""
    attempt = session.get_one(AttemptRow, (job.id, job.attempt))
    return attempt if attempt.runner_id == seat.runner_id and attempt.reported_at is None else None


def _take(session: Session, seat: Seat, shortlist: list[int], lease_s: float) -> Lease | None:
    # Claims for one device take turns. The lock leaves the key free, for rows that refer to the device.
    session.execute(select(DeviceRow.id).where(DeviceRow.id == seat.device_id).with_for_update(key_share=True))
    if held := session.scalar(select(JobRow).where(RUNNING, JobRow.device_id == seat.device_id).with_for_update()):
        if not held.lapsed and (attempt := _unanswered(session, held, seat)):
            return _lease(session, held, attempt, lease_s)
        leases.expire(session, held.id)
        return None
    first = select(JobRow.id).where(QUEUED, JobRow.id.in_(shortlist)).order_by(*_QUEUE_ORDER).limit(1)
    taken = (
        update(JobRow)
        .where(JobRow.id == first.with_for_update(skip_locked=True).scalar_subquery())
        .values(state="running", reason=None, attempt=JobRow.attempt + 1, device_id=seat.device_id)
    )
    if (job := session.scalar(taken.returning(JobRow))) is None:
        return None
    job.started_at = job.started_at or now()
    attempt = AttemptRow(
        job_id=job.id,
        number=job.attempt,
        runner_id=seat.runner_id,
        device_id=seat.device_id,
        environment_id=seat.environment_id,
        started_at=now(),
    )
    session.add(attempt)
    session.flush()
    return _lease(session, job, attempt, lease_s)


def _lease(session: Session, job: JobRow, attempt: AttemptRow, lease_s: float) -> Lease:
    job.lease_until = now() + timedelta(seconds=lease_s)
    fleet.keep_alive(session, attempt.device_id, attempt.runner_id, lease_s)
    request = JobRequest.model_validate(
        job.options | {"problem": job.problem, "kernel": job.upload and job.upload.spec}
    )
    stored = trials.resume(session, job, attempt)
    near = hints.nearest(session, request, attempt.environment.device_model)
    return Lease(job_id=job.id, attempt=attempt.number, lease_s=lease_s, request=request, trials=stored, hints=near)
