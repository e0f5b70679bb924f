"""Answers `GET /api/v1/best` ahead of its route: from memory, or many exact matches with one read of the store.

Alone, each would spend most of its time on routing, a thread, a transaction and a statement. Whatever is left, a
mistake included, goes on to the route.
"""

import asyncio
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
from tilewright.protocol.lookups import Question
from tilewright.service.db import cache_invalidation
from tilewright.service.db.engine import AWAY
from tilewright.service.error_replies import reply_to
from tilewright.service.errors import Refusal
from tilewright.service.fleet.device_cache import KeptRegistry
from tilewright.service.http.batches import Batches
from tilewright.service.http.context import Context
from tilewright.service.lookup import resolver
from tilewright.service.lookup.answer_cache import AnswerCache
from tilewright.service.lookup.borrowing.choice import offers
from tilewright.service.lookup.borrowing.offer import Offer
from tilewright.service.lookup.encoded_answer import EncodedAnswer
from tilewright.service.lookup.kept_regions import Untuned
from tilewright.service.lookup.result_reader import ResultReader
from tilewright.service.results import user_operations

_PATH = "/api/v1/best"
_MOST_FROM_MEMORY, _MOST_READS = 16, 100  # in a batch
_QUESTION_FIELDS = frozenset(Question.model_fields)
_ROUTE = SimpleNamespace(name="best_config")  # for the metrics

_Parameters = tuple[tuple[str, str], ...]


class AnswerReply(Response):
    """The answer with its ETag, or 304 if the request names that."""

    def __init__(self, answer: EncodedAnswer, scope: Scope) -> None:
        self.background, self.raw_headers = None, [(b"etag", answer.etag), (b"cache-control", b"no-cache")]
        held = dict(scope["headers"]).get(b"if-none-match", b"")
        if held == b"*" or answer.etag in held:
            self.status_code, self.body = 304, b""
        else:
            self.status_code, self.body = 200, answer.body
            self.raw_headers += (b"content-length", b"%d" % len(answer.body)), (b"content-type", b"application/json")
        if answer.on_served:
            answer.on_served()


def question_in(parameters: Mapping[str, str]) -> _Parameters:
    """Return the parameters of a query that are its question's."""
    return tuple([pair for pair in parameters.items() if pair[0] in _QUESTION_FIELDS])


def problem_in(parameters: Mapping[str, str]) -> AnyProblem:
    """Return the problem of a query: all of its parameters but the question's. Raises InvalidInput."""
    return parse_problem({name: text for name, text in parameters.items() if name not in _QUESTION_FIELDS})


def _parameters_in(query: str) -> dict[str, str]:
    if "%" in query or "+" in query:
        return dict(parse_qsl(query, keep_blank_values=True))
    return dict([pair.partition("=")[::2] for pair in query.split("&") if pair])  # the same, in a third of the time


class _Lookup:
    """One query. The problem of a user's operation stays None until a batch has read the signatures."""

    def __init__(self, query: bytes) -> None:
        self._parameters = _parameters_in(query.decode("latin-1"))
        self.question = question_in(self._parameters)
        self.selector = self._parameters.get("device")
        self.plain = len(self.question) == (self.selector is not None)  # it names at most a device
        self.problem: AnyProblem | None = None
        self.key = ""
        self.parse()

    def parse(self) -> None:
        with suppress(InvalidInput):
            self.problem = problem_in(self._parameters)
            self.key = self.problem.key


class FastLookups:
    """ASGI middleware that runs after `AuthMiddleware`, which checks the caller and polls for changes.

    A query that is not in the cache joins a batch that answers from memory, and failing that one that reads the store.
    Even parsing is done there, since it takes half as long in one loop as between two reads of sockets. The route
    leaves its answer in `request.state.answer`, for the cache.
    """

    def __init__(self, app: ASGIApp, service: Context) -> None:
        self._app, self._service, self._database, self._preloader = app, service, service.database, service.preloader
        self._cache, self._devices = AnswerCache(service.database.changes), KeptRegistry(service.database.changes)
        self._recalls, self._reads = Batches(self._recall, _MOST_FROM_MEMORY), Batches(self._read, _MOST_READS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] != _PATH or scope["method"] != "GET":
            return await self._app(scope, receive, send)
        scope["route"], query = _ROUTE, scope["query_string"]
        if answer := self._cache.get(query):
            return await AnswerReply(answer, scope)(scope, receive, send)
        asked_at = time.monotonic()
        recalled = await self._recalls.submit(query)
        found = await self._reads.submit(recalled) if isinstance(recalled, _Lookup) else recalled
        if isinstance(found, EncodedAnswer):
            self._cache.keep(query, asked_at, found)
            return await AnswerReply(found, scope)(scope, receive, send)
        await (reply_to(Request(scope), found) if found else self._app)(scope, receive, send)
        if answer := scope["state"].get("answer"):
            self._cache.keep(query, asked_at, answer)
        return None

    async def _recall(self, queries: list[bytes]) -> list[EncodedAnswer | _Lookup | None]:
        """Return each preloaded answer, or one borrowed from a kept region, or else the lookup to read."""
        lookups = list(map(_Lookup, queries))
        found: list[EncodedAnswer | _Lookup | None] = list(lookups)
        untuned: dict[int, Untuned] = {}
        for place, each in enumerate(lookups):
            if each.plain and (ready := self._preloader.get(each.selector, each.key)):
                found[place] = ready
            elif each.problem and (near := self._service.regions.find(each.question, each.problem, each.key)):
                untuned[place] = near
        for place, offer in zip(untuned, offers((each.region, each.target) for each in untuned.values()), strict=True):
            found[place] = self._offered(untuned[place], offer) if offer else None
        return found

    def _offered(self, untuned: Untuned, offer: Offer) -> EncodedAnswer:
        popular = self._service.popular
        count = popular.counter(untuned.target.problem, untuned.question, offer.best()) if popular.counts else None
        return EncodedAnswer(offer.json(), cache_invalidation.RESULTS, count)

    async def _read(self, lookups: list[_Lookup]) -> Sequence[EncodedAnswer | Exception | None]:
        began = time.monotonic()
        try:
            # Anew for each batch, since its task outlives the request whose context it inherited.
            with signatures_from(partial(self._database.read, user_operations.signatures)):
                # If a result's device is too new to be known, the route takes over.
                answers, versions = await asyncio.to_thread(
                    self._database.read_unisolated, _answer, lookups, self._devices
                )
        except AWAY as error:
            return [error] * len(lookups)
        for selector, version in versions.items():
            self._preloader.learn(selector, version, began)
        return answers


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
