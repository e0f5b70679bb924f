"""CSRF protection: refuses requests that another site's page makes through the user's browser.

A page on another site gives itself away by its Origin or, where it sends none, by Sec-Fetch-Site. One whose own name
has been pointed at 127.0.0.1 counts as the same origin, and gives itself away by its Host.
"""

import socket
from collections.abc import Sequence

from starlette.types import ASGIApp, Receive, Scope, Send

from tilewright.protocol.client import is_loopback
from tilewright.service.auth.headers import headers_of
from tilewright.service.error_replies import error_reply

_LISTENERS = ("0.0.0.0", "[::]")  # what a listener on all addresses prints


class CsrfMiddleware:
    """ASGI middleware that refuses cross-site requests with a 403."""

    def __init__(self, app: ASGIApp, allowed_hosts: Sequence[str]) -> None:
        self._app = app
        self._proxies = {host.lower() for host in allowed_hosts}
        self._names = {socket.gethostname().lower(), *_LISTENERS, *map(_without_port, self._proxies)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        objection = self._objection(scope) if scope["type"] == "http" else None
        await (error_reply(403, "forbidden", objection) if objection else self._app)(scope, receive, send)

    def _objection(self, scope: Scope) -> str | None:
        headers = headers_of(scope)
        host, origin = headers.get("host", "localhost").lower(), headers.get("origin")
        name = _without_port(host)
        if scope.get("server") and is_loopback(scope["server"][0]) and not (name in self._names or is_loopback(name)):
            return f"on loopback the service answers to localhost, not to {name!r}; a proxy needs --allowed-host"
        if origin is not None and (site := origin.lower().partition("://")[2]) != host and site not in self._proxies:
            return f"a page from {origin!r} may not use this service"
        followed_link = headers.get("sec-fetch-dest") == "document" and scope["method"] == "GET"
        if headers.get("sec-fetch-site") in ("cross-site", "same-site") and not followed_link:
            return "a page from another site may link to this service, but not use it"
        return None


def _without_port(host: str) -> str:
    return host if host.endswith("]") else host.rsplit(":", 1)[0]
