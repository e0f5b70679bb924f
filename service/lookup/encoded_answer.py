"""An answer to `GET /api/v1/best` as it is sent and kept."""

import hashlib
from collections.abc import Callable

from tilewright.protocol.lookups import Best
from tilewright.service.db import cache_invalidation


class EncodedAnswer:
    """A change of `topic` outdates it. `on_served` is to be called each time that it is sent."""

    __slots__ = ("body", "etag", "on_served", "topic")

    def __init__(self, body: bytes, topic: str, on_served: Callable[[], None] | None = None) -> None:
        self.body, self.topic, self.on_served = body, topic, on_served
        self.etag = f'"{hashlib.sha256(body).hexdigest()[:24]}"'.encode()

    @classmethod
    def of(cls, problem_key: str, best: Best, on_served: Callable[[], None] | None = None) -> "EncodedAnswer":
        topic = cache_invalidation.of_problem(problem_key) if best.verified else cache_invalidation.RESULTS
        return cls(best.__pydantic_serializer__.to_json(best), topic, on_served)
