"""A runner: for `runner`, and behind the commands that tune on this machine."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress

from tilewright._address import DEFAULT_SERVER
from tilewright.cli.connection import connect, remote_server
from tilewright.cli.terminal import log_to_stderr, say
from tilewright.runners.agent import Agent
from tilewright.runners.discovery import choose


@contextmanager
def running(agent: Agent) -> Iterator[Future[None]]:
    """The agent on a thread. Leaving the block hands its job back and ends its worker."""
    with ThreadPoolExecutor(1, "runner") as pool:
        try:
            yield pool.submit(agent.run)
        finally:
            agent.stop()


def run_until_signal(
    server: str | None, selector: str | None, allow_uploaded_kernels: bool, exit_when_idle: bool
) -> None:
    log_to_stderr()
    with suppress(KeyboardInterrupt), connect(remote_server(server) or DEFAULT_SERVER) as api:
        local = choose(selector)
        agent = Agent(api, local, allow_uploaded_kernels=allow_uploaded_kernels, exit_when_idle=exit_when_idle)
        with running(agent) as thread:
            say(f"Taking jobs from {api.url} for {local.device.name} ({local.device.model}). Ctrl-C stops it.")
            thread.result()
