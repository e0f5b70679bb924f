"""From a request to queued jobs: all of them, or none."""

from collections.abc import Sequence

from sqlalchemy import insert
from sqlalchemy.orm import Session

from tilewright.kernels.catalog import AnyProblem
from tilewright.kernels.errors import InvalidInput
from tilewright.kernels.user_family import UserFamily
from tilewright.kernels.user_spec import KernelSpec
from tilewright.protocol.jobs import Job, JobOptions, JobRequest, Sweep, SweepRequest
from tilewright.service import fleet, views
from tilewright.service.database import Database, upsert
from tilewright.service.errors import CannotServe
from tilewright.service.routing import Need, Prospects, Upload
from tilewright.service.tables import JobRow, SweepRow, UploadRow, fingerprint, now

_STORED_OPTIONS = set(JobOptions.model_fields) - {"kernel"}


def submit_job(database: Database, request: JobRequest) -> Job:
    digest = _admit(database, request, [request.problem])
    (job_id,) = database.write(_queue, request, [request.problem], digest, None)
    return database.read(views.job, job_id)


def submit_sweep(database: Database, request: SweepRequest) -> Sweep:
    digest = _admit(database, request, request.problems)
    return database.read(views.sweep, database.write(_queue_sweep, request, digest))


def _admit(database: Database, options: JobOptions, problems: Sequence[AnyProblem]) -> str | None:
    """Refuse what cannot be tuned, and give the digest of the user's kernel. This may be slow, and holds no lock."""
    members = database.read(fleet.members)
    key, family = options.kernel and _fingerprint(options.kernel), None
    for number, problem in enumerate(problems, 1):
        place = f"problem {number} of {len(problems)}: " if len(problems) > 1 else ""
        try:
            family = options.kernel and UserFamily(options.kernel, problem)
            need = Need(problem, options.device, options.family, Upload.built(key, family) if key and family else None)
            need.families()
        except InvalidInput as error:
            raise InvalidInput(f"{place}{error}") from None
        if refusal := Prospects.of(need, members).refusal:
            raise CannotServe(place + refusal)
    return family.digest if family else None


def _fingerprint(spec: KernelSpec) -> str:
    return fingerprint(spec.model_dump_json())


def _queue_sweep(session: Session, request: SweepRequest, digest: str | None) -> int:
    sweep_id = session.scalars(
        insert(SweepRow).values(name=request.name, created_at=now()).returning(SweepRow.id)
    ).one()
    _queue(session, request, request.problems, digest, sweep_id)
    return sweep_id


def _queue(
    session: Session, options: JobOptions, problems: Sequence[AnyProblem], digest: str | None, sweep_id: int | None
) -> Sequence[int]:
    shared = {
        "sweep_id": sweep_id,
        "options": options.model_dump(mode="json", include=_STORED_OPTIONS),
        "selector": options.device,
        "rank": -options.priority,
        "upload_id": _store(session, options.kernel, digest) if options.kernel and digest else None,
        "state": "queued",
        "attempt": 0,
        "trial_counts": {},
        "created_at": now(),
    }
    rows = [shared | {"problem_key": problem.key, "problem": problem.own_fields()} for problem in problems]
    return session.scalars(insert(JobRow).returning(JobRow.id, sort_by_parameter_order=True), rows).all()


def _store(session: Session, spec: KernelSpec, digest: str) -> int:
    row = upsert(session, UploadRow).values(
        fingerprint=_fingerprint(spec),
        name=spec.name,
        op=spec.op,
        language=spec.language,
        kernel_digest=digest,
        spec=spec.model_dump(mode="json"),
        submitted_at=now(),
    )
    again = row.on_conflict_do_update(
        index_elements=["fingerprint"], set_={"kernel_digest": digest, "submitted_at": now()}
    )
    return session.scalars(again.returning(UploadRow.id)).one()
