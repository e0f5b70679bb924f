"""A runner: for `runner`, and behind the commands that tune on this machine."""

import logging
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing, contextmanager, suppress

from tilewright._address import DEFAULT_SERVER
from tilewright.cli.connection import connect, remote_server
from tilewright.kernels.errors import InvalidInput
from tilewright.protocol.jobs import JobRequest
from tilewright.runners.agent.agent import Agent
from tilewright.runners.backends.discovery import choose_all, renamed
from tilewright.runners.local_device import LocalDevice
from tilewright.runners.process.process import Process
from tilewright.runners.tuning.tuner import compile_ahead
from tilewright.runners.tuning.worker_client import WorkerClient

_log = logging.getLogger(__name__)

_SWITCH_S = 0.0005  # how long a thread that feeds a compiler or the worker waits for one that computes


@contextmanager
def running(agent: Agent) -> Iterator[Future[None]]:
    """The agent on a thread. Leaving the block hands its job back and ends its worker."""
    with ThreadPoolExecutor(1, "runner") as pool:
        try:
            yield pool.submit(agent.run)
        finally:
            agent.stop()


@contextmanager
def head_start(local: LocalDevice, first: JobRequest, spare: Process | None) -> Iterator[WorkerClient]:
    """A rig whose worker and first builds are under way while this process starts the service, which takes seconds."""
    sys.setswitchinterval(_SWITCH_S)
    with closing(WorkerClient(local)) as worker:
        worker.start_in_background(spare)
        if worker.compile_width:
            with suppress(InvalidInput):  # the job will fail with it
                compile_ahead(worker, first)
        yield worker


def run_all(agents: Sequence[Agent]) -> None:
    """Until each has ended, or one fails."""
    with ExitStack() as stack:
        threads = [stack.enter_context(running(agent)) for agent in agents]
        for agent in agents:
            stack.callback(agent.stop)  # all of them before the first is waited for
        for thread in as_completed(threads):
            thread.result()


def run_until_signal(
    server: str | None, selector: str | None, host: str | None, allow_uploaded_kernels: bool, exit_when_idle: bool
) -> None:
    with suppress(KeyboardInterrupt), connect(remote_server(server) or DEFAULT_SERVER) as api:
        devices = [renamed(local, host) if host else local for local in choose_all(selector)]
        options = {"allow_uploaded_kernels": allow_uploaded_kernels, "exit_when_idle": exit_when_idle}
        agents = [
            Agent(api, local, job_ids=None, worker=WorkerClient(local, devices=len(devices)), **options)
            for local in devices
        ]
        served = ", ".join(f"{local.device.name} ({local.device.model})" for local in devices)
        _log.info("Taking jobs from %s for %s. Ctrl-C stops it.", api.url, served)
        run_all(agents)
