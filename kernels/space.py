"""The legal configs of one family, which may be far too many to list."""

import itertools
import math
import random
from collections.abc import Callable, Iterator

from tilewright.kernels.family import Config, Params

LISTABLE = 200_000


class Space:
    def __init__(self, params: Params, legal: Callable[[Config], bool]) -> None:
        self.params, self.legal = params, legal
        self.points = math.prod(map(len, params.values()))  # legal or not

    def configs(self, seed: int = 0) -> Iterator[Config]:
        """Each legal config once: in order if the space can be listed, and else at random.

        The random walk ends once `LISTABLE` draws in a row have brought nothing new.
        """
        if self.points <= LISTABLE:
            every = (dict(zip(self.params, point, strict=True)) for point in itertools.product(*self.params.values()))
            yield from filter(self.legal, every)
            return
        generator, misses = random.Random(seed), 0
        seen: set[tuple[object, ...]] = set()
        point = tuple(values[0] for values in self.params.values())
        while misses < LISTABLE:
            misses += 1
            if point not in seen and self.legal(config := dict(zip(self.params, point, strict=True))):
                seen.add(point)
                misses = 0
                yield config
            point = tuple(map(generator.choice, self.params.values()))

    def sample(self, count: int) -> list[Config]:
        return list(itertools.islice(self.configs(), count))

    def neighbours(self, config: Config) -> Iterator[Config]:
        """The legal configs that differ in one parameter."""
        for name, values in self.params.items():
            changed = ({**config, name: value} for value in values if value != config[name])
            yield from filter(self.legal, changed)
