"""The base class of search strategies, with exhaustive and random search."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar

import numpy as np

from tilewright.runners.search.space import Pick, SearchSpace

_SPARE_SLACK = 1.5


class Search(ABC):
    """Proposes configs by ask and tell, starting with the safe config of the most promising family."""

    learns: ClassVar[bool] = False  # if not, nothing is lost by asking far ahead

    def __init__(self, spaces: Sequence[SearchSpace], seed: int, hints: Sequence[Pick] = (), batch: int = 1) -> None:
        """`hints` are where to look first. `batch` says how many configs are worth choosing at a time."""
        self._spaces = sorted((space for space in spaces if space.size), key=lambda space: space.least_cost_us)
        self._random, self._hints, self._batch = np.random.default_rng(seed), hints, batch
        self._asked: set[Pick] = set()
        self._times_us: dict[Pick, float | None] = {}
        safe = [Pick(space, space.safe_row) for space in self._spaces[:1] if space.safe_row is not None]
        self._planned = itertools.chain(safe, self._propose())

    @property
    def size(self) -> float:
        """The number of configs, which is infinite if a space is too large to list."""
        return sum(space.size for space in self._spaces)

    def ask(self) -> Pick | None:
        """Return the next config, or None when all have been asked for. Several may be out at once."""
        if pick := self._first_unasked(self._planned):
            self._asked.add(pick)
        return pick

    def spares(self) -> Iterator[Pick]:
        """Yield configs with good estimates that were not asked for. A caller that tries one must `tell` its time."""
        limit_us = _SPARE_SLACK * self._spaces[0].least_cost_us
        picks = (Pick(space, int(row)) for space in self._spaces for row in np.flatnonzero(space.costs_us < limit_us))
        return (pick for pick in sorted(picks, key=lambda pick: pick.cost_us) if pick not in self._asked)

    def tell(self, pick: Pick, time_us: float | None) -> None:
        """Report a config's time, or None for a failure. It need not have been asked for, as in a resumed job."""
        self._asked.add(pick)
        self._times_us[pick] = time_us

    def _first_unasked(self, picks: Iterable[Pick]) -> Pick | None:
        return next((pick for pick in picks if pick not in self._asked), None)

    @abstractmethod
    def _propose(self) -> Iterator[Pick]: ...


class Exhaustive(Search):
    """Tries every config, family by family, in the order of estimated time."""

    def _propose(self) -> Iterator[Pick]:
        for space in self._spaces:
            yield from space.picks_starting_with(space.ranked(self._random))


class Random(Search):
    """Tries configs in random order, taking each from a family chosen at random."""

    def _propose(self) -> Iterator[Pick]:
        streams = [space.picks_starting_with(self._random.permutation(len(space.configs))) for space in self._spaces]
        while streams:
            stream = streams[self._random.integers(len(streams))]
            if pick := self._first_unasked(stream):
                yield pick
            else:
                streams.remove(stream)
