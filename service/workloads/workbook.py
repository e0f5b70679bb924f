"""An Excel workbook: every visible sheet that has a header is a table."""

import itertools
import warnings
import zipfile
from io import BytesIO

import openpyxl

from tilewright.kernels.errors import InvalidInput
from tilewright.service.workloads import table
from tilewright.service.workloads.entry import Entry

MAX_UNPACKED_BYTES = 64 * 2**20
MAX_COLUMNS = 256


def read(data: bytes, dtype: str | None) -> tuple[list[Entry], list[str]]:
    sheets = _sheets(data)
    entries, notes = [], []
    for title, rows in sheets.items():
        sheet = f"sheet {title}, " if len(sheets) > 1 else ""
        if header := table.header_of([rows]):
            found, said = table.entries_under(header, rows, dtype, f"{sheet}line")
            entries += found
            notes += [sheet + note for note in said]
        elif any(any(cells) for _, cells in rows):
            notes.append(f"ignoring the sheet {title}, which has no header")
    if not entries:
        raise InvalidInput(table.NO_HEADER)
    return entries, notes


def _sheets(data: bytes) -> dict[str, list[table.Row]]:
    try:
        if sum(member.file_size for member in zipfile.ZipFile(BytesIO(data)).infolist()) > MAX_UNPACKED_BYTES:
            raise InvalidInput(f"unpacked, it is larger than the limit of {MAX_UNPACKED_BYTES // 2**20} MiB")
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which do not matter here
            book = openpyxl.load_workbook(BytesIO(data), read_only=True, data_only=True)
            sheets = {}
            for sheet in (each for each in book.worksheets if each.sheet_state == "visible"):
                sheet.reset_dimensions()  # some writers state them wrongly
                values = itertools.islice(sheet.iter_rows(values_only=True), table.MAX_LINES + 1)
                sheets[sheet.title] = [
                    (line, list(map(_text, row[:MAX_COLUMNS]))) for line, row in enumerate(values, 1)
                ]
    except InvalidInput:
        raise
    except Exception as error:  # a damaged workbook fails in many ways, none of them declared
        raise InvalidInput(f"it cannot be read as an .xlsx workbook ({error})") from None
    if any(len(rows) > table.MAX_LINES and any(rows[-1][1]) for rows in sheets.values()):
        raise InvalidInput(f"longer than the limit of {table.MAX_LINES:,} lines")
    return sheets


def _text(value: object) -> str:
    """A fraction gets digits enough that it cannot pass for thousands."""
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else f"{value:.15f}"
    return "" if value is None else table.tidy(str(value))
