"""Where a problem lies among others. Each size is an axis of its own, so 4096×16 is far from 256×256."""

import math
from dataclasses import dataclass, field
from typing import Any, Self

from tilewright.kernels.catalog import AnyProblem


@dataclass(frozen=True)
class ProblemPoint:
    problem: AnyProblem = field(compare=False)
    key: str
    # All that is not a number: operation, types, layout. Nothing is borrowed across kinds.
    kind: tuple[str, ...] = field(compare=False)
    coordinates: tuple[float, ...] = field(compare=False)  # in doublings

    @classmethod
    def of(cls, problem: AnyProblem) -> Self:
        kind: list[str] = []
        coordinates: list[float] = []
        for name, value in problem:
            numbers = value if isinstance(value, tuple) else (value,)
            if not all(isinstance(number, int | float) for number in numbers):
                kind.append(repr(value))
                continue
            # A leading dimension that only follows `k` must not count `k` twice.
            origin = _coordinate(problem.follows(name)) if name in problem.derived else 0.0
            kind.append(f"{len(numbers)} numbers")
            coordinates.extend(_coordinate(number) - origin for number in numbers)
        return cls(problem, problem.key, tuple(kind), tuple(coordinates))

    def distance(self, other: "ProblemPoint") -> float:
        return math.dist(self.coordinates, other.coordinates) if self.kind == other.kind else math.inf


def _coordinate(number: Any) -> float:
    """Switching an option on counts as much as doubling a size."""
    return math.copysign(1 + math.log2(max(abs(number), 1)), number) if number else 0.0
