"""Hashes the machine code of a SYCL program, so that configs which compile to one kernel can be recognised."""

import hashlib
import struct
from collections.abc import Iterator
from typing import Any

from tilewright.runners.backends.sycl.binaries import binary_of

_ELF_64 = b"\x7fELF\x02\x01"
_SYMBOLS, _STRINGS, _SOURCE_FILE = 2, 3, 4


def code_digest(program: Any) -> str | None:
    """Return a hash of a dpctl program, or None if the runtime gives no binary that can be read."""
    try:
        binary = binary_of(program)
        return hashlib.sha256(repr(list(_code(binary))).encode()).hexdigest() if binary else None
    except struct.error:
        return None


def _code(binary: bytes) -> Iterator[object]:
    """Yield the parts of a binary that decide what it does.

    The CPU runtime numbers each build, and writes the number into the compiler's intermediate form and as the name of
    the source file. Those two are left out. Any other format counts whole, so at worst equal kernels look different.
    """
    if not binary.startswith(_ELF_64):
        yield binary
        return
    table, entry_bytes, count, names = struct.unpack_from("<Q10x3H", binary, 0x28)
    headers = [struct.unpack_from("<II16xQQI", binary, table + index * entry_bytes) for index in range(count)]
    bodies = [binary[start : start + size] for _, _, start, size, _ in headers]

    def name_at(strings: int, offset: int) -> bytes:
        return bodies[strings][offset:].partition(b"\0")[0]

    for (name, kind, _, size, link), body in zip(headers, bodies, strict=True):
        if kind == _SYMBOLS:
            symbols = struct.iter_unpack("<IB19s", body)
            yield [(name_at(link, own), info, rest) for own, info, rest in symbols if info & 15 != _SOURCE_FILE]
        elif body.startswith(_ELF_64):
            yield from _code(body)
        elif kind != _STRINGS and name_at(names, name) != b".ocl.ir":
            yield size, body
