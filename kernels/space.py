"""The legal configs of one family, which may be far too many to list."""

import itertools
import math
import random
from collections.abc import Callable, Iterator
from typing import Any

from tilewright.kernels.family import Config, Params

LISTABLE = 200_000
_QUICK_DRAWS = 30_000


class ConfigSpace:
    """The product of a family's parameter values, limited to the legal configs."""

    def __init__(self, params: Params, legal: Callable[[Config], bool]) -> None:
        self.params, self.legal = params, legal
        self.points = math.prod(map(len, params.values()))  # legal or not

    def configs(self, seed: int = 0) -> Iterator[Config]:
        """Yield each legal config once: in order if the space can be listed, and else at random."""
        if self.points > LISTABLE:
            return (config for config in self.draws(seed) if config is not None)
        return filter(self.legal, map(self._config, itertools.product(*self.params.values())))

    def draws(self, seed: int) -> Iterator[Config | None]:
        """Yield each legal config once, at random, and None for every draw that was illegal or a repeat.

        Where the space cannot be listed, they end once `LISTABLE` draws in a row have missed.
        """
        generator = random.Random(seed)
        if self.points <= LISTABLE:
            points = list(itertools.product(*self.params.values()))
            generator.shuffle(points)
            yield from (config if self.legal(config) else None for config in map(self._config, points))
            return
        seen: set[tuple[Any, ...]] = set()
        point, misses = tuple(values[0] for values in self.params.values()), 0
        while misses < LISTABLE:
            if point not in seen and self.legal(config := self._config(point)):
                seen.add(point)
                misses = 0
                yield config
            else:
                misses += 1
                yield None
            point = tuple(map(generator.choice, self.params.values()))

    def sample(self, count: int) -> list[Config]:
        """Return at most `count` legal configs, and none only if none can be found."""
        if self.points <= LISTABLE:
            return list(itertools.islice(self.configs(), count))
        return self.take(self.draws(0), count)[0]

    def take(self, draws: Iterator[Config | None], count: int) -> tuple[list[Config], bool]:
        """Return up to `count` configs, fewer where they are rare in a huge space, and whether they were the last."""
        found: list[Config] = []
        for drawn, config in enumerate(draws):
            if config is not None:
                found.append(config)
            if len(found) >= count or (found and drawn >= _QUICK_DRAWS and self.points > LISTABLE):
                return found, False
        return found, True

    def _config(self, point: tuple[Any, ...]) -> Config:
        return dict(zip(self.params, point, strict=True))
