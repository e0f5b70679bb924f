"""What a kernel is checked against: an operation's test inputs, its expected outputs, and sizes to probe."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic

from tilewright.kernels.correctness import value_ranges
from tilewright.kernels.correctness.random_inputs import Draws
from tilewright.kernels.dtypes import INTEGERS, Array, ArrayModule
from tilewright.kernels.problem import P, Problem

_LONGEST = 10_000  # past any usual buffer in local memory, yet bearable for a reference that is quadratic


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
    # Given the flat indices and the values of the elements outside `bound`, as NumPy arrays, it says which are wrong.
    # For a bound that is too slow to work out unless it is needed. It may widen `bound` in place.
    review: Callable[[Array, Array], Array] | None = None


class Reference(ABC, Generic[P]):
    """The checks particular to one operation, for one problem. It works on NumPy and CuPy arrays alike.

    Only `expected` must be written. The inputs and the sizes of probes are derived from the signature.
    """

    pointwise = False  # whether each output element follows from the inputs at its own index, which errors then name
    on_host = False  # whether `expected` computes on the CPU whatever the device, so that probes must stay small

    def __init__(self, problem: P) -> None:
        self.problem = problem

    @abstractmethod
    def expected(self, case: Case, inputs: Mapping[str, Array], xp: ArrayModule) -> Mapping[str, Expected]:
        """Return each output's reference and bound, by name, from the rounded inputs: float64, or integers as they are.

        It must not modify the inputs, which may differ from those of `inputs` in a few elements. Elements whose
        reference is not finite, or is too large for the output's type, are not compared; but an infinity whose bound
        is 0 must be matched.
        """

    def saved_inputs(self, case: Case, xp: ArrayModule) -> Mapping[str, Array] | None:
        """Return the case's inputs if another process has drawn them, in place of `inputs`."""
        return None

    def saved_expected(self, case: Case, edits: Sequence[object], xp: ArrayModule) -> Mapping[str, Expected] | None:
        """Return what `expected` would for the saved inputs after these edits, if another process has computed it."""
        return None

    def cases(self) -> tuple[Case, ...]:
        """Return the inputs that a winner must get right. Every candidate gets the first."""
        return tuple(Case(kind) for kind in value_ranges.KINDS)

    def cases_without_short_probes(self) -> tuple[Case, ...]:
        """Return further inputs for a kernel that claims no short lengths, at which a dropped term would show."""
        return ()

    def timed_case(self) -> Case:
        """Return the inputs on which configs and baselines are timed."""
        return self.cases()[0]

    def inputs(self, case: Case, draws: Draws) -> Mapping[str, Array]:
        """Return values in each input's shape. The caller rounds them to the input's type."""
        return value_ranges.draw(case.kind, self.problem.inputs(), draws)

    def error_cases(self) -> tuple[Case, ...]:
        """Return the inputs on which a config's error is measured. One is enough where the output has many elements."""
        return self.cases()[:1]

    def long_probe_cases(self) -> tuple[Case, ...]:
        """Return the cases that a probe of this problem gets beside those that take turns."""
        return ()

    def sharpest_case(self) -> Case:
        """Return the case that is most sensitive to one wrong term of a long sum. It is a large probe's usual case."""
        return self.cases()[0]

    def free_inputs(self) -> tuple[str, ...]:
        """Return the inputs in which any element may take another's value. The checks change these in place."""
        return tuple(each.name for each in self.problem.inputs() if each.dtype not in INTEGERS)

    def order_slack(self, case: Case) -> float:
        """Return how many times its bound a correct sum may be off in the worst order of its terms."""
        return 1.0

    def order_free_cases(self) -> tuple[Case, ...]:
        """Return the cases that a kernel must pass before it is allowed `order_slack`, which must be 1 for them."""
        return ()

    def probe_limits(self) -> Mapping[str, int | Sequence[int]]:
        """Return the sizes that probes vary, each with its longest length, or with the only values to try."""
        return {name: max(_LONGEST, min(getattr(self.problem, name), 8 * _LONGEST)) for name in self.problem.sizes}

    def affordable(self) -> bool:
        """Return whether this problem's reference is quick enough for a probe."""
        return True

    def probe_sizes(self, tiles: Mapping[str, Sequence[int]]) -> Iterable[Mapping[str, int]]:
        """Return shapes to probe beyond the derived ones, given the kernel's tile lengths along each size."""
        return ()


def reference_of(problem: Problem) -> Reference[Any]:
    """Return the problem's reference: for `Gemm`, `GemmReference` in the `reference.py` beside its `problem.py`."""
    kind = type(problem)
    module = importlib.import_module(f"{kind.__module__.removesuffix('problem')}reference")
    found: Reference[Any] = getattr(module, f"{kind.__name__}Reference")(problem)
    return found
