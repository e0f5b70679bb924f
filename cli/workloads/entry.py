"""What a format's reader makes of one line."""

from dataclasses import dataclass

from tilewright.kernels.catalog import AnyProblem


@dataclass(frozen=True)
class Entry:
    """A problem, or why the line holds none."""

    line: int
    problem: AnyProblem | None = None
    fault: str | None = None
