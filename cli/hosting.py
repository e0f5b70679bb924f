"""The service under uvicorn: for `serve`, and behind the commands that have no server set."""

import logging
import socket
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import uvicorn
from sqlalchemy import URL

from tilewright._address import DEFAULT_HOST
from tilewright.cli.terminal import log_to_stderr, say
from tilewright.kernels.errors import InvalidInput
from tilewright.protocol.client import is_loopback
from tilewright.protocol.settings import Settings
from tilewright.service.app import create_app, end_long_polls

_GRACE_S = 5  # for requests in flight at shutdown


@dataclass(frozen=True)
class Hosted:
    url: str
    thread: Future[None]


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, UnicodeError, TypeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise InvalidInput(f"cannot listen on {host} port {port}: {cause}; choose another --host or --port") from None
    # Connections inherit this. asyncio sets it only on sockets of its own, and without it a reply waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def home_database() -> str:
    home = Settings().home.expanduser().resolve()
    try:
        home.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InvalidInput(f"cannot use {home} as TILEWRIGHT_HOME: {error.strerror}") from None
    return URL.create("sqlite", database=str(home / "tilewright.db")).render_as_string()


@contextmanager
def hosted(listener: socket.socket, database_url: str | None = None, dashboard: bool = False) -> Iterator[Hosted]:
    """The service on a thread, which leaves signals to the caller."""
    with listener, ThreadPoolExecutor(1, "service") as pool:
        app = create_app(database_url or home_database())
        if dashboard:
            from tilewright.web import mount

            mount(app)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=_GRACE_S))
        host, port = listener.getsockname()[:2]
        thread = pool.submit(server.run, [listener])
        try:
            while not server.started:
                if thread.done():
                    raise InvalidInput("the service did not start; the log above says why")
                time.sleep(0.01)
            yield Hosted(f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}", thread)
        finally:
            end_long_polls(app)
            server.should_exit = True


def private() -> socket.socket:
    return listen(DEFAULT_HOST, 0)


def serve_until_signal(host: str, port: int, database_url: str | None) -> None:
    log_to_stderr()
    with suppress(KeyboardInterrupt), hosted(listen(host, port), database_url, dashboard=True) as service:
        if not is_loopback(host):
            logging.getLogger(__name__).warning("whoever can reach this port can submit jobs and report results")
        say(f"Serving on {service.url} (dashboard at /, API at /docs). Ctrl-C stops it.")
        service.thread.result()
