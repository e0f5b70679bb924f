"""Tunes one problem from Python, on this machine unless TILEWRIGHT_SERVER is set."""

import sys
import time
from concurrent.futures import Future
from contextlib import ExitStack, suppress

from tilewright._local.connection import connect
from tilewright._local.early_start import started_early
from tilewright._requests import all_trials, device_for
from tilewright.kernels.errors import InvalidInput
from tilewright.kernels.problem import Problem
from tilewright.protocol.client import Api, Rejected, ServiceError
from tilewright.protocol.environment_settings import Settings
from tilewright.protocol.jobs import Job, JobOptions, JobRequest
from tilewright.protocol.trials import StoredTrial

_POLL_S = 0.5
_LINE_EVERY_S = 10.0


def tune_one(problem: Problem, options: JobOptions, progress: bool) -> tuple[Job, list[StoredTrial]]:
    """Return the ended job and its trials. An interrupt cancels the job. Raises InvalidInput or ServiceError."""
    with ExitStack() as stack:
        if not (server := Settings().server):
            early = stack.enter_context(started_early())
            from tilewright._local.runner_thread import running, started_worker
            from tilewright.runners.agent.agent import Agent
            from tilewright.runners.backends.discovery import choose

            local = choose(device_for(options))
            options = options.model_copy(update={"device": local.device.name})
            options.families(problem, local.device)
            first = JobRequest(problem=problem, **dict(options))
            worker = stack.enter_context(started_worker(local, first, early.spares))
        api = stack.enter_context(connect(server, None if server else early.service))
        try:
            job_id = api.submit(JobRequest(problem=problem, **dict(options))).id
        except Rejected as error:
            raise InvalidInput(str(error)) from None
        stack.callback(_cancel, api, job_id)
        runner = None
        if not server:
            agent = Agent(api, local, allow_uploaded_kernels=True, job_ids=[job_id], worker=worker)
            runner = stack.enter_context(running(agent))
        return _follow(api, job_id, runner, progress), list(all_trials(api, job_id))


def _cancel(api: Api, job_id: int) -> None:
    """Cancel the job, unless it has ended."""
    with suppress(ServiceError):
        api.cancel(job_id)


def _follow(api: Api, job_id: int, runner: Future[None] | None, progress: bool) -> Job:
    """Wait for the job. A terminal or a notebook gets one line that is rewritten, and a log a line now and then."""
    rewritten, said_at_s = sys.stderr.isatty() or "ipykernel" in sys.modules, -_LINE_EVERY_S
    while not (job := api.job(job_id, wait_s=_POLL_S)).ended:
        if runner and runner.done():
            runner.result()
        if progress and (rewritten or time.monotonic() - said_at_s > _LINE_EVERY_S):
            _say(_status(job, starting=runner is not None), "\r" if rewritten else "\n")
            said_at_s = time.monotonic()
    if progress:
        _say(_status(job, starting=False), "\n")
        for warning in job.warnings:
            _say(f"{job.problem}: {warning}", "\n")
    return job


def _status(job: Job, starting: bool) -> str:
    count = sum(job.trials.values())
    tried = f"{count} config{'s' * (count != 1)}"
    if job.best:
        return f"{job.problem}: done, {tried}, best {job.best.median_us:,.2f} µs"
    if job.ended:
        return f"{job.problem}: no winner: {job.reason or job.state}"
    if not (progress := job.progress):
        return f"{job.problem}: {'starting' if starting or not job.reason else job.reason}"
    best = f", best so far {progress.best_us:,.2f} µs" if progress.best_us else ""
    return f"{job.problem}: {progress.phase}, {progress.fraction:.0%}, {tried}{best}"


def _say(text: str, end: str) -> None:
    print(text.ljust(100 * (end == "\r" or sys.stderr.isatty())), end=end, file=sys.stderr, flush=True)
