"""Keeps whole answers to `GET /api/v1/best` by their query, until something that they rest on changes."""

from collections import OrderedDict

from tilewright.service.db import cache_invalidation
from tilewright.service.lookup.encoded_answer import EncodedAnswer

MAX_BYTES = 96 * 2**20
_ENTRY_BYTES = 600  # what Python's objects add to an answer


class AnswerCache:
    """It belongs to the event loop. When it is full, the answer that was served longest ago goes."""

    def __init__(self, changes: cache_invalidation.Changes) -> None:
        self._changes, self._size_bytes = changes, 0
        self._answers: OrderedDict[bytes, tuple[float, EncodedAnswer]] = OrderedDict()

    def get(self, query: bytes) -> EncodedAnswer | None:
        if not (kept := self._answers.get(query)):
            return None
        asked_at, answer = kept
        if self._changes.since(asked_at, answer.topic, cache_invalidation.LOOKUPS):
            return None
        self._answers.move_to_end(query)
        return answer

    def keep(self, query: bytes, asked_at: float, answer: EncodedAnswer) -> None:
        """`asked_at` is a time, by `time.monotonic`, before the answer was looked for."""
        self._drop(query)
        self._answers[query] = asked_at, answer
        self._size_bytes += _size_bytes(query, answer)
        while self._size_bytes > MAX_BYTES:
            self._drop(next(iter(self._answers)))

    def _drop(self, query: bytes) -> None:
        if kept := self._answers.pop(query, None):
            self._size_bytes -= _size_bytes(query, kept[1])


def _size_bytes(query: bytes, answer: EncodedAnswer) -> int:
    return len(query) + len(answer.body) + _ENTRY_BYTES
