"""Authenticates the caller and checks its scope, before any body is read."""

import asyncio
import secrets
import time
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import quote

from cachetools import LRUCache
from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse
from sqlalchemy.orm import Session
from starlette.types import ASGIApp, Receive, Scope, Send

from tilewright.protocol.client import is_loopback
from tilewright.service.auth import scopes, tokens
from tilewright.service.auth.headers import headers_of
from tilewright.service.auth.scopes import ANONYMOUS, OWNER, Caller
from tilewright.service.db import cache_invalidation
from tilewright.service.db.engine import AWAY, Database
from tilewright.service.db.tables import now
from tilewright.service.error_replies import reply_to
from tilewright.service.errors import Refusal, Unauthorized

COOKIE = "tilewright_login"
_CHECK_S = 0.2
_MAX_REMEMBERED = 10_000


@dataclass(frozen=True)
class Access:
    allowed_hosts: tuple[str, ...] = ()  # the names of reverse proxies; with any, the service always needs tokens
    own_token: str | None = None  # lets in the command that started the service, which could open the database anyway


@dataclass(frozen=True)
class _Known:
    caller: Caller
    read_at: float
    until: datetime | None = None

    def holds(self, changes: cache_invalidation.Changes) -> bool:
        return not changes.since(self.read_at, cache_invalidation.TOKENS) and (self.until is None or self.until > now())


class AuthMiddleware:
    """ASGI middleware that identifies the caller, and checks the scope that the request needs."""

    def __init__(self, app: ASGIApp, database: Database, access: Access) -> None:
        self._app, self._database, self._access = app, database, access
        self._known: LRUCache[tuple[str, str, bool], _Known] = LRUCache(_MAX_REMEMBERED)
        self._check: asyncio.Future[None] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None if scope["type"] == "lifespan" else await self._refusal(Request(scope))
        await (refusal or self._app)(scope, receive, send)

    async def _refusal(self, request: Request) -> Response | None:
        path, state = request.scope["path"], request.scope.setdefault("state", {})
        state["caller"] = ANONYMOUS
        if (needed := scopes.needed(request.method, path)) is None:
            return None
        try:
            await self._catch_up()
            caller = state["caller"] = await self._caller(request)
            caller.require(needed)
        except (Refusal, *AWAY) as error:
            is_page = request.method == "GET" and "text/html" in request.headers.get("accept", "")
            if isinstance(error, Unauthorized) and is_page:
                wanted = path.encode(errors="replace") + b"?" + request.scope["query_string"]
                return RedirectResponse(f"/login?next={quote(wanted.removesuffix(b'?'))}", 303)
            return reply_to(request, error)
        return None

    async def _catch_up(self) -> None:
        """Poll the database for other processes' changes. A request waits only if the last poll is too old."""
        changes = self._database.changes
        age_s = time.monotonic() - changes.checked_at
        if age_s > _CHECK_S and (self._check is None or self._check.done()):
            self._check = asyncio.ensure_future(asyncio.to_thread(self._database.read, changes.check))
            self._check.add_done_callback(lambda check: check.cancelled() or check.exception())  # may go unawaited
        if age_s > cache_invalidation.FRESH_S and self._check:
            await asyncio.shield(self._check)

    async def _caller(self, request: Request) -> Caller:
        kind, _, token = headers_of(request.scope).get("authorization", "").partition(" ")
        token = token.strip() if kind.lower() == "bearer" else ""
        server = request.scope.get("server")
        private = not self._access.allowed_hosts and bool(server and is_loopback(server[0]))
        shown = (token, "" if token else request.cookies.get(COOKIE, ""), private)
        known = self._known.get(shown)
        if known and known.holds(self._database.changes):
            return known.caller
        found = await run_in_threadpool(lambda: self._database.read(self._identify, *shown))
        self._known[shown] = found
        return found.caller

    def _identify(self, session: Session, token: str, cookie: str, private: bool) -> _Known:
        began, own = time.monotonic(), self._access.own_token
        if own and secrets.compare_digest(tokens.digest(token), tokens.digest(own)):
            return _Known(OWNER, began)
        if private and not tokens.ever_made(session):
            return _Known(OWNER, began)
        if token:
            return _Known(tokens.holder(session, token), began)
        if cookie:
            caller, until = tokens.logged_in(session, cookie)
            return _Known(caller, began, until)
        raise Unauthorized(
            "this service needs a token: set TILEWRIGHT_TOKEN, or send `Authorization: Bearer TOKEN`. "
            "`tilewright token create` makes one"
        )
