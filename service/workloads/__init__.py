"""Reads the files in which users have their shapes. A format is a module that turns text into entries and notes."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import charset_normalizer

from tilewright.kernels.catalog import AnyProblem
from tilewright.kernels.dtypes import FORMATS, canonical
from tilewright.kernels.errors import InvalidInput
from tilewright.protocol.jobs import MAX_CALLS
from tilewright.service.workloads import logs, model, table
from tilewright.service.workloads.entry import Entry

MAX_FILE_BYTES = 64 * 2**20

_COLOUR = re.compile(r"\x1b\[[\d;]*m")  # left in a log that was copied from a terminal
_ZIP, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


@dataclass(frozen=True)
class Counted:
    problem: AnyProblem
    count: int


@dataclass(frozen=True)
class Workload:
    entries: list[Counted]  # in the file's order, equal problems merged
    skipped: list[str]  # a line's number and what is wrong with it
    notes: list[str]  # what was assumed or ignored

    @property
    def problems(self) -> list[AnyProblem]:
        return [entry.problem for entry in self.entries]


def read(
    data: bytes, name: str, dtype: str | None = None, tokens: Sequence[int] = (), context: int | None = None
) -> Workload:
    """The format follows from the content. Raises InvalidInput unless the file holds at least one problem."""
    if dtype is not None and canonical(dtype) not in FORMATS:
        raise InvalidInput(f"unknown dtype {dtype[:60]!r}: choose one of {', '.join(FORMATS)}")
    try:
        entries, notes = _entries(data, dtype, tokens, context)
    except InvalidInput as error:
        raise InvalidInput(f"{name}: {error}") from None
    counts: Counter[AnyProblem] = Counter()
    for entry in entries:
        if entry.problem:
            counts[entry.problem] += entry.count
    skipped = [f"{entry.place}: {entry.fault}" for entry in entries if entry.fault]
    if not counts:
        raise InvalidInput("\n  ".join([f"{name} holds no valid problem", *skipped[:20]]))
    if max(counts.values()) > MAX_CALLS:
        raise InvalidInput(f"{name}: a problem's count is above the limit of {MAX_CALLS:,}")
    return Workload([Counted(problem, count) for problem, count in counts.items()], skipped, notes)


def _entries(
    data: bytes, dtype: str | None, tokens: Sequence[int], context: int | None
) -> tuple[list[Entry], list[str]]:
    if len(data) > MAX_FILE_BYTES:
        raise InvalidInput(f"larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")
    if data.startswith(_OLD_EXCEL):
        raise InvalidInput("it is an old or an encrypted Excel file; save it as .xlsx or .csv")
    if data.startswith(_ZIP):
        from tilewright.service.workloads import workbook  # openpyxl is slow to load

        entries, notes = workbook.read(data, dtype)
    else:
        guess = charset_normalizer.from_bytes(data, threshold=1.0, cp_isolation=["utf_8", "utf_16", "latin_1"])
        text = _COLOUR.sub("", str(guess.best() or ""))
        if logs.is_log(text):
            entries, notes = logs.read(text)
        elif text.lstrip().startswith("{") or '"hidden_size":' in text:
            return model.read(text, dtype, tokens, context)
        else:
            entries, notes = table.read(text, dtype)
    return entries, notes + (["tokens and context apply only to a model's config.json"] if tokens or context else [])
