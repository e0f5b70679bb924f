"""Measures the distance between problems. Each size is an axis of its own, so 4096×16 is far from 256×256."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import zip_longest
from typing import Any, Self

from tilewright.kernels.catalog import AnyProblem, parse_problem

_NUMBER = (int, float)


@dataclass(frozen=True)
class ProblemPoint:
    problem: AnyProblem = field(compare=False)
    key: str
    # All that is not a number: operation, types, layout. Nothing is borrowed across kinds.
    kind: tuple[str, ...] = field(compare=False)
    coordinates: tuple[float, ...] = field(compare=False)  # in doublings

    @classmethod
    def of(cls, problem: AnyProblem, key: str | None = None) -> Self:
        """Return the problem's point. A caller that has its key can save the time of making it."""
        kind: list[str] = []
        coordinates: list[float] = []
        derived = problem.derived
        for name, value in problem:
            if isinstance(value, str):
                kind.append(value)
            elif isinstance(value, _NUMBER):
                # A leading dimension that only follows `k` must not count `k` twice.
                origin = problem.follows(name) if name in derived else 0
                kind.append("a number")
                coordinates.append(0.0 if value == origin else doublings(value) - doublings(origin))
            elif isinstance(value, tuple) and all(isinstance(number, _NUMBER) for number in value):
                kind.append(f"{len(value)} numbers")
                coordinates.extend(map(doublings, value))
            else:
                kind.append(repr(value))
        return cls(problem, key or problem.key, tuple(kind), tuple(coordinates))

    def distance(self, other: "ProblemPoint", other_kind: float = math.inf) -> float:
        """Return the distance in doublings, plus `other_kind` for each non-numeric field that differs."""
        if len(self.coordinates) != len(other.coordinates):
            return math.inf
        if self.kind == other.kind:
            return math.dist(self.coordinates, other.coordinates)
        differences = sum(own != theirs for own, theirs in zip_longest(self.kind, other.kind))
        return math.dist(self.coordinates, other.coordinates) + other_kind * differences


def stored_point(fields: Mapping[str, Any]) -> ProblemPoint:
    """Return the point of a problem, given its fields as a job's row holds them."""
    return _parsed_point(json.dumps(fields))


@lru_cache(maxsize=20_000)
def _parsed_point(fields_json: str) -> ProblemPoint:
    return ProblemPoint.of(parse_problem(json.loads(fields_json)))


def sizes_apart(own: Sequence[float], other: Sequence[float]) -> float:
    """Return the distance between two lists of sizes, in doublings."""
    return math.dist(list(map(doublings, own)), list(map(doublings, other)))


@lru_cache(maxsize=4096)
def doublings(number: Any) -> float:
    """Return a number on a log2 scale, on which switching an option on counts as much as doubling a size."""
    return math.copysign(1 + math.log2(max(abs(number), 1)), number) if number else 0.0
