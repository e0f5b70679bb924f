"""`tune`: submits jobs, shows their progress and results, and cancels the rest if the user gives up."""

import gc
import itertools
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from pydantic import ValidationError

from tilewright._local.early_start import Started
from tilewright._requests import device_for
from tilewright.cli.commands.tune_range import in_between, print_switch_points
from tilewright.cli.connection import connect, remote_server
from tilewright.cli.output import results
from tilewright.cli.output.progress import follow
from tilewright.cli.output.terminal import label, out, print_json, say
from tilewright.kernels.catalog import AnyProblem
from tilewright.kernels.device import Device
from tilewright.kernels.errors import REFERENCE_FAULT, InvalidInput, explain
from tilewright.kernels.legality import objection
from tilewright.kernels.sizes.length_ranges import LengthRange
from tilewright.protocol.client import Api, ServiceError
from tilewright.protocol.jobs import NO_LEGAL_CHOICE, Job, JobOptions, JobRequest, Layer, SweepRequest
from tilewright.service.workloads import Workload

if TYPE_CHECKING:
    from tilewright.runners.local_device import LocalDevice
    from tilewright.runners.tuning.worker_client import WorkerClient

_FAILURES_SHOWN = 3
_SWITCH_S = 0.0005  # how long a thread that feeds a compiler or the worker waits for one that computes


def run(
    workload: Workload,
    sweep_name: str | None,
    options: JobOptions,
    server: str | None,
    as_json: bool,
    early: Started | None = None,
    ranges: Sequence[LengthRange] = (),
) -> int:
    """Tune the workload's problems, here or on a server, and return the exit code."""
    problems, counts = workload.problems, [entry.count for entry in workload.entries]
    local = worker = None
    with ExitStack() as stack:
        if not (server := remote_server(server)):
            from tilewright._local.runner_thread import started_worker
            from tilewright.runners.backends.discovery import choose

            sys.setswitchinterval(_SWITCH_S)
            local = choose(device_for(options))
            options = options.model_copy(update={"device": local.device.name})
            first = JobRequest(problem=_first_fit(problems, options, local.device), **dict(options))
            worker = stack.enter_context(started_worker(local, first, early.spares if early else None))
        api = stack.enter_context(connect(server, early.service if early else None))
        gc.freeze()  # or a collection goes through all that was imported, while the device waits
        jobs = tune(
            api,
            submit(api, problems, options, sweep_name, counts, workload.layers),
            local,
            quiet=as_json,
            worker=worker,
        )
        if between := [api.submit(request).id for request in in_between(ranges, jobs, options)]:
            jobs += tune(api, between, local, quiet=as_json)
        if as_json:
            print_json(jobs)
        elif sweep_id := jobs[0].sweep_id:
            results.print_sweep(api.sweep_summary(sweep_id))
        if ranges and not options.kernel:
            print_switch_points(api, ranges, jobs, as_json)
    if all((job.reason or "").startswith(NO_LEGAL_CHOICE) for job in jobs):  # only a remote runner could tell
        raise InvalidInput(jobs[0].reason)
    return exit_code(jobs)


def exit_code(jobs: Sequence[Job]) -> int:
    """Return 2 if a reference failed, 1 if a job has no winner, and otherwise 0."""
    if any((job.reason or "").startswith(REFERENCE_FAULT) for job in jobs):
        return 2
    return 0 if all(job.best for job in jobs) else 1


def submit(
    api: Api,
    problems: list[AnyProblem],
    options: JobOptions,
    sweep_name: str | None,
    counts: list[int] | None = None,
    layers: list[list[Layer]] | None = None,
) -> list[int]:
    """Submit the problems, as a sweep if it has a name, and return their jobs' ids."""
    if sweep_name is None:
        return [api.submit(JobRequest(problem=problem, **dict(options))).id for problem in problems]
    try:
        return api.submit_sweep(
            SweepRequest(name=label(sweep_name), problems=problems, counts=counts, layers=layers, **dict(options))
        ).job_ids
    except ValidationError as error:
        raise InvalidInput(explain(error.errors())) from None


def tune(
    api: Api, job_ids: list[int], local: "LocalDevice | None", quiet: bool = False, worker: "WorkerClient | None" = None
) -> list[Job]:
    """Follow the jobs, and show each as it ends. With a `local` device, run them on it meanwhile."""
    jobs: list[Job] = []
    with ExitStack() as stack:
        # Outermost, so that the runner has stopped, and takes no further job while the rest are cancelled.
        stack.enter_context(_cancelling(api, job_ids, jobs))
        runner = None
        if local:
            from tilewright._local.runner_thread import running
            from tilewright.runners.agent.agent import Agent

            agent = Agent(api, local, allow_uploaded_kernels=True, job_ids=job_ids, worker=worker)
            runner = stack.enter_context(running(agent))
        for job in follow(api, job_ids, runner):
            jobs.append(job)
            if not quiet:
                results.print_job(job)
                if job.kernel or not job.best:
                    results.print_failures(api, job, _FAILURES_SHOWN)
                out.print()
            elif not job.best:
                say(f"job {job.id} has no winner: {job.reason or job.state}; see tilewright jobs {job.id}")
            for warning in job.warnings if quiet else ():
                say(f"job {job.id}: {warning}")
    return jobs


@contextmanager
def _cancelling(api: Api, job_ids: Sequence[int], ended: Sequence[Job]) -> Iterator[None]:
    """Cancel the unfinished jobs when the block is left, as after Ctrl-C."""
    try:
        yield
    finally:
        if left := job_ids[len(ended) :]:
            which = f"job {left[0]}" if len(left) == 1 else f"jobs {left[0]} to {left[-1]}"
            try:
                for job_id in reversed(left):  # a fleet would start each next job as the one before was cancelled
                    api.cancel(job_id)
                say(f"Cancelled {which}. Finished trials stay stored.")
            except ServiceError as error:
                say(f"could not cancel {which}: {error}", "red")


def _first_fit(problems: Sequence[AnyProblem], options: JobOptions, device: Device) -> AnyProblem:
    """Return the first problem that the device can run. If there is none, raise the first one's reason."""
    reasons = []
    for problem in problems:
        try:
            for family, choice in itertools.product(options.families(problem, device), options.configs):
                if reason := objection(family, problem, choice.config, device):
                    raise InvalidInput(f"--config is not legal for {problem}: {reason}")
            return problem
        except InvalidInput as error:
            reasons.append(error)
    raise reasons[0]
