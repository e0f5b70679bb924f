"""Runs a runner on a thread of this process."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

from tilewright.kernels.errors import InvalidInput
from tilewright.protocol import release
from tilewright.protocol.jobs import JobRequest
from tilewright.runners.agent.agent import Agent
from tilewright.runners.backends.discovery import Spares
from tilewright.runners.local_device import LocalDevice
from tilewright.runners.tuning.tuner import start_ahead
from tilewright.runners.tuning.worker_client import WorkerClient


@contextmanager
def running(agent: Agent) -> Iterator[Future[None]]:
    """Run the agent on a thread. Leaving the block hands its job back and ends its worker."""
    with ThreadPoolExecutor(1, "runner") as pool:
        try:
            yield pool.submit(agent.run)
        finally:
            agent.stop()


@contextmanager
def started_worker(local: LocalDevice, first: JobRequest, spares: Spares | None = None) -> Iterator[WorkerClient]:
    """Start a worker and the first job's builds, so that they overlap the seconds that the service takes to start."""
    with closing(WorkerClient(local)) as worker:
        with suppress(InvalidInput):  # the job will fail with it
            start_ahead(worker, first, spares)
        release.kernel_digests(local.device.backend)  # which the agent needs
        yield worker
