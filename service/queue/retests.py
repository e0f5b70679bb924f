"""Queues the jobs that stored results call for: retests, checks of barred winners, and what a lookup missed."""

from typing import get_args

from sqlalchemy.orm import Session

from tilewright.kernels.catalog import AnyProblem, parse_problem
from tilewright.kernels.errors import InvalidInput
from tilewright.protocol.comparisons import RetestRequest
from tilewright.protocol.jobs import MAX_PROBLEMS, Cache, Choice, Job, JobRequest, Sweep
from tilewright.protocol.lookups import Answer, Lookups, Question
from tilewright.service.auth.scopes import Caller
from tilewright.service.db.engine import Database
from tilewright.service.db.rows import find
from tilewright.service.db.tables import JobRow, fingerprint
from tilewright.service.errors import CannotServe, Forbidden, NotFound
from tilewright.service.lookup.result_reader import ResultReader
from tilewright.service.queue import submission
from tilewright.service.queue.idempotency import IdempotencyKey
from tilewright.service.queue.routing import request_of
from tilewright.service.queue.submission import Usage
from tilewright.service.results import result_rows, sweep_summaries, user_operations
from tilewright.service.results.result_rows import Result
from tilewright.service.results.staleness import CurrentDevice


def retest(database: Database, request: RetestRequest, caller: Caller, key: IdempotencyKey | None = None) -> Sweep:
    requests, usage = database.read(_retests, request)
    if not requests:
        raise NotFound("there is no stored winner to retest")
    if len(requests) > MAX_PROBLEMS:
        raise InvalidInput(f"there are {len(requests):,} winners, and a sweep holds {MAX_PROBLEMS:,}: name a sweep")
    return submission.submit_together(
        database, request.name, [(each, [each.problem]) for each in requests], usage, caller, key
    )


def reinstate(database: Database, job_id: int, caller: Caller) -> Job:
    """Queue a job that gives a barred winner every check again, and lifts the bar if it passes."""
    return submission.submit_job(database, database.read(_recheck, job_id), caller, reinstates=True)


def _recheck(session: Session, job_id: int) -> JobRequest:
    job = find(session, JobRow, job_id)
    winner = result_rows.winner_of(session, job.id)
    if winner is None or not winner.barred:
        raise InvalidInput(f"job {job.id} has no barred winner, so there is nothing to reinstate")
    upload = CurrentDevice(session, winner.device_model).upload(winner) if winner.uploaded else None
    if upload and upload.kernel_digest != winner.kernel_digest:
        raise InvalidInput(f"{winner.kernel} has been edited since job {job.id}, and no bar holds for its new source")
    again = {
        "device": winner.device_model,
        "budget": RetestRequest().budget,
        "configs": [Choice(kernel=winner.kernel, config=winner.summary["config"])],
    }
    return request_of(job).model_copy(update=again)


def _retests(session: Session, request: RetestRequest) -> tuple[list[JobRequest], list[Usage]]:
    current = CurrentDevice(session, request.device)
    winners: list[tuple[AnyProblem, Result | None, Usage]] = []
    if request.sweep_id is None:
        scopes = [{"cache": cache} for cache in get_args(Cache)] + [{"objective": "energy"}, {"objective": "edp"}]
        for reader in (ResultReader(session, Question(device=request.device, **scope)) for scope in scopes):
            for point in reader.tuned():
                own = reader.results_of(point.key)  # a refuted winner may pass once the kernel is mended
                winners.append((point.problem, own.served or (own.refuted.result if own.refuted else None), Usage()))
    else:
        for job, count in sweep_summaries.counted_jobs(session, request.sweep_id):
            result = result_rows.winner_of(session, job.id)
            winners.append((parse_problem(job.problem), result, Usage(count, job.layers)))
    requests, usage = [], []
    for problem, result, use in winners:
        upload = current.upload(result) if result and result.uploaded else None
        kernel = user_operations.current_kernel(session, upload, problem) if upload else None
        if result and (kernel or not upload):  # a kernel that has moved on to another signature cannot run the problem
            usage.append(use)
            requests.append(
                JobRequest(
                    problem=problem,
                    device=request.device or current.model,
                    cache=result.cache,
                    objective=result.objective,
                    budget=request.budget,
                    kernel=kernel,
                    configs=[Choice(kernel=result.kernel, config=result.summary["config"])],
                )
            )
    return requests, usage


def queue_misses(
    database: Database, lookups: Lookups, answers: list[Answer], caller: Caller, priority: int = 0
) -> list[Answer]:
    """Queue one job for each problem and question, until the devices' environment or kernels change."""
    caller.require("submit")
    device, version, language = database.read(_destination, lookups.device)
    options = lookups.model_dump(include={"cache", "deterministic", "max_error"}) | {"family": lookups.kernel}
    options |= lookups.model_dump(include={"objective"}, exclude_defaults=True)

    def queued(answer: Answer) -> Answer:
        if answer.best and answer.best.verified and not (answer.best.stale or answer.best.check_only):
            return answer
        kernel = database.read(user_operations.latest_kernel, answer.problem, lookups.kernel, language)
        own = options | ({"kernel": kernel, "family": None} if kernel else {})
        request = JobRequest(problem=answer.problem, device=device, budget=lookups.budget, priority=priority, **own)
        source = [kernel.digest()] if kernel else []
        once = f"miss {fingerprint(answer.problem.key, device, version, options, *source)}"
        try:
            return answer.model_copy(update={"job_id": submission.submit_once(database, request, once, caller)})
        except (CannotServe, Forbidden, InvalidInput) as error:
            return answer.model_copy(update={"reason": f"no job was queued: {error}"})

    return [queued(answer) for answer in answers]


def _destination(session: Session, selector: str | None) -> tuple[str | None, str | None, str | None]:
    try:
        current = CurrentDevice(session, selector)
    except NotFound:  # the job waits for the first runner on such a device
        return selector, None, None
    return current.model, current.version, current.device.language
