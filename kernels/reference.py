"""What a kernel is checked against: an operation's test inputs, its expected outputs, and sizes to probe."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic

from tilewright.kernels.draws import Draws
from tilewright.kernels.dtypes import Array, ArrayModule
from tilewright.kernels.problem import P, Problem


@dataclass(frozen=True)
class Case:
    """A kind of input. Equal kinds with different `draw` numbers hold different values."""

    kind: str = "random"
    draw: int = 0


@dataclass(frozen=True)
class Expected:
    """The float64 reference for one output, and how far from it each element may lie. Integers must be equal."""

    values: Array
    bound: Array
    # The size of the terms, against which errors are stated. By default the root mean square of the values.
    scale: float | None = None
    undefined: Array | None = None  # the elements that have no value to compare with, such as a root of −1


class Reference(ABC, Generic[P]):
    """The checks particular to one operation, for one problem. It works on NumPy and CuPy arrays alike."""

    def __init__(self, problem: P) -> None:
        self.problem = problem

    @abstractmethod
    def cases(self) -> tuple[Case, ...]:
        """The inputs that a winner must get right. Every candidate gets the first, and is timed on it."""

    def error_cases(self) -> tuple[Case, ...]:
        """The inputs on which a config's error is measured. One is enough where the output has many elements."""
        return self.cases()[:1]

    @abstractmethod
    def inputs(self, case: Case, draws: Draws) -> Mapping[str, Array]:
        """Values in each input's shape. The caller rounds them to the input's type."""

    @abstractmethod
    def expected(self, case: Case, inputs: Mapping[str, Array], xp: ArrayModule) -> Mapping[str, Expected]:
        """Each output's reference and bound, by name, from the rounded inputs: float64, or integers as they are."""

    @abstractmethod
    def probe_sizes(self, tiles: Mapping[str, Sequence[int]]) -> Iterator[Mapping[str, int]]:
        """Other sizes at which to try a kernel, given the tile lengths along each of the problem's `sizes`."""


def reference_of(problem: Problem) -> Reference[Any]:
    """The problem's reference: for `Gemm`, it is `GemmReference` in the `reference.py` beside its `problem.py`."""
    kind = type(problem)
    module = importlib.import_module(f"{kind.__module__.rpartition('.')[0]}.reference")
    found: Reference[Any] = getattr(module, f"{kind.__name__}Reference")(problem)
    return found
