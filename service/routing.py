"""Which devices can serve a job, and what a queued job is waiting for."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Self

from tilewright.kernels import catalog
from tilewright.kernels.catalog import AnyProblem
from tilewright.kernels.device import Device
from tilewright.kernels.errors import InvalidInput
from tilewright.kernels.family import Family
from tilewright.kernels.user_family import UserFamily
from tilewright.kernels.user_spec import KernelSpec
from tilewright.service.fleet import Member
from tilewright.service.tables import JobRow, UploadRow


@dataclass(frozen=True)
class Upload:
    """A user's kernel. Building its family tries its space, which can take seconds, so routing does that once.

    Which devices it suits does not depend on the problem that the family was built for.
    """

    fingerprint: str
    build: Callable[[], UserFamily] = field(compare=False)

    @classmethod
    def built(cls, fingerprint: str, family: UserFamily) -> Self:
        return cls(fingerprint, lambda: family)

    @classmethod
    def stored(cls, row: UploadRow, problem: AnyProblem) -> Self:
        return cls(row.fingerprint, lambda: UserFamily(KernelSpec.model_validate(row.spec), problem))


@lru_cache(maxsize=64)
def _user_family(upload: Upload) -> UserFamily:
    return upload.build()


@dataclass(frozen=True)
class Need:
    """What a job asks of a device."""

    problem: AnyProblem
    selector: str | None
    family: str | None
    upload: Upload | None
    job_id: int | None = None

    @classmethod
    def of(cls, job: JobRow) -> Self:
        problem = catalog.parse_problem(job.problem)
        upload = Upload.stored(job.upload, problem) if job.upload else None
        return cls(problem, job.selector, job.options.get("family"), upload, job.id)

    def matches(self, device: Device) -> bool:
        return self.selector is None or device.answers_to(self.selector)

    def obstacle(self, device: Device) -> str | None:
        """Why the device cannot serve the job, or None if it can."""
        try:
            catalog.fitting(self.problem, device, self.families())
        except InvalidInput as error:
            return str(error)
        return None

    def families(self) -> tuple[Family[Any], ...] | None:
        """The families that the job is held to, if it is. Raises InvalidInput for a faulty or unknown one."""
        if self.upload:
            return (_user_family(self.upload),)
        return None if self.family is None else (catalog.named(self.problem.op, self.family),)


@dataclass(frozen=True)
class Prospects:
    """The devices that match a job, by whether they can serve it and whether a runner there would take it."""

    able: list[Member]
    able_offline: list[Member]
    obstacles: list[str]  # of the live devices that cannot

    @classmethod
    def of(cls, need: Need, fleet: Sequence[Member]) -> Self:
        prospects = cls([], [], [])
        by_model: dict[tuple[str, int], str | None] = {}
        for member in fleet:
            if not need.matches(member.device):
                continue
            model = member.device.model, member.device.memory_bytes
            if model not in by_model:
                by_model[model] = need.obstacle(member.device)
            live = any(runner.wants(need.job_id) for runner in member.runners)
            if (obstacle := by_model[model]) is None:
                (prospects.able if live else prospects.able_offline).append(member)
            elif live and obstacle not in prospects.obstacles:
                prospects.obstacles.append(obstacle)
        return prospects

    @property
    def refusal(self) -> str | None:
        """The cause, if there are live runners for the job and none of them can serve it."""
        return "; ".join(self.obstacles[:3]) if self.obstacles and not self.able else None


def waiting_reason(need: Need, fleet: Sequence[Member]) -> str:
    """Worked out whenever a job is read, so that it cannot be out of date."""
    prospects = Prospects.of(need, fleet)
    if prospects.able:
        return _turn_reason(need, prospects.able)
    if prospects.able_offline:
        return f"no runner is there for {_names(prospects.able_offline)}; start one with `tilewright runner`"
    if prospects.refusal:
        return f"no runner can serve it: {prospects.refusal}"
    if live := [member for member in fleet if any(runner.wants(need.job_id) for runner in member.runners)]:
        return f"no runner matches the device {need.selector!r}; there are runners for {_names(live)}"
    return "no runner is there yet; start one with `tilewright runner`"


def _turn_reason(need: Need, able: list[Member]) -> str:
    willing = [
        member
        for member in able
        if any(each.wants(need.job_id) and (each.allow_uploaded_kernels or not need.upload) for each in member.runners)
    ]
    if not willing:
        return (
            f"no runner for {_names(able)} allows uploaded kernels; "
            "start one with `tilewright runner --allow-uploaded-kernels`"
        )
    if idle := [member for member in willing if member.job_id is None]:
        return f"waiting for its turn on {_names(idle)}"
    if len(willing) == 1:
        return f"{_names(willing)} is busy with job {willing[0].job_id}"
    return f"every device that can serve it is busy: {_names(willing)}"


def _names(members: Iterable[Member]) -> str:
    names = [member.device.name for member in members]
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
