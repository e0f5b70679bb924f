"""Connects to a service, which is started in this process if none is named."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tilewright._local.service_process import ServiceProcess
from tilewright.protocol.client import Api, ServiceError, Unreachable
from tilewright.protocol.environment_settings import Settings


class _OwnApi(Api):
    """A client that does not wait for its service to come back once the process has died."""

    def __init__(self, process: ServiceProcess) -> None:
        for library in ("httpx", "httpcore"):  # while the service loads its own
            importlib.import_module(library)
        super().__init__(*process.open())
        self._process = process

    def _send(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super()._send(*args, **kwargs)
        except Unreachable:
            if self._process.running:
                raise
            raise ServiceError(0, "service_died", "the local service died; finished trials stay stored") from None


@contextmanager
def connect(server: str | None, own: ServiceProcess | None = None) -> Iterator[Api]:
    """Connect to the given server or, with none, to the same service on the home folder's database.

    That runs in the process `own`, or else on a thread.
    """
    if server:
        with Api(server, Settings().token) as api:
            yield api
        return
    if own:
        with _OwnApi(own) as api:
            yield api
        return
    from tilewright._local.service_host import hosted, loopback_socket  # the service's libraries take a second to load

    with hosted(loopback_socket()) as service, Api(service.url, service.token) as api:
        yield api
