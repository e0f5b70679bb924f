"""A table with a problem in each row, as people type it or a spreadsheet saves it."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from tilewright.kernels.errors import InvalidInput
from tilewright.service.workloads import columns
from tilewright.service.workloads.entry import Entry

MAX_LINES = 50_000

_SEPARATORS = ",;\t| "
_ROWS_ABOVE_HEADER = 100
_TOTAL = re.compile(r"(grand |sub-?)?totals?:?|sum:?", re.IGNORECASE)
_NO_VALUE = ("", "-", "–", "—", "n/a", "na", "null", "none")
NO_HEADER = (
    "found no header row; a workload is a table whose columns are like op,m,n,k,dtype, "
    "a log of TunableOp, hipBLASLt, rocBLAS or cuBLASLt, or a model's config.json"
)

Row = tuple[int, list[str]]  # its line, and its cells


@dataclass(frozen=True)
class Header:
    reading: int  # which of the ways to split the rows it was found in
    line: int
    titles: list[str]

    @property
    def names(self) -> list[str | None]:
        return [columns.name_of(title) for title in self.titles]


def read(text: str, dtype: str | None) -> tuple[list[Entry], list[str]]:
    if max(text.count("\n"), text.count("\r")) > MAX_LINES:
        raise InvalidInput(f"longer than the limit of {MAX_LINES:,} lines")
    if not (header := header_of([_rows(text, separator, strict=False) for separator in _SEPARATORS])):
        raise InvalidInput(NO_HEADER)
    separator = _SEPARATORS[header.reading]
    return entries_under(header, _rows(text, separator), dtype, "line", comma_separated=separator == ",")


def header_of(readings: Sequence[Iterable[Row]]) -> Header | None:
    """Of the first rows in each reading, the one that names the most fields."""
    candidates = [
        Header(reading, line, cells)
        for reading, rows in enumerate(readings)
        for line, cells in itertools.islice(rows, _ROWS_ABOVE_HEADER)
    ]
    header = max(candidates, key=lambda candidate: len(set(candidate.names) - {None}), default=None)
    return header if header and any(header.names) else None


def entries_under(
    header: Header, rows: Iterable[Row], dtype: str | None, line_word: str, comma_separated: bool = True
) -> tuple[list[Entry], list[str]]:
    """An entry for each row, and notes on what was assumed or ignored."""
    names = header.names
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise InvalidInput(f"{line_word} {header.line}: two columns stand for {twice[0]}; remove one")
    entries, untyped, dtype = [], 0, dtype or "f32"
    for line, cells in rows:
        if line <= header.line or _is_decoration(cells) or [columns.name_of(cell) for cell in cells] == names:
            continue
        given = {name: cell for name, cell in zip(names, cells, strict=False) if name and cell.lower() not in _NO_VALUE}
        try:
            if any(cells[len(names) :]):
                raise InvalidInput(f"it has {len(cells)} cells, and the header has {len(names)}")
            if any(not name and _TOTAL.fullmatch(cell) for name, cell in zip(names, cells, strict=False)):
                raise InvalidInput("it is a row of totals")
            count = columns.count_of(given.pop("count", "1"), comma_separated)
            problem = columns.problem_of({"dtype": dtype} | given, comma_separated)
            entries.append(Entry(f"{line_word} {line}", problem, count))
            untyped += "dtype" not in given
        except InvalidInput as error:
            entries.append(Entry(f"{line_word} {line}", fault=str(error)))
    ignored = [title for title, name in zip(header.titles, names, strict=True) if title and not name]
    notes = [f"ignoring the columns {', '.join(ignored)}"] if ignored else []
    return entries, notes + ([f"rows without a dtype are taken as {dtype}: {untyped}"] if untyped else [])


def tidy(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).strip()


def _rows(text: str, separator: str, strict: bool = True) -> Iterator[Row]:
    """Each row with the number of its first line. Spaces that align columns are dropped."""
    lines = (line.strip(" \n") + "\n" for line in io.StringIO(text, newline=None))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            # An unclosed quote swallows the rest of the file, which must not pass for one row.
            if strict and reader.line_num > line and cells[-1].endswith("\n") and next(lines, None) is None:
                raise csv.Error("a quote is never closed")
            yield line, list(map(tidy, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise InvalidInput(f"line {line}: {error}") from None


def _is_decoration(cells: list[str]) -> bool:
    """An empty row, a comment, or Markdown's fences and rules."""
    return not "".join(cells).strip("-=:+ \x1a") or (cells[0].startswith(("#", "```")) and not cells[0][1:].isdigit())
