"""Answers the `GET /api/v1/best` requests that have an exact match, many with one read of the database.

Alone, each would spend most of its time on routing, a thread, a transaction and a statement. Whatever is not an exact
match, a mistake included, goes on to the route.
"""

import asyncio
import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from urllib.parse import parse_qsl

from fastapi import Request, Response
from pydantic import ValidationError
from sqlalchemy.orm import Session
from starlette.types import ASGIApp, Receive, Scope, Send

from tilewright.kernels.catalog import AnyProblem, parse_problem
from tilewright.kernels.errors import InvalidInput
from tilewright.kernels.user_signature import signatures_from
from tilewright.protocol.lookups import Best, Question
from tilewright.service.db import invalidation
from tilewright.service.db.engine import AWAY, Database
from tilewright.service.error_replies import reply_to
from tilewright.service.errors import Refusal
from tilewright.service.lookup import resolver
from tilewright.service.lookup.cache import PATH
from tilewright.service.results import operations

_MOST_IN_BATCH = 100
# Of the event loop, in which a batch's replies go out and its clients' next requests come in to share the next batch.
_GATHERING_ROUNDS = 4
_QUESTION_FIELDS = frozenset(Question.model_fields)
_ROUTE = SimpleNamespace(name="best_config")  # for the metrics

_Parameters = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class EncodedAnswer:
    body: bytes
    topic: str  # whose change outdates it

    @classmethod
    def of(cls, problem_key: str, best: Best) -> "EncodedAnswer":
        topic = invalidation.of_problem(problem_key) if best.match == "exact" else invalidation.RESULTS
        return cls(best.model_dump_json().encode(), topic)

    def reply(self, request: Request) -> Response:
        """Return the answer with its ETag, or 304 if the request names that. It also lets the cache keep it."""
        request.state.rests_on = self.topic
        headers = {"ETag": f'"{hashlib.sha256(self.body).hexdigest()[:24]}"', "Cache-Control": "no-cache"}
        held = request.headers.get("if-none-match", "")
        if held == "*" or headers["ETag"] in held:
            return Response(status_code=304, headers=headers)
        return Response(self.body, headers=headers, media_type="application/json")


def problem_in(parameters: Mapping[str, str]) -> AnyProblem:
    """Return the problem of a query: all of its parameters but the question's. Raises InvalidInput."""
    return parse_problem({name: text for name, text in parameters.items() if name not in _QUESTION_FIELDS})


class ExactLookups:
    """ASGI middleware. While one batch is read the next one gathers, so a lone request waits for nothing."""

    def __init__(self, app: ASGIApp, database: Database) -> None:
        self._app, self._database = app, database
        self._waiting: list[tuple[bytes, asyncio.Future[EncodedAnswer | Exception | None]]] = []
        self._reader: asyncio.Task[None] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] != PATH or scope["method"] != "GET":
            return await self._app(scope, receive, send)
        outcome: asyncio.Future[EncodedAnswer | Exception | None] = asyncio.get_running_loop().create_future()
        self._waiting.append((scope["query_string"], outcome))
        if self._reader is None or self._reader.done():
            self._reader = asyncio.create_task(self._drain())
        found = await outcome
        if found is None:
            return await self._app(scope, receive, send)
        scope["route"], request = _ROUTE, Request(scope)
        reply = reply_to(request, found) if isinstance(found, Exception) else found.reply(request)
        return await reply(scope, receive, send)

    async def _drain(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting[:_MOST_IN_BATCH], self._waiting[_MOST_IN_BATCH:]
            answers = await asyncio.to_thread(self._read, [query for query, _ in batch])
            for (_, outcome), answer in zip(batch, answers, strict=True):
                if not outcome.cancelled():
                    outcome.set_result(answer)
            for _ in range(_GATHERING_ROUNDS):
                await asyncio.sleep(0)

    def _read(self, queries: Sequence[bytes]) -> Sequence[EncodedAnswer | Exception | None]:
        try:
            # Anew for each batch, since this task outlives the request whose context it inherited.
            with signatures_from(partial(self._database.read, operations.signatures)):
                return self._database.read(_answer, queries)
        except Exception as error:  # the route meets any other error again, for the one request that caused it
            return [error if isinstance(error, AWAY) else None] * len(queries)


def _answer(session: Session, queries: Sequence[bytes]) -> list[EncodedAnswer | None]:
    asked: dict[_Parameters, dict[str, AnyProblem]] = defaultdict(dict)
    places: dict[int, tuple[_Parameters, str]] = {}
    for place, query in enumerate(queries):
        parameters = dict(parse_qsl(query.decode("latin-1"), keep_blank_values=True))
        with suppress(InvalidInput):
            problem = problem_in(parameters)
            question, key = tuple(pair for pair in parameters.items() if pair[0] in _QUESTION_FIELDS), problem.key
            asked[question][key], places[place] = problem, (question, key)
    answers: dict[tuple[_Parameters, str] | None, EncodedAnswer] = {}
    for question, problems in asked.items():
        with suppress(ValidationError, Refusal):
            found = resolver.exact_matches(session, problems, Question.model_validate(dict(question)))
            answers |= {(question, key): EncodedAnswer.of(key, best) for key, best in found.items()}
    return [answers.get(places.get(place)) for place in range(len(queries))]
