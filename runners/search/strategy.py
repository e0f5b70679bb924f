"""What every search does, and the two that learn nothing."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar

import numpy as np

from tilewright.runners.search.field import Field, Pick

_SPARE_SLACK = 1.5


class Search(ABC):
    """Every strategy starts with the safe config of the most promising family."""

    learns: ClassVar[bool] = False  # if not, nothing is lost by asking far ahead

    def __init__(self, fields: Sequence[Field], seed: int, hints: Sequence[Pick] = (), batch: int = 1) -> None:
        """`hints` are where to look first. `batch` says how many configs are worth choosing at a time."""
        self._fields = sorted((field for field in fields if field.size), key=lambda field: field.least_cost_us)
        self._random, self._hints, self._batch = np.random.default_rng(seed), hints, batch
        self._asked: set[Pick] = set()
        self._times_us: dict[Pick, float | None] = {}
        safe = [Pick(field, field.safe_row) for field in self._fields[:1] if field.safe_row is not None]
        self._proposals = itertools.chain(safe, self._propose())

    @property
    def size(self) -> float:
        """How many configs there are."""
        return sum(field.size for field in self._fields)

    def ask(self) -> Pick | None:
        """The next config, or None when all have been asked for. Several may be out at once."""
        if pick := self._fresh(self._proposals):
            self._asked.add(pick)
        return pick

    def spares(self) -> Iterator[Pick]:
        """Configs with good estimates that are not yet asked for. Whoever tries one, tells."""
        limit_us = _SPARE_SLACK * self._fields[0].least_cost_us
        picks = (Pick(field, int(row)) for field in self._fields for row in np.flatnonzero(field.costs_us < limit_us))
        return (pick for pick in sorted(picks, key=lambda pick: pick.cost_us) if pick not in self._asked)

    def tell(self, pick: Pick, time_us: float | None) -> None:
        """None is a failure. A config that was never asked for, as from an earlier attempt, is welcome."""
        self._asked.add(pick)
        self._times_us[pick] = time_us

    def _fresh(self, picks: Iterable[Pick]) -> Pick | None:
        return next((pick for pick in picks if pick not in self._asked), None)

    @abstractmethod
    def _propose(self) -> Iterator[Pick]: ...


class Exhaustive(Search):
    """Family by family, by estimated cost."""

    def _propose(self) -> Iterator[Pick]:
        for field in self._fields:
            yield from field.then_the_rest(field.ranked(self._random))


class Random(Search):
    def _propose(self) -> Iterator[Pick]:
        streams = [field.then_the_rest(self._random.permutation(len(field.configs))) for field in self._fields]
        while streams:
            stream = streams[self._random.integers(len(streams))]
            if pick := self._fresh(stream):
                yield pick
            else:
                streams.remove(stream)
