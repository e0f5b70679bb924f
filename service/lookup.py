"""The best known config for a problem on a device model. It reads the table of results, and never the trials."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from tilewright.kernels.catalog import AnyProblem
from tilewright.kernels.device import Device
from tilewright.protocol.jobs import Cache, Winner
from tilewright.protocol.lookups import Best
from tilewright.service.errors import AmbiguousDevice, NotFound
from tilewright.service.routing import built_in
from tilewright.service.tables import DeviceRow, EnvironmentRow, FaultRow, JobRow, ResultRow, UploadRow
from tilewright.service.winners import FAULT_WORDS, with_ties

_FAULT_OF_RESULT = (
    (FaultRow.problem_key == ResultRow.problem_key)
    & (FaultRow.device_model == ResultRow.device_model)
    & (FaultRow.candidate == ResultRow.candidate)
)


def best(session: Session, problem: AnyProblem, selector: str | None, cache: Cache, kernel: str | None) -> Best:
    devices = _devices(session, selector)
    model = devices[0].environment.device_model
    query = select(ResultRow, FaultRow).outerjoin(FaultRow, _FAULT_OF_RESULT)
    query = query.where(ResultRow.problem_key == problem.key, ResultRow.device_model == model, ResultRow.cache == cache)
    found = session.execute(query.order_by(ResultRow.id)).all()
    wanted = [(result, fault) for result, fault in found if kernel in (None, result.kernel)]
    sound = [result for result, fault in wanted if fault is None]
    if not sound:
        what = f"{problem} on {model}" + (f" with the kernel {kernel}" if kernel else "")
        raise NotFound(_miss(session, problem, cache, what, wanted[-1][1] if wanted else None))
    present = _Present(session, devices)
    result = _choose([each for each in sound if not present.outdates(each)] or sound)
    ties = [each for each in sound if each.job_id == result.job_id and each is not result]
    summary = with_ties(Winner(**result.summary), [Winner(**tie.summary) for tie in ties])
    stale_reason = present.outdates(result)
    return Best(
        **dict(summary),
        match="exact",
        measured_on=problem,
        verified=True,
        stale=stale_reason is not None,
        stale_reason=stale_reason,
        check_only=result.check_only,
        expected_slowdown=None,
        device=session.get_one(DeviceRow, result.device_id).name,
        kernel_digest=result.kernel_digest,
        environment=session.get_one(EnvironmentRow, result.environment_id).description,
        environment_id=result.environment_id,
        job_id=result.job_id,
        measured_at=result.measured_at,
    )


def _choose(results: Sequence[ResultRow]) -> ResultRow:
    """Of results in order of age: the fastest in the newest one's environment, each config by its latest time."""
    timed = [result for result in results if not result.check_only] or results
    latest = {result.candidate: result for result in timed if result.environment_id == timed[-1].environment_id}
    # A tie stands in only for a winner that is gone: the runner may have had other reasons than the median.
    led = {result.job_id for result in latest.values() if result.won}
    return min(
        (each for each in latest.values() if each.won or each.job_id not in led), key=lambda each: each.median_us
    )


def _devices(session: Session, selector: str | None) -> Sequence[DeviceRow]:
    """The devices that are meant, which are all of one model."""
    known = session.scalars(select(DeviceRow)).all()
    if not known:
        raise NotFound("nothing has been tuned yet: no runner has ever connected")
    meant = [row for row in known if selector is None or Device(**row.description).answers_to(selector)]
    if len({row.environment.device_model for row in meant}) == 1:
        return meant
    if not meant:
        raise NotFound(f"no known device matches {selector!r}; known: {_listed(known)}")
    what = f"{selector!r} matches several device models" if selector else "several device models are known"
    raise AmbiguousDevice(f"{what}, so name one as the device: {_listed(meant)}")


def _listed(devices: Sequence[DeviceRow]) -> str:
    examples = {row.environment.device_model: row.name for row in devices}
    return ", ".join(f"{model} ({name})" for model, name in sorted(examples.items()))


class _Present:
    """The environments and kernel sources that the devices have now."""

    def __init__(self, session: Session, devices: Sequence[DeviceRow]) -> None:
        self._session, self._devices = session, devices
        self._uploads: dict[str, str | None] = {}

    def outdates(self, result: ResultRow) -> str | None:
        """What has changed since the result was measured, if anything has."""
        alike = [device for device in self._devices if device.environment_id == result.environment_id]
        if not alike:
            old = self._session.get_one(EnvironmentRow, result.environment_id).description
            new = self._devices[0].environment.description
            changes = (f"{name} was {old.get(name)} and is {new[name]}" for name in new if old.get(name) != new[name])
            return f"the environment has changed: {'; '.join(changes)}"
        if result.uploaded:
            current = result.kernel_digest == self._uploaded_digest(result)
        else:
            # The service's own copy counts too: after an upgrade, no runner may have connected yet.
            own = built_in(result.op).get(result.kernel)
            on_device = any(device.kernel_digests.get(result.kernel) == result.kernel_digest for device in alike)
            current = on_device and (own is None or own.digest == result.kernel_digest)
        return None if current else f"the source of {result.kernel} has changed"

    def _uploaded_digest(self, result: ResultRow) -> str | None:
        """A user's kernel is what was last submitted under its name."""
        if result.kernel not in self._uploads:
            language = Device(**self._devices[0].description).language
            versions = select(UploadRow.kernel_digest).filter_by(name=result.kernel, op=result.op, language=language)
            self._uploads[result.kernel] = self._session.scalar(
                versions.order_by(UploadRow.submitted_at.desc()).limit(1)
            )
        return self._uploads[result.kernel]


def _miss(session: Session, problem: AnyProblem, cache: Cache, what: str, fault: FaultRow | None) -> str:
    if fault:
        return f"no config is left for {what}: job {fault.job_id} saw the last winner {FAULT_WORDS[fault.status]}"
    latest = session.scalar(select(JobRow).filter_by(problem_key=problem.key).order_by(JobRow.id.desc()).limit(1))
    if latest is None:
        return f"{what} has not been tuned; run `tilewright tune {problem}`"
    if latest.best:
        where = f"{latest.best['kernel']}, a {latest.options['cache']} cache and {latest.device and latest.device.name}"
        return f"no result for {what} with a {cache} cache; job {latest.id} has one for {where}"
    return f"no result for {what}: job {latest.id} is {latest.state}" + (f" ({latest.reason})" if latest.reason else "")
