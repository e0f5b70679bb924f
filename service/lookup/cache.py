"""Keeps whole answers to `GET /api/v1/best`, until something that they rest on changes.

The route names the topic of its answer in `request.state.rests_on`. An answer without one is not kept.
"""

import time
from collections import OrderedDict
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tilewright.service.db import invalidation

PATH = "/api/v1/best"
MAX_BYTES = 96 * 2**20
_ENTRY_BYTES = 1000  # what Python's objects add to an answer


@dataclass(frozen=True, slots=True)
class _Answer:
    asked_at: float
    topic: str
    route: object
    headers: list[tuple[bytes, bytes]]
    etag: str | None
    body: bytes


class LookupCache:
    """It stands behind the gate, which checks the caller and keeps `changes` fresh."""

    def __init__(self, app: ASGIApp, changes: invalidation.Changes) -> None:
        self._app, self._changes = app, changes
        self._answers: OrderedDict[bytes, _Answer] = OrderedDict()
        self._bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] != PATH or scope["method"] != "GET":
            return await self._app(scope, receive, send)
        query = scope["query_string"]
        answer = self._answers.get(query)
        if answer is None or self._changes.since(answer.asked_at, answer.topic, invalidation.CURRENT_DEVICES):
            return await self._ask(scope, receive, send)
        status, headers, body = 200, answer.headers, answer.body
        if (held := Headers(scope=scope).get("if-none-match")) is not None:
            if held != answer.etag:  # the route knows the header's other forms
                return await self._ask(scope, receive, send)
            status, headers, body = 304, [each for each in headers if not each[0].startswith(b"content-")], b""
        self._answers.move_to_end(query)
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
            etag = Headers(raw=headers).get("etag")
            self._keep(scope["query_string"], _Answer(asked_at, topic, scope["route"], headers, etag, body))

    def _keep(self, query: bytes, answer: _Answer) -> None:
        if earlier := self._answers.pop(query, None):
            self._bytes -= _size(query, earlier)
        self._answers[query] = answer
        self._bytes += _size(query, answer)
        while self._bytes > MAX_BYTES:
            self._bytes -= _size(*self._answers.popitem(last=False))


def _size(query: bytes, answer: _Answer) -> int:
    return len(query) + len(answer.body) + _ENTRY_BYTES
