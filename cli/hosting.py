"""The service under uvicorn: for `serve`, and behind the commands that have no server set."""

import gc
import logging
import re
import resource
import socket
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import uvicorn

from tilewright._address import DEFAULT_HOST
from tilewright.cli.databases import home_database
from tilewright.kernels.errors import InvalidInput
from tilewright.protocol.client import is_loopback
from tilewright.service.auth import tokens
from tilewright.service.auth.middleware import Access
from tilewright.service.http.app import LEASE_S, create_app, end_long_polls
from tilewright.service.http.header_limit import Connection

_GRACE_S = 5  # for requests in flight at shutdown
_HOST = re.compile(r"([\w.-]+|\[[\da-fA-F:]+\])(:\d+)?", re.ASCII)

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Hosted:
    url: str
    token: str | None  # lets its own command in, though the database may have tokens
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


@contextmanager
def hosted(
    listener: socket.socket,
    database_url: str | None = None,
    dashboard: bool = False,
    allowed_hosts: Sequence[str] = (),
    lease_s: float = LEASE_S,
) -> Iterator[Hosted]:
    """The service on a thread, which leaves signals to the caller."""
    with listener, ThreadPoolExecutor(1, "service") as pool:
        access = Access(tuple(allowed_hosts), own_token=tokens.new_secret())
        app = create_app(database_url or home_database(), lease_s, access)
        exposed = allowed_hosts or not is_loopback(listener.getsockname()[0])
        if exposed and not app.state.context.database.read(tokens.any_in_force):
            raise InvalidInput(
                "beyond loopback, or behind a proxy, the service needs tokens, and it has none. "
                f"Make one with `tilewright token create NAME --scope admin{' --db URL' if database_url else ''}`"
            )
        if dashboard:
            from tilewright.web import mount

            mount(app)
        config = uvicorn.Config(
            app, http=Connection, log_config=None, access_log=False, timeout_graceful_shutdown=_GRACE_S
        )
        server = uvicorn.Server(config)
        host, port = listener.getsockname()[:2]
        thread = pool.submit(server.run, [listener])
        try:
            while not server.started:
                if thread.done():
                    raise InvalidInput("the service did not start; the log above says why")
                time.sleep(0.01)
            yield Hosted(
                f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}", access.own_token, thread
            )
        finally:
            end_long_polls(app)
            server.should_exit = True


def private() -> socket.socket:
    return listen(DEFAULT_HOST, 0)


def serve_until_signal(
    host: str, port: int, database_url: str | None, allowed_hosts: Sequence[str], lease_s: float
) -> None:
    names = [name for each in allowed_hosts for name in each.replace(",", " ").split()]
    if odd := [name for name in names if not _HOST.fullmatch(name)]:
        raise InvalidInput(f"--allowed-host takes a name such as tune.example.com or gateway:8443, not {odd[0]!r}")
    # Each runner keeps a connection or two, and the usual soft limit is 1,024.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    sys.setswitchinterval(0.001)  # a lookup waits this long for a busy thread each time that it has touched a socket
    with suppress(KeyboardInterrupt), hosted(listen(host, port), database_url, True, names, lease_s) as service:
        # A collection stops every request, so it leaves the libraries' objects alone, and comes seldom.
        gc.freeze()
        gc.set_threshold(10_000)
        _log.info("Serving on %s (dashboard at /, API at /docs). Ctrl-C stops it.", service.url)
        service.thread.result()
