"""Finds the region of tuned problems that an untuned one borrows a config from, and keeps regions for later lookups."""

import threading
from collections.abc import Hashable, Iterator

from cachetools import LRUCache

from tilewright.protocol.lookups import Best
from tilewright.service.lookup.borrowing import neighbour_timings
from tilewright.service.lookup.borrowing.choice import Region
from tilewright.service.lookup.distance import ProblemPoint
from tilewright.service.lookup.problem_index import REGION_SIZE, Neighbourhood
from tilewright.service.lookup.result_reader import ResultReader
from tilewright.service.results import barred_configs

_MOST_SEARCHED = 200  # problems, if the nearest have nothing legal to offer

# Held while a region is read, or lookups that come together would each spend a second on the same one.
_lock = threading.Lock()
_regions: LRUCache[Hashable, Region] = LRUCache(64)


class Borrower:
    """Borrows for any number of problems, in one read of the database."""

    def __init__(self, reader: ResultReader) -> None:
        self._reader = reader
        self._regions: LRUCache[tuple[Neighbourhood, tuple[int, ...]], Region] = LRUCache(16)

    def borrow(self, target: ProblemPoint) -> Best | None:
        """Return the most promising config of the tuned problems nearby that is legal on the target, if any is."""
        if not (neighbourhood := self._reader.neighbourhood(target)):
            return None
        offers = (self.region(neighbourhood, places).offers([target])[0] for places in _outwards(neighbourhood, target))
        return next((offer.best() for offer in offers if offer), None)

    def region(self, neighbourhood: Neighbourhood, places: tuple[int, ...]) -> Region:
        """Return these problems' region as the reader sees it. An earlier one serves if nothing in it has changed."""
        if (neighbourhood, places) not in self._regions:
            with _lock:
                self._regions[neighbourhood, places] = self._read([neighbourhood.points[each] for each in places])
        return self._regions[neighbourhood, places]

    def _read(self, points: list[ProblemPoint]) -> Region:
        reader = self._reader
        neighbours = tuple(neighbour_timings.read(reader, points))
        candidates = {each.candidate for neighbour in neighbours for each in neighbour.timings.values()}
        # A config that failed on any problem is not offered, since nobody has checked it on this one.
        failed = frozenset(barred_configs.failed_anywhere(reader.session, reader.current.model, candidates))
        if stale := {key: each for neighbour in neighbours for key, each in neighbour.stale.items()}:
            failed |= reader.later_versions.failed_anywhere(stale)
        if (key := (neighbours, failed)) not in _regions:
            _regions[key] = Region(neighbours, failed, reader.question, reader.current.device)
        return _regions[key]


def _outwards(neighbourhood: Neighbourhood, target: ProblemPoint) -> Iterator[tuple[int, ...]]:
    """Yield the target's own region, and then groups of problems further and further away."""
    yield (own := neighbourhood.region(target))
    others = [place for place in neighbourhood.nearest(target, _MOST_SEARCHED) if place not in own]
    for start in range(0, len(others), REGION_SIZE):
        yield tuple(sorted(others[start : start + REGION_SIZE]))
