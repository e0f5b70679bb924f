"""Tells a workload file's format from its content, reads it, and merges equal problems.

Each format has a reader that yields entries, and adds to a list of notes whatever it assumed or ignored.
"""

import gzip
import io
import json
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import IO, Any

from tilewright.kernels.catalog import AnyProblem
from tilewright.kernels.dtypes import FORMATS, canonical
from tilewright.kernels.errors import InvalidInput
from tilewright.kernels.user.operation.signature import known_signatures
from tilewright.protocol.jobs import MAX_CALLS, MAX_LAYERS, Layer
from tilewright.service.workloads import torch_profiler
from tilewright.service.workloads.logs import formats as log_formats
from tilewright.service.workloads.models import config_json
from tilewright.service.workloads.reader_types import Entry, Options
from tilewright.service.workloads.tables import csv_text, json_records

MAX_FILE_BYTES = 64 * 2**20
MAX_STREAM_BYTES = 16 * 2**30  # of a log or a profiler trace, which is never in memory whole
MAX_ENTRIES = 50_000  # distinct problems, and skipped lines that are kept with their reasons

_CHUNK_BYTES = 2**16
_GZIP, _ZIP, _OLD_EXCEL = b"\x1f\x8b", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_FENCED_JSON = re.compile(r"\s*```\w*\s*(?=[{\[])")
_JSON = re.compile(r"\s*(\{|\[\s*[{\]])")


@dataclass(frozen=True)
class Counted:
    problem: AnyProblem
    count: int


@dataclass(frozen=True)
class Workload:
    entries: list[Counted]  # in the file's order, equal problems merged
    skipped: list[str]  # a line's number and what is wrong with it
    notes: list[str]  # what was assumed or ignored
    layers: list[list[Layer]] | None = None  # for a model: those that call each entry's problem

    @property
    def problems(self) -> list[AnyProblem]:
        return [entry.problem for entry in self.entries]


def read(data: bytes, name: str, **options: Any) -> Workload:
    """Read an uploaded file, which may unpack to MAX_FILE_BYTES.

    `name` is for messages, and `options` are the fields of Options. Raises InvalidInput unless it holds a problem.

    >>> read(b"m,n,k\\n16,64,32", "shapes.csv", dtype="bf16").problems[0].key
    'gemm m=16 n=64 k=32 dtype=bf16'
    """
    return read_stream(io.BytesIO(data), name, Options(**options), MAX_FILE_BYTES)


def read_stream(file: IO[bytes], name: str, options: Options, most_bytes: int = MAX_STREAM_BYTES) -> Workload:
    """Read a seekable file, whose content decides its format. Raises InvalidInput unless it holds a problem.

    If it makes no sense as built-in operations, it is read again with the `known_signatures`.
    """
    try:
        workload = _read(file, name, options, most_bytes)
        if options.operations or not any("unknown operation" in fault for fault in workload.skipped):
            return workload
    except InvalidInput:
        if options.operations or not known_signatures():
            raise
    return _read(file, name, replace(options, operations=known_signatures()), most_bytes)


def _read(file: IO[bytes], name: str, options: Options, most_bytes: int) -> Workload:
    if options.dtype is not None and canonical(options.dtype) not in FORMATS:
        raise InvalidInput(f"unknown dtype {options.dtype[:60]!r}: choose one of {', '.join(FORMATS)}")
    notes: list[str] = []
    try:
        counts, skipped, layers = _merged(_entries(_unpacked(file, most_bytes), options, notes), notes)
    except InvalidInput as error:
        raise InvalidInput(f"{name}: {error}") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InvalidInput(f"{name}: its gzip data is damaged: {error}") from None
    if not counts:
        raise InvalidInput("\n  ".join([f"{name} holds no valid problem", *skipped[:20], *notes[:20]]))
    if max(counts.values()) > MAX_CALLS:
        raise InvalidInput(f"{name}: a problem's count is above the limit of {MAX_CALLS:,}")
    named = (
        [layers[problem] for problem in counts] if 0 < max(map(len, layers.values()), default=0) <= MAX_LAYERS else None
    )
    return Workload([Counted(*each) for each in counts.items()], skipped, list(dict.fromkeys(notes)), named)


def _merged(
    entries: Iterable[Entry], notes: list[str]
) -> tuple[Counter[AnyProblem], list[str], dict[AnyProblem, list[Layer]]]:
    counts: Counter[AnyProblem] = Counter()
    layers: dict[AnyProblem, list[Layer]] = defaultdict(list)
    skipped, faults = list[str](), 0
    for entry in entries:
        if entry.problem:
            counts[entry.problem] += entry.count
            if entry.layers:
                layers[entry.problem] += entry.layers
            if len(counts) > MAX_ENTRIES:
                raise InvalidInput(f"it has more distinct problems than the limit of {MAX_ENTRIES:,}")
        elif (faults := faults + 1) <= MAX_ENTRIES:
            skipped.append(f"{entry.place}: {entry.fault}")
    if faults > MAX_ENTRIES:
        notes.append(f"{faults:,} lines are skipped, of which the first {MAX_ENTRIES:,} are listed")
    return counts, skipped, layers


def _unpacked(file: IO[bytes], most_bytes: int) -> IO[bytes]:
    """Return the file's content, without its gzip layer if it has one, having checked its size."""
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    if size <= most_bytes and file.read(2) == _GZIP:
        file.seek(0)
        file = gzip.open(file)  # type: ignore[assignment]  # noqa: SIM115
        size = file.seek(most_bytes + 1)
    if size > most_bytes:
        raise InvalidInput(f"larger than the limit of {most_bytes // 2**20:,} MiB")
    file.seek(0)
    return file


def _entries(file: IO[bytes], options: Options, notes: list[str]) -> Iterator[Entry]:
    head = file.read(_CHUNK_BYTES)
    file.seek(0)
    if head.startswith(_OLD_EXCEL):
        raise InvalidInput("it is an old or an encrypted Excel file; save it as .xlsx or .csv")
    if head.startswith(_ZIP):
        from tilewright.service.workloads.tables import excel  # openpyxl is slow to load

        yield from excel.read(_whole(file), options, notes)
    elif torch_profiler.is_trace(head):
        yield from torch_profiler.read(file, notes)
    elif _is_log(lines := io.TextIOWrapper(file, _encoding(head), "replace")):
        try:
            yield from log_formats.read(lines, notes)
        finally:
            lines.detach()
    else:
        lines.detach().seek(0)  # or the wrapper would close the file, which may be read again
        data = _whole(file)
        content = log_formats.COLOUR.sub("", data.decode(_encoding(data), "replace"))
        if fenced := _FENCED_JSON.match(content):
            content = content[fenced.end() :].rstrip().removesuffix("```")
        if not (_JSON.match(content) or '"hidden_size":' in content):
            yield from csv_text.read(content, options, notes)
        elif isinstance(document := _json(content), dict) and "problem" not in document and "op" not in document:
            yield from config_json.read(document, options, notes)
            return
        else:
            yield from json_records.read(document, options, notes)
    if flags := options.for_models():
        notes.append(f"ignoring {' and '.join(flags)}, which only a model takes")


def _encoding(data: bytes) -> str:
    if not data.startswith((b"\xff\xfe", b"\xfe\xff")) and b"\0" not in data and data.isascii():
        return "utf_8"  # so that a log's later lines, which this has not seen, may leave ASCII
    import charset_normalizer

    found = charset_normalizer.from_bytes(data, threshold=1.0, cp_isolation=["utf_8", "utf_16", "latin_1"]).best()
    return "utf_8_sig" if found is None or found.encoding == "utf_8" else found.encoding


def _is_log(lines: IO[str]) -> bool:
    """Look for a library's line in the first MAX_FILE_BYTES, since a program may print much else before it."""
    tail, found = "", False
    for _ in range(MAX_FILE_BYTES // _CHUNK_BYTES):
        if not (chunk := lines.read(_CHUNK_BYTES)) or (found := log_formats.is_log(tail + chunk)):
            break
        tail = chunk[-200:]
    lines.seek(0)
    return found


def _whole(file: IO[bytes]) -> bytes:
    if file.seek(MAX_FILE_BYTES) == MAX_FILE_BYTES and file.read(1):
        raise InvalidInput(f"larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")
    file.seek(0)
    return file.read()


def _json(content: str) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"it is not JSON: {error}") from None
