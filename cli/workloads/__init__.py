"""Reads the files in which users have their shapes. A format is a module that turns text into entries and notes."""

from dataclasses import dataclass
from pathlib import Path

import charset_normalizer

from tilewright.cli.workloads import table
from tilewright.kernels.catalog import AnyProblem
from tilewright.kernels.errors import InvalidInput

MAX_FILE_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Workload:
    problems: list[AnyProblem]  # in the file's order, equal ones once
    skipped: list[str]  # a line's number and what is wrong with it
    notes: list[str]  # what was assumed or ignored


def read(path: Path) -> Workload:
    """Raises InvalidInput unless the file holds at least one problem."""
    try:
        entries, notes = table.read(_text(path))
    except InvalidInput as error:
        raise InvalidInput(f"{path}: {error}") from None
    problems = {entry.problem.key: entry.problem for entry in entries if entry.problem}
    skipped = [f"line {entry.line}: {entry.fault}" for entry in entries if entry.fault]
    if not problems:
        raise InvalidInput("\n  ".join([f"{path} holds no valid problem", *skipped[:20]]))
    return Workload(list(problems.values()), skipped, notes)


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"cannot be read: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise InvalidInput(f"larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")
    text = charset_normalizer.from_bytes(data, threshold=1.0, cp_isolation=["utf_8", "utf_16", "latin_1"]).best()
    return str(text or "")
