"""What a format's reader makes of one line."""

from dataclasses import dataclass

from tilewright.kernels.catalog import AnyProblem


@dataclass(frozen=True, slots=True)
class Entry:
    """A problem, or why the line holds none."""

    place: str  # such as "line 7"
    problem: AnyProblem | None = None
    count: int = 1
    fault: str | None = None
