"""A borrowed config as the answer to one lookup."""

from functools import lru_cache
from typing import NamedTuple

from pydantic_core import to_json

from tilewright.protocol.lookups import Best
from tilewright.service.lookup.borrowing.neighbour_timings import Timing


class Fit(NamedTuple):
    """The last fields of a `Best`, which alone depend on the untuned problem."""

    distance: float
    expected_slowdown: float | None
    slowdown_bound: float | None


class Offer(NamedTuple):
    timing: Timing
    fit: Fit

    def best(self) -> Best:
        return self.timing.served(match="nearest", verified=False, **self.fit._asdict())

    def json(self) -> bytes:
        """Return the JSON of `best`. Many problems borrow one config, so most of it is encoded only once."""
        return _json_without_fit(self.timing)[:-1] + b"," + to_json(self.fit._asdict())[1:]


@lru_cache(maxsize=2048)
def _json_without_fit(timing: Timing) -> bytes:
    return Offer(timing, Fit(0.0, None, None)).best().model_dump_json(exclude=set(Fit._fields)).encode()
