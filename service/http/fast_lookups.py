"""Answers `GET /api/v1/best` ahead of its route: from memory, or many exact matches with one read of the store.

Alone, each would spend most of its time on routing, a thread, a transaction and a statement. Whatever is left, a
mistake included, goes on to the route.
"""

import asyncio
import hashlib
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from urllib.parse import parse_qsl

from fastapi import Request, Response
from pydantic import ValidationError
from sqlalchemy.orm import Session
from starlette.types import ASGIApp, Receive, Scope, Send

from tilewright.kernels.catalog import AnyProblem, parse_problem
from tilewright.kernels.errors import InvalidInput
from tilewright.kernels.user.operation.signature import signatures_from
from tilewright.protocol.lookups import Best, Question
from tilewright.service.db import cache_invalidation
from tilewright.service.db.engine import AWAY
from tilewright.service.error_replies import reply_to
from tilewright.service.errors import Refusal
from tilewright.service.fleet.device_cache import KeptRegistry
from tilewright.service.http.batches import Batches
from tilewright.service.http.context import Context
from tilewright.service.lookup import resolver
from tilewright.service.lookup.answer_cache import PATH
from tilewright.service.lookup.borrowing.choice import offers
from tilewright.service.lookup.borrowing.offer import Offer
from tilewright.service.lookup.kept_regions import Untuned
from tilewright.service.lookup.preload import EncodedAnswer
from tilewright.service.lookup.result_reader import ResultReader
from tilewright.service.results import user_operations

_MOST_READS, _MOST_CHOICES = 100, 16  # in a batch
_QUESTION_FIELDS = frozenset(Question.model_fields)
_ROUTE = SimpleNamespace(name="best_config")  # for the metrics

_Parameters = tuple[tuple[str, str], ...]


def reply_with(answer: EncodedAnswer, request: Request) -> Response:
    """Return the answer with its ETag, or 304 if the request names that. It also lets the cache keep the answer."""
    request.state.rests_on = answer.topic
    headers = {"ETag": f'"{hashlib.sha256(answer.body).hexdigest()[:24]}"', "Cache-Control": "no-cache"}
    held = request.headers.get("if-none-match", "")
    if held == "*" or headers["ETag"] in held:
        return Response(status_code=304, headers=headers)
    return Response(answer.body, headers=headers, media_type="application/json")


def counted_reply(service: Context, request: Request, problem: AnyProblem, question: Question, best: Best) -> Response:
    """Return the reply for any match. A doubtful borrowed one counts towards a tuning, also when it is cached."""
    if count := service.popular.counter(problem, question, best):
        request.state.on_cache_hit = count
        count()
    return reply_with(EncodedAnswer.of(problem.key, best), request)


def question_in(parameters: Mapping[str, str]) -> _Parameters:
    """Return the parameters of a query that are its question's."""
    return tuple(pair for pair in parameters.items() if pair[0] in _QUESTION_FIELDS)


def problem_in(parameters: Mapping[str, str]) -> AnyProblem:
    """Return the problem of a query: all of its parameters but the question's. Raises InvalidInput."""
    return parse_problem({name: text for name, text in parameters.items() if name not in _QUESTION_FIELDS})


class _Lookup:
    """One request. The problem of a user's operation stays None until a batch has read the signatures."""

    def __init__(self, request: Request) -> None:
        self.request, query = request, request.scope["query_string"]
        self._parameters = dict(parse_qsl(query.decode("latin-1"), keep_blank_values=True))
        self.question = question_in(self._parameters)
        self.selector = self._parameters.get("device")
        self.problem: AnyProblem | None = None
        self.key = ""
        self.parse()

    def parse(self) -> None:
        with suppress(InvalidInput):
            self.problem = problem_in(self._parameters)
            self.key = self.problem.key

    @property
    def plain(self) -> bool:
        return all(name == "device" for name, _ in self.question)


class FastLookups:
    """ASGI middleware. It reads exact matches in batches, and chooses nearest matches in batches too.

    A batch makes its replies as well, since that is far quicker in one loop than between two writes to sockets.
    """

    def __init__(self, app: ASGIApp, service: Context) -> None:
        self._app, self._service, self._database, self._preloader = app, service, service.database, service.preloader
        self._devices = KeptRegistry(service.database.changes)
        self._reads, self._choices = Batches(self._read, _MOST_READS), Batches(self._choose, _MOST_CHOICES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] != PATH or scope["method"] != "GET":
            return await self._app(scope, receive, send)
        if (reply := await self._reply(_Lookup(Request(scope)))) is None:
            return await self._app(scope, receive, send)
        scope["route"] = _ROUTE
        return await reply(scope, receive, send)

    async def _reply(self, lookup: _Lookup) -> Response | None:
        if lookup.plain and (ready := self._preloader.get(lookup.selector, lookup.key)):
            return reply_with(ready, lookup.request)
        if lookup.problem and (untuned := self._service.regions.find(lookup.question, lookup.problem, lookup.key)):
            return await self._choices.submit((lookup.request, untuned))
        return await self._reads.submit(lookup)

    async def _choose(self, asked: list[tuple[Request, Untuned]]) -> list[Response | None]:
        found = offers((each.region, each.target) for _, each in asked)
        return [self._offered(*each, offer) if offer else None for each, offer in zip(asked, found, strict=True)]

    def _offered(self, request: Request, untuned: Untuned, offer: Offer) -> Response:
        if self._service.popular.counts:
            return counted_reply(self._service, request, untuned.target.problem, untuned.question, offer.best())
        return reply_with(EncodedAnswer(offer.json(), cache_invalidation.RESULTS), request)

    async def _read(self, lookups: list[_Lookup]) -> list[Response | None]:
        began = time.monotonic()
        try:
            # Anew for each batch, since its task outlives the request whose context it inherited.
            with signatures_from(partial(self._database.read, user_operations.signatures)):
                # One statement reads all the results. If their device is too new to be known, the route takes over.
                answers, versions = await asyncio.to_thread(
                    self._database.read_unisolated, _answer, lookups, self._devices
                )
        except AWAY as error:
            return [reply_to(each.request, error) for each in lookups]
        for selector, version in versions.items():
            self._preloader.learn(selector, version, began)
        found = zip(lookups, answers, strict=True)
        return [reply_with(answer, lookup.request) if answer else None for lookup, answer in found]


def _answer(
    session: Session, lookups: Sequence[_Lookup], devices: KeptRegistry
) -> tuple[list[EncodedAnswer | None], dict[str | None, str]]:
    """Return each lookup's exact match or None, and the version of the devices that each selector means."""
    asked: dict[_Parameters, dict[str, AnyProblem]] = defaultdict(dict)
    for lookup in lookups:
        if lookup.problem is None:
            lookup.parse()
        if lookup.problem:
            asked[lookup.question][lookup.key] = lookup.problem
    answers, versions = {}, {}
    devices.pin(session)
    for question, problems in asked.items():
        with suppress(ValidationError, Refusal):
            reader = ResultReader(session, Question.model_validate(dict(question)))
            versions[reader.question.device] = reader.current.version
            for key, best in resolver.exact_matches(reader, problems).items():
                answers[question, key] = EncodedAnswer.of(key, best)
    return [answers.get((lookup.question, lookup.key)) for lookup in lookups], versions
