"""Turns requests away by their headers, before any body is read."""

import socket

from fastapi import Response
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from tilewright.protocol.client import is_loopback
from tilewright.service.replies import MAX_BODY_BYTES, error_reply, too_large


class Guard:
    """Keeps web pages in the user's browser from driving the service.

    A page on another site gives itself away by its Origin. One whose own name has been pointed at 127.0.0.1 counts as
    the same origin, and gives itself away by its Host.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._own_name = socket.gethostname().lower()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        host, origin = headers.get("host", "localhost").lower(), headers.get("origin")
        name = host if host.endswith("]") else host.rsplit(":", 1)[0]
        local_names = (self._own_name, "0.0.0.0", "[::]")  # the last two are what a listener on all addresses prints
        if scope.get("server") and is_loopback(scope["server"][0]) and not (is_loopback(name) or name in local_names):
            return error_reply(403, "forbidden", f"on loopback the service answers to localhost, not to {name!r}")
        if origin is not None and origin.lower().partition("://")[2] != host:
            return error_reply(403, "forbidden", f"a page from {origin!r} may not use this service")
        length = headers.get("content-length", "")
        return too_large() if length.isdecimal() and float(length) > MAX_BODY_BYTES else None
