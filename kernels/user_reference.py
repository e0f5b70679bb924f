"""What can be said about checking a user's operation without running the user's code."""

from collections.abc import Iterator, Mapping, Sequence

from tilewright.kernels.dtypes import Array, ArrayModule
from tilewright.kernels.reference import Case, Expected, Reference
from tilewright.kernels.user_problem import UserProblem

_PAST_16_BITS = 90_001


class UserProblemReference(Reference[UserProblem]):
    """The cases and probe sizes that follow from a signature. Workers extend it; see `runners/user_operation`."""

    on_host = True

    def probe_sizes(self, tiles: Mapping[str, Sequence[int]]) -> Iterator[Mapping[str, int]]:
        """Probe a size that is tuned long well past 65,536, where an index of 16 bits wraps."""
        tuned = {name: getattr(self.problem, name) for name in self.problem.sizes}
        short = {name: min(size, 33 if len(tuned) <= 2 else 5) for name, size in tuned.items()}
        yield from (short | {name: _PAST_16_BITS} for name, size in tuned.items() if 2**14 <= size < _PAST_16_BITS)

    def expected(self, case: Case, inputs: Mapping[str, Array], xp: ArrayModule) -> Mapping[str, Expected]:
        raise TypeError(f"{self.problem.op} is a user's operation, whose reference comes with its kernel file")
