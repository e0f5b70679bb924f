"""The devices that the service knows, and the runners that serve them now."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from tilewright.kernels.device import Device
from tilewright.protocol.fleet import Claim, DeviceStatus, Environment
from tilewright.service import revisions
from tilewright.service.database import upsert
from tilewright.service.tables import RUNNING, DeviceRow, EnvironmentRow, JobRow, RunnerRow, fingerprint, now


@dataclass(frozen=True)
class Seat:
    """Where a runner sits."""

    runner_id: str
    device_id: int
    environment_id: int


@dataclass(frozen=True)
class LiveRunner:
    allow_uploaded_kernels: bool
    job_ids: frozenset[int] | None

    def wants(self, job_id: int | None) -> bool:
        return self.job_ids is None or job_id in self.job_ids


@dataclass(frozen=True)
class Member:
    """A known device. It is offline if it has no runners."""

    device: Device
    runners: tuple[LiveRunner, ...]
    status: DeviceStatus


def register(session: Session, claim: Claim, live_s: float) -> Seat:
    """Store the runner, its device and its environment as they are now."""
    runner, seen_at = claim.runner, now()
    environment_id = _environment_id(session, runner.environment)
    shared = {"allow_uploaded_kernels": runner.allow_uploaded_kernels, "seen_at": seen_at}
    device = shared | {
        "description": runner.device.model_dump(mode="json"),
        "environment_id": environment_id,
        "kernel_digests": runner.kernel_digests,
    }
    # An insert that meets a conflict still uses up an id on PostgreSQL, and runners come here every few seconds.
    known = update(DeviceRow).where(DeviceRow.name == runner.device.name).values(device)
    new = upsert(session, DeviceRow).values(name=runner.device.name, **device)
    device_id = (
        session.scalar(known.returning(DeviceRow.id))
        or session.scalars(
            new.on_conflict_do_update(index_elements=["name"], set_=device).returning(DeviceRow.id)
        ).one()
    )
    session.execute(delete(RunnerRow).where(RunnerRow.device_id == device_id, RunnerRow.live_until < seen_at))
    fields = shared | {
        "version": runner.version,
        "job_ids": claim.job_ids,
        "live_until": seen_at + timedelta(seconds=live_s),
    }
    row = upsert(session, RunnerRow).values(device_id=device_id, id=runner.id, **fields)
    session.execute(row.on_conflict_do_update(index_elements=["device_id", "id"], set_=fields))
    revisions.touch(session, revisions.DEVICES)
    return Seat(runner.id, device_id, environment_id)


def _environment_id(session: Session, environment: Environment) -> int:
    # Defaults are left out, so that a field added later leaves the stored environments as they are.
    description = environment.model_dump(exclude_defaults=True)
    key = fingerprint(sorted(description.items()))
    stored = select(EnvironmentRow.id).where(EnvironmentRow.fingerprint == key)
    if known := session.scalar(stored):
        return known
    row = upsert(session, EnvironmentRow).values(
        fingerprint=key, device_model=environment.device_model, description=description, created_at=now()
    )
    session.execute(row.on_conflict_do_nothing())
    return session.scalars(stored).one()


def keep_alive(session: Session, device_id: int, runner_id: str, live_s: float) -> None:
    """Count on the runner for so much longer; with 0, no longer."""
    runner = update(RunnerRow).where(RunnerRow.device_id == device_id, RunnerRow.id == runner_id)
    session.execute(runner.values(seen_at=now(), live_until=now() + timedelta(seconds=live_s)))


def members(session: Session) -> list[Member]:
    runners: dict[int, list[RunnerRow]] = defaultdict(list)
    for runner in session.scalars(select(RunnerRow)):
        runners[runner.device_id].append(runner)
    running = {job.device_id: job.id for job in session.execute(select(JobRow.device_id, JobRow.id).where(RUNNING))}
    devices = session.scalars(select(DeviceRow).order_by(DeviceRow.name))
    return [_member(row, runners[row.id], running.get(row.id)) for row in devices]


def _member(row: DeviceRow, runners: list[RunnerRow], job_id: int | None) -> Member:
    live = tuple(
        LiveRunner(runner.allow_uploaded_kernels, None if runner.job_ids is None else frozenset(runner.job_ids))
        for runner in runners
        if runner.live_until > now()
    )
    status = DeviceStatus(
        **row.description,
        id=row.id,
        environment=Environment.model_validate(row.environment.description),
        state="offline" if not live else "busy" if job_id else "idle",
        job_id=job_id,
        allow_uploaded_kernels=any(each.allow_uploaded_kernels for each in live or [row]),
        seen_at=max([row.seen_at, *(runner.seen_at for runner in runners)]),
    )
    return Member(Device.model_validate(row.description), live, status)


def statuses(session: Session) -> list[DeviceStatus]:
    return [member.status for member in members(session)]
