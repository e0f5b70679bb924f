"""What can be said about checking a user's operation without running the user's code."""

import math
from collections.abc import Iterator, Mapping, Sequence

from tilewright.kernels.correctness import value_ranges
from tilewright.kernels.correctness.random_inputs import Draws
from tilewright.kernels.correctness.reference import Case, Expected, Reference
from tilewright.kernels.dtypes import INTEGERS, Array, ArrayModule
from tilewright.kernels.problem import Operand
from tilewright.kernels.user.operation.problem import UserProblem

_SCALED_ROWS = "rows of one sign and size"
_PAST_16_BITS = 90_001
# One term of a long reduction hides within the bound, unless it outweighs the others. An odd draw is negative.
LAST_OUTLIERS = (Case("an outlier at the end"), Case("an outlier at the end", 1))
FIRST_OUTLIER = Case("an outlier at the start")
_OUTLIER, _LONG = 96, 4096


class UserProblemReference(Reference[UserProblem]):
    """The cases and probe sizes that follow from a signature. Workers extend it; see `runners/user_operation`."""

    on_host = True

    def cases(self) -> tuple[Case, ...]:
        return (*super().cases(), Case(_SCALED_ROWS), *self.long_probe_cases())

    def long_probe_cases(self) -> tuple[Case, ...]:
        long = any(side > _LONG for each in self.problem.inputs() for side in each.shape)
        return LAST_OUTLIERS if long else ()

    def cases_without_short_probes(self) -> tuple[Case, ...]:
        return (*LAST_OUTLIERS, FIRST_OUTLIER)

    def inputs(self, case: Case, draws: Draws) -> Mapping[str, Array]:
        if has_outlier(case):
            return _with_outlier(case, self.problem.inputs(), draws)
        if case.kind != _SCALED_ROWS:
            return super().inputs(case, draws)
        integers = [each for each in self.problem.inputs() if each.dtype in INTEGERS]
        floats = {each.name: _scaled_rows(each, draws) for each in self.problem.inputs() if each not in integers}
        return floats | value_ranges.draw(case.kind, integers, draws)

    def probe_sizes(self, tiles: Mapping[str, Sequence[int]]) -> Iterator[Mapping[str, int]]:
        """Probe a size that is tuned long well past 65,536, where an index of 16 bits wraps."""
        tuned = {name: getattr(self.problem, name) for name in self.problem.sizes}
        short = {name: min(size, 33 if len(tuned) <= 2 else 5) for name, size in tuned.items()}
        yield from (short | {name: _PAST_16_BITS} for name, size in tuned.items() if 2**14 <= size < _PAST_16_BITS)

    def expected(self, case: Case, inputs: Mapping[str, Array], xp: ArrayModule) -> Mapping[str, Expected]:
        raise TypeError(f"{self.problem.op} is a user's operation, whose reference comes with its kernel file")


def has_outlier(case: Case) -> bool:
    return case.kind in (LAST_OUTLIERS[0].kind, FIRST_OUTLIER.kind)


def _with_outlier(case: Case, operands: Sequence[Operand], draws: Draws) -> Mapping[str, Array]:
    """Draw tiny values but for the first or the last element, which lies at an end of every axis."""
    drawn = value_ranges.draw("tiny", operands, draws)
    for each in operands:
        negative = case.draw % 2 and not each.dtype.startswith("u")
        drawn[each.name].ravel()[0 if case.kind == FIRST_OUTLIER.kind else -1] = -_OUTLIER if negative else _OUTLIER
    return drawn


def _scaled_rows(operand: Operand, draws: Draws) -> Array:
    """Give each row one sign and one magnitude, which exposes a reduction that starts from a value such as −10,000.

    The first row is negative and the second positive, both of the largest magnitude.
    """
    host, rows = draws.host, math.prod(operand.shape[:-1])
    low, high = value_ranges.exponents(operand.dtype, value_ranges.USUAL_REACH)
    scales = value_ranges.powers(host, rows, low, high - 1)
    scales[:2] = scales[0]
    scales[::2] *= -1
    return (draws.uniform(operand.shape) + 1) * draws.xp.asarray(scales.reshape(*operand.shape[:-1], 1))
