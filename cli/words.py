"""A problem as it is typed: `gemm m=512 n=512 k=512 dtype=f32`."""

from collections.abc import Sequence

from tilewright.kernels.catalog import AnyProblem, parse_problem
from tilewright.kernels.errors import InvalidInput

EXAMPLE = "gemm m=512 n=512 k=512 dtype=f32"


def problem_from(words: Sequence[str]) -> AnyProblem:
    if not words:
        raise InvalidInput(f"name a problem, such as: {EXAMPLE}")
    fields: dict[str, str] = {}
    for place, word in enumerate(" ".join(words).split()):  # a problem in quotes is one argument
        name, equals, value = word.partition("=")
        if place == 0 and not equals:
            name, value = "op", word
        if not (name and value):
            raise InvalidInput(f"expected FIELD=VALUE, not {word[:60]!r}; a problem looks like: {EXAMPLE}")
        name = name.lower().replace("-", "_")
        if name in fields:
            raise InvalidInput(f"{name} is given twice")
        fields[name] = value
    return parse_problem(fields)
