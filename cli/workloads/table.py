"""A table with a problem in each row, as people type it or a spreadsheet saves it."""

import csv
import io
import itertools
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

from tilewright.cli.workloads import columns
from tilewright.cli.workloads.entry import Entry
from tilewright.kernels.errors import InvalidInput

MAX_LINES = 50_000

_SEPARATORS = ",;\t| "
_ROWS_ABOVE_HEADER = 100
_NO_VALUE = ("", "-", "–", "—", "n/a", "na", "null", "none")


@dataclass(frozen=True)
class _Header:
    separator: str
    line: int
    titles: list[str]

    @property
    def names(self) -> list[str | None]:
        return [columns.name_of(title) for title in self.titles]


def read(text: str) -> tuple[list[Entry], list[str]]:
    """An entry for each row under the header, and notes on what was assumed or ignored."""
    if max(text.count("\n"), text.count("\r")) > MAX_LINES:
        raise InvalidInput(f"longer than the limit of {MAX_LINES:,} lines")
    header = _find_header(text)
    names = header.names
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise InvalidInput(f"line {header.line}: two columns stand for {twice[0]}; remove one")
    entries, untyped = [], 0
    for line, cells in _rows(text, header.separator):
        if line <= header.line or _is_decoration(cells) or [columns.name_of(cell) for cell in cells] == names:
            continue
        given = {name: cell for name, cell in zip(names, cells, strict=False) if name and cell.lower() not in _NO_VALUE}
        try:
            if any(cells[len(names) :]):
                raise InvalidInput(f"it has {len(cells)} cells, and the header has {len(names)}")
            entries.append(Entry(line, columns.problem_of(given, comma_separated=header.separator == ",")))
            untyped += "dtype" not in given
        except InvalidInput as error:
            entries.append(Entry(line, fault=str(error)))
    ignored = [title for title, name in zip(header.titles, names, strict=True) if title and not name]
    notes = [f"ignoring the columns {', '.join(ignored)}"] if ignored else []
    return entries, notes + ([f"rows without a dtype are taken as f32: {untyped}"] if untyped else [])


def _find_header(text: str) -> _Header:
    """Of the first rows under each separator, the one that names the most fields."""
    candidates = [
        _Header(separator, line, cells)
        for separator in _SEPARATORS
        for line, cells in itertools.islice(_rows(text, separator, strict=False), _ROWS_ABOVE_HEADER)
    ]
    header = max(candidates, key=lambda candidate: len(set(candidate.names) - {None}), default=None)
    if header is None or not any(header.names):
        raise InvalidInput("found no header row; a workload is a text table whose columns are like op,m,n,k,dtype")
    return header


def _rows(text: str, separator: str, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
    """Each row with the number of its first line. Spaces that align columns are dropped."""
    lines = (line.strip(" \n") + "\n" for line in io.StringIO(text, newline=None))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            # An unclosed quote swallows the rest of the file, which must not pass for one row.
            if strict and reader.line_num > line and cells[-1].endswith("\n") and next(lines, None) is None:
                raise csv.Error("a quote is never closed")
            yield line, [unicodedata.normalize("NFKC", cell).strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise InvalidInput(f"line {line}: {error}") from None


def _is_decoration(cells: list[str]) -> bool:
    """An empty row, a comment, or Markdown's fences and rules."""
    return not "".join(cells).strip("-=:+ \x1a") or (cells[0].startswith(("#", "```")) and not cells[0][1:].isdigit())
