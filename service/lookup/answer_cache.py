"""Keeps whole answers to `GET /api/v1/best`, until something that they rest on changes.

The route names the topic of its answer in `request.state.rests_on`. An answer without one is not kept. A function in
`request.state.on_cache_hit` is called whenever the kept answer is served.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

from cachetools import LRUCache
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tilewright.service.db import cache_invalidation

PATH = "/api/v1/best"
MAX_BYTES = 96 * 2**20
_ENTRY_BYTES = 1000  # what Python's objects add to an answer


class _Answer(NamedTuple):
    asked_at: float
    topic: str
    route: object
    headers: list[tuple[bytes, bytes]]
    etag: bytes | None
    body: bytes
    size_bytes: int
    on_hit: Callable[[], None] | None


class LookupCache:
    """ASGI middleware that runs after `AuthMiddleware`, which checks the caller and keeps `changes` fresh."""

    def __init__(self, app: ASGIApp, changes: cache_invalidation.Changes) -> None:
        self._app, self._changes = app, changes
        self._answers: LRUCache[bytes, _Answer] = LRUCache(MAX_BYTES, lambda answer: answer.size_bytes)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] != PATH or scope["method"] != "GET":
            return await self._app(scope, receive, send)
        query = scope["query_string"]
        answer = self._answers.get(query)
        if answer is None or self._changes.since(answer.asked_at, answer.topic, cache_invalidation.LOOKUPS):
            return await self._ask(scope, receive, send)
        status, headers, body = 200, answer.headers, answer.body
        if (held := dict(scope["headers"]).get(b"if-none-match")) is not None:
            if held != answer.etag:  # the route knows the header's other forms
                return await self._ask(scope, receive, send)
            status, headers, body = 304, [each for each in headers if not each[0].startswith(b"content-")], b""
        if answer.on_hit:
            answer.on_hit()
        scope["route"] = answer.route  # for the metrics
        await send({"type": "http.response.start", "status": status, "headers": headers})
        return await send({"type": "http.response.body", "body": body})

    async def _ask(self, scope: Scope, receive: Receive, send: Send) -> None:
        asked_at, sent = time.monotonic(), []

        async def copy(message: Message) -> None:
            sent.append(message)
            await send(message)

        await self._app(scope, receive, copy)
        if sent[0]["status"] == 200 and (topic := scope["state"].get("rests_on")):
            headers, body = sent[0]["headers"], b"".join(message["body"] for message in sent[1:])
            query, etag = scope["query_string"], dict(headers).get(b"etag")
            size_bytes, on_hit = len(query) + len(body) + _ENTRY_BYTES, scope["state"].get("on_cache_hit")
            self._answers[query] = _Answer(asked_at, topic, scope["route"], headers, etag, body, size_bytes, on_hit)
