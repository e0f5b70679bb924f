"""The devices that the service knows, and the runners that serve them now."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import Row, bindparam, delete, select, update
from sqlalchemy.orm import Session

from tilewright.kernels.device import Device
from tilewright.protocol import release
from tilewright.protocol.fleet import Claim, DeviceStatus, Environment, Runner
from tilewright.service.db import invalidation
from tilewright.service.db.engine import upsert
from tilewright.service.db.tables import RUNNING, DeviceRow, EnvironmentRow, JobRow, RunnerRow, fingerprint, now
from tilewright.service.fleet import ceilings, registry

_DEVICE = select(DeviceRow.__table__).where(DeviceRow.name == bindparam("name"))
_KEEP_ALIVE = update(RunnerRow).where(RunnerRow.device_id == bindparam("device"), RunnerRow.id == bindparam("runner"))
_LIVE = select(RunnerRow.device_id, RunnerRow.allow_uploaded_kernels, RunnerRow.job_ids, RunnerRow.version).where(
    RunnerRow.live_until > bindparam("now")
)


@dataclass(frozen=True)
class Registration:
    """Where a runner sits."""

    runner_id: str
    token_id: int | None
    device_id: int
    environment_id: int


@dataclass(frozen=True)
class LiveRunner:
    allow_uploaded_kernels: bool
    job_ids: frozenset[int] | None
    version: str

    def wants(self, job_id: int | None) -> bool:
        return self.job_ids is None or job_id in self.job_ids


@dataclass(frozen=True)
class FleetDevice:
    """A known device. It is offline if it has no runners."""

    id: int
    device: Device
    runners: tuple[LiveRunner, ...]
    job_id: int | None


def register(session: Session, claim: Claim, token_id: int | None, live_s: float) -> Registration:
    """Store the runner, its device and its environment as they are now."""
    runner, seen_at = claim.runner, now()
    environment_id = environment_id_of(session, runner.environment)
    device_id = _device_id(session, runner, environment_id)
    if runner.ceilings:
        ceilings.store(session, environment_id, runner.ceilings)
    others = (RunnerRow.device_id == device_id) & (RunnerRow.id != runner.id)
    session.connection().execute(delete(RunnerRow).where(others, RunnerRow.live_until < seen_at))
    fields = {
        "version": runner.version,
        "allow_uploaded_kernels": runner.allow_uploaded_kernels,
        "job_ids": claim.job_ids,
        "seen_at": seen_at,
        "live_until": seen_at + timedelta(seconds=live_s),
    }
    row = upsert(session, RunnerRow).values(device_id=device_id, id=runner.id, **fields)
    session.connection().execute(row.on_conflict_do_update(index_elements=["device_id", "id"], set_=fields))
    return Registration(runner.id, token_id, device_id, environment_id)


def _device_id(session: Session, runner: Runner, environment_id: int) -> int:
    fields = {
        "description": runner.device.model_dump(mode="json"),
        "environment_id": environment_id,
        "kernel_digests": runner.kernel_digests,
    }
    known = session.connection().execute(_DEVICE, {"name": runner.device.name}).mappings().first()
    if known and all(known[name] == value for name, value in fields.items()):
        return int(known["id"])
    invalidation.touch(session, invalidation.DEVICES)
    if known or not _has_twin(session, runner, environment_id):
        invalidation.touch(session, invalidation.CURRENT_DEVICES)
    if known:  # an insert that meets a conflict still uses up an id on PostgreSQL
        session.execute(update(DeviceRow).where(DeviceRow.id == known["id"]).values(fields))
        return int(known["id"])
    new = upsert(session, DeviceRow).values(name=runner.device.name, **fields)
    return session.scalars(
        new.on_conflict_do_update(index_elements=["name"], set_=fields).returning(DeviceRow.id)
    ).one()


def _has_twin(session: Session, runner: Runner, environment_id: int) -> bool:
    """Whether another host has the same device, so that this one changes no lookup's answer."""
    same_slot = DeviceRow.name.endswith(f"/{runner.device.local_name}", autoescape=True)
    like = select(DeviceRow).where(DeviceRow.environment_id == environment_id, same_slot)
    if (twin := session.scalar(like.order_by(DeviceRow.id.desc()).limit(1))) is None:
        return False
    described = Device.model_validate(twin.description | {"name": runner.device.name})
    return (described, twin.kernel_digests) == (runner.device, runner.kernel_digests)


def environment_id_of(session: Session, environment: Environment) -> int:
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


def keep_alive(session: Session, registrations: Sequence[tuple[int, str]], live_s: float) -> None:
    """Count on the runners, each given by its device and id, for so much longer; with 0, no longer."""
    times = {"seen_at": now(), "live_until": now() + timedelta(seconds=live_s)}
    session.connection().execute(
        _KEEP_ALIVE, [times | {"device": device, "runner": runner} for device, runner in registrations]
    )


def members(session: Session) -> list[FleetDevice]:
    return _members(session, registry.of(session))


def _members(session: Session, known: registry.DeviceRegistry) -> list[FleetDevice]:
    connection, live = session.connection(), defaultdict(list)
    for device_id, uploads, job_ids, version in connection.execute(_LIVE, {"now": now()}):
        live[device_id].append(LiveRunner(uploads, None if job_ids is None else frozenset(job_ids), version))
    running = dict(connection.execute(select(JobRow.device_id, JobRow.id).where(RUNNING)).all())
    return [FleetDevice(each.id, each.device, tuple(live[each.id]), running.get(each.id)) for each in known.devices]


def statuses(session: Session) -> list[DeviceStatus]:
    known = registry.of(session)
    runners = select(RunnerRow.device_id, RunnerRow.allow_uploaded_kernels, RunnerRow.seen_at)
    # A device's last runner stays on record until another comes.
    latest = {row.device_id: row for row in session.execute(runners.order_by(RunnerRow.seen_at))}
    return [_status(each, known.by_id[each.id], latest[each.id]) for each in _members(session, known)]


def _status(member: FleetDevice, known: registry.KnownDevice, latest: Row[int, bool, datetime]) -> DeviceStatus:
    live = member.runners
    mismatches = (release.mismatch(each.version, member.device.backend, known.kernel_digests) for each in live)
    return DeviceStatus(
        **dict(member.device),
        id=member.id,
        environment=known.environment,
        ceilings=known.ceilings,
        state="offline" if not live else "busy" if member.job_id else "idle",
        job_id=member.job_id,
        allow_uploaded_kernels=any(each.allow_uploaded_kernels for each in live or [latest]),
        seen_at=latest.seen_at,
        mismatch=next(filter(None, mismatches), None),
    )
