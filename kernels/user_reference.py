"""What can be said about checking a user's operation without running the user's code."""

from collections.abc import Mapping

from tilewright.kernels.dtypes import Array, ArrayModule
from tilewright.kernels.reference import Case, Expected, Reference
from tilewright.kernels.user_problem import UserProblem


class UserProblemReference(Reference[UserProblem]):
    """The cases and probe sizes that follow from a signature. Workers extend it; see `runners/user_operation`."""

    on_host = True

    def expected(self, case: Case, inputs: Mapping[str, Array], xp: ArrayModule) -> Mapping[str, Expected]:
        raise TypeError(f"{self.problem.op} is a user's operation, whose reference comes with its kernel file")
