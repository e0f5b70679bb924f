"""Handing a runner the next job that it can serve."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from itertools import islice
from typing import NamedTuple

from sqlalchemy import bindparam, func, select, tuple_, update
from sqlalchemy.orm import Session

from tilewright.protocol.fleet import Claim, Lease
from tilewright.protocol.jobs import JobRequest
from tilewright.service.auth import tokens
from tilewright.service.db.engine import Database
from tilewright.service.db.tables import QUEUED, RUNNING, AttemptRow, DeviceRow, JobRow, TokenRow, now
from tilewright.service.fleet import runners
from tilewright.service.fleet.runners import Registration
from tilewright.service.queue import hints, leases
from tilewright.service.queue.routing import Eligibility, JobRequirements
from tilewright.service.results import trials

# Runners that claim together would all go for the first job; with a few in hand, most succeed at once.
SHORTLIST = 4
_PAGE = 200
_QUEUE_ORDER = (JobRow.rank, JobRow.id)
_SELECTORS = select(JobRow.selector).where(QUEUED).distinct()
_HELD = select(JobRow).where(RUNNING, JobRow.device_id == bindparam("device"))
# The lock leaves the key free, for rows that refer to the device.
_LOCK_DEVICE = select(DeviceRow.id).where(DeviceRow.id == bindparam("device")).with_for_update(key_share=True)


class QueueGroup(NamedTuple):
    """The queued jobs that ask for the same device. The sums change whenever one comes, goes or comes back."""

    jobs: int
    id_sum: int
    attempt_sum: int


@dataclass(frozen=True)
class QueueSnapshot:
    groups: dict[str | None, QueueGroup]
    busy_devices: set[int | None]


def snapshot(session: Session) -> QueueSnapshot:
    sums = select(JobRow.selector, func.count(), func.sum(JobRow.id), func.sum(JobRow.attempt)).where(QUEUED)
    groups = {selector: QueueGroup(*rest) for selector, *rest in session.execute(sums.group_by(JobRow.selector))}
    return QueueSnapshot(groups, set(session.scalars(select(JobRow.device_id).where(RUNNING))) if groups else set())


class Poll:
    """One claim, which may look at the queue many times. A look that finds nothing takes no lock."""

    def __init__(self, database: Database, claim: Claim, token_id: int | None, lease_s: float) -> None:
        self._database, self._claim, self._lease_s = database, claim, lease_s
        self._registration = database.write(runners.register, claim, token_id, claim.wait_s + lease_s)
        self._unfit: set[int] = set()
        self._seen: dict[str | None, QueueGroup] = {}
        self._means_me = cache(lambda selector: selector is None or claim.runner.device.answers_to(selector))
        self.held_for: int | None = None  # the job for which another runner held the device at the last look

    def leave(self) -> None:
        """The runner hung up."""
        self._database.write(runners.keep_alive, [(self._registration.device_id, self._registration.runner_id)], 0)

    def worth_a_look(self, snapshot: QueueSnapshot, selectors: Iterable[str | None]) -> list[str | None]:
        """Those of the piles that may hold something new for this runner. It will be taken to have seen them."""
        if self._registration.device_id in snapshot.busy_devices:
            return []
        new = [each for each in selectors if self._means_me(each) and self._seen.get(each) != snapshot.groups[each]]
        self._seen.update({each: snapshot.groups[each] for each in new})
        return new

    def look(self) -> Lease | None:
        while True:
            hopeless: dict[int, str] = {}
            shortlist = self._database.read(self._shortlist, hopeless)
            if hopeless:
                self._database.write(_fail, hopeless)
            if shortlist is None:
                return None
            if lease := self._database.write(_take, self._registration, shortlist, self._lease_s):
                model = self._claim.runner.environment.device_model
                return lease.model_copy(update={"hints": self._database.read(hints.nearest, lease.request, model)})

    def _shortlist(self, session: Session, hopeless: dict[int, str]) -> list[int] | None:
        """The jobs to try for, or None if there is no point in trying."""
        held = session.scalar(_HELD, {"device": self._registration.device_id})
        self.held_for = (
            held.id if held and not _unanswered(session, held, self._registration) and not held.lapsed else None
        )
        if self.held_for:
            self._seen.clear()
            return None
        shortlist = list(islice(self._servable(session, hopeless), SHORTLIST))
        return shortlist if shortlist or held else None

    def _addressed(self, session: Session) -> Iterator[JobRow]:
        """The queued jobs that are meant for this runner, in order. A long queue is read only as far as needed."""
        mine = [each for each in session.scalars(_SELECTORS) if each is not None and self._means_me(each)]
        queue = select(JobRow).where(QUEUED, JobRow.selector.is_(None) | JobRow.selector.in_(mine))
        if self._claim.job_ids is not None:
            queue = queue.where(JobRow.id.in_(self._claim.job_ids))
        rest, size = queue, SHORTLIST
        while page := session.scalars(rest.order_by(*_QUEUE_ORDER).limit(size)).all():
            yield from (job for job in page if job.id not in self._unfit)
            rest, size = queue.where(tuple_(*_QUEUE_ORDER) > (page[-1].rank, page[-1].id)), _PAGE

    def _servable(self, session: Session, hopeless: dict[int, str]) -> Iterator[int]:
        """Those that it can serve. Those that nobody can serve go into `hopeless`."""
        runner, only = self._claim.runner, self._claim.job_ids
        members = None
        for job in self._addressed(session):
            requirements = JobRequirements.of(job)
            if requirements.obstacle(runner.device):
                members = members or runners.members(session)
                eligibility = Eligibility.of(requirements, members)
                # A device that could serve it may only be restarting. A runner that came for this job is the last hope.
                if eligibility.refusal and (only is not None or not eligibility.able_offline):
                    hopeless[job.id] = eligibility.refusal
            elif runner.allow_uploaded_kernels or not requirements.upload:
                yield job.id
                continue
            self._unfit.add(job.id)


def _fail(session: Session, reasons: dict[int, str]) -> None:
    for job in session.scalars(select(JobRow).where(QUEUED, JobRow.id.in_(reasons)).with_for_update(skip_locked=True)):
        leases.end(job, "failed", reasons[job.id])


def _unanswered(session: Session, job: JobRow, registration: Registration) -> AttemptRow | None:
    """The job's attempt, if it went to this runner and may never have arrived."""
    attempt = session.get_one(AttemptRow, (job.id, job.attempt))
    own = (attempt.runner_id, attempt.token_id) == (registration.runner_id, registration.token_id)
    return attempt if own and attempt.reported_at is None else None


def _take(session: Session, registration: Registration, shortlist: list[int], lease_s: float) -> Lease | None:
    if registration.token_id:  # it may have been revoked while the poll waited
        tokens.caller(session.get_one(TokenRow, registration.token_id))
    session.execute(_LOCK_DEVICE, {"device": registration.device_id})  # claims for one device take turns
    if held := session.scalar(_HELD.with_for_update(), {"device": registration.device_id}):
        if not held.lapsed and (attempt := _unanswered(session, held, registration)):
            return _lease(session, held, attempt, lease_s)
        leases.expire(session, held.id)
        return None
    first = select(JobRow.id).where(QUEUED, JobRow.id.in_(shortlist)).order_by(*_QUEUE_ORDER).limit(1)
    taken = (
        update(JobRow)
        .where(JobRow.id == first.with_for_update(skip_locked=True).scalar_subquery())
        .values(state="running", reason=None, attempt=JobRow.attempt + 1, device_id=registration.device_id)
    )
    if (job := session.scalar(taken.returning(JobRow))) is None:
        return None
    job.started_at = job.started_at or now()
    attempt = AttemptRow(
        job_id=job.id,
        number=job.attempt,
        runner_id=registration.runner_id,
        token_id=registration.token_id,
        device_id=registration.device_id,
        environment_id=registration.environment_id,
        started_at=now(),
    )
    session.add(attempt)
    return _lease(session, job, attempt, lease_s)


def _lease(session: Session, job: JobRow, attempt: AttemptRow, lease_s: float) -> Lease:
    job.lease_until = now() + timedelta(seconds=lease_s)
    runners.keep_alive(session, [(attempt.device_id, attempt.runner_id)], lease_s)
    request = JobRequest.model_validate(
        job.options | {"problem": job.problem, "kernel": job.upload and job.upload.spec}
    )
    stored = trials.resume(session, job, attempt) if attempt.number > 1 else []
    return Lease(job_id=job.id, attempt=attempt.number, lease_s=lease_s, request=request, trials=stored)
