"""The error for bad input, and the wording of its messages."""

from collections.abc import Iterable, Mapping
from typing import Any

REFERENCE_FAULT = "the operation's reference is at fault, and no config is"  # starts the reason of such a job


class InvalidInput(ValueError):
    """Something that the user supplied cannot be used; the message says what and why."""


def explain(errors: Iterable[Mapping[str, Any]], skip: int = 0) -> str:
    """Return pydantic's errors as one line, without the first `skip` parts of each location."""
    lines = []
    for error in errors:
        place = ".".join(str(part) for part in error["loc"][skip:])
        given = error.get("input")
        if error["type"] == "missing":
            lines.append(f"{place or 'the input'} is missing")
        elif error["type"] == "extra_forbidden":
            lines.append(f"{place} is not a known field")
        else:
            if place and isinstance(given, str | int | float) and len(str(given)) <= 60:
                place += f"={given}"
            reason = str(error["msg"]).removeprefix("Value error, ").removeprefix("Input ")
            lines.append(f"{place}: {reason}" if place else reason)
    return "; ".join(lines[:10])
