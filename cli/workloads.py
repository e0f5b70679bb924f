"""A workload's file on the command line: reading it, and saying what was left out."""

from collections.abc import Sequence
from pathlib import Path

from tilewright.cli.terminal import out, plain, print_json, say, table
from tilewright.kernels.errors import InvalidInput
from tilewright.service import workloads
from tilewright.service.workloads import Workload

_SKIPS_IN_FULL = 100


def read(path: Path, dtype: str | None = None, tokens: Sequence[int] = (), context: int | None = None) -> Workload:
    try:
        with path.open("rb") as file:
            data = file.read(workloads.MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"{path}: cannot be read: {error.strerror}") from None
    return workloads.read(data, str(path), dtype, tokens, context)


def read_aloud(path: Path, dtype: str | None, tokens: str | None, context: int | None) -> Workload:
    workload = read(path, dtype, _token_counts(tokens) if tokens is not None else (), context)
    for note in workload.notes:
        say(f"{path}: {note}")
    for fault in workload.skipped[:_SKIPS_IN_FULL]:
        say(f"{path}: skipped {fault}", "yellow")
    places: dict[str, list[str]] = {}
    for place, _, reason in (fault.partition(": ") for fault in workload.skipped[_SKIPS_IN_FULL:]):
        places.setdefault(reason, []).append(place.removeprefix("line "))
    for reason, lines in places.items():
        say(f"{path}: skipped line{'s' * (len(lines) > 1)} {', '.join(lines)}: {reason}", "yellow")
    return workload


def _token_counts(text: str) -> list[int]:
    words = text.replace(",", " ").split()
    if not words or not all(word.isdecimal() and len(word) < 10 and int(word) for word in words):
        raise InvalidInput(f"--tokens takes whole numbers from 1 up, such as 1,16,2048, not {text[:60]!r}")
    return list(map(int, words))


def show(workload: Workload, as_json: bool) -> None:
    if as_json:
        print_json(workload.entries)
        return
    rows = table("count", "problem", right=("count",))
    for entry in workload.entries:
        rows.add_row(plain(f"{entry.count:,}"), plain(entry.problem))
    out.print(rows)
    calls = sum(entry.count for entry in workload.entries)
    out.print(f"Problems: {len(workload.entries):,}. Calls: {calls:,}. Lines skipped: {len(workload.skipped):,}.")
