"""Reads the sizes of a kernel's parameters from its cubin. Drivers before CUDA 12.4 have no call that tells them."""

import struct

_SECTION = struct.Struct("<I20xQQ")  # of an ELF section's header: where its name is, its offset and its size
_RECORD = struct.Struct("<BBH")  # of `.nv.info`: format, attribute, and the value or its length
_PARAMETER = struct.Struct("<4xH2xI")  # its position, and flags that hold its size
_SIZED_FORMAT = 4
_SIZE_BITS = {0x17: (18, 0x3FFF), 0x45: (0, 0xFFFF)}  # the two attributes that describe a parameter: shift and mask


def parameter_sizes(cubin: bytes, entry: str) -> list[int]:
    """Return the size in bytes of each parameter, in order."""
    info, place, sizes = _section(cubin, f".nv.info.{entry}"), 0, {}
    while place < len(info):
        form, attribute, length = _RECORD.unpack_from(info, place)
        place += _RECORD.size
        if form == _SIZED_FORMAT:
            if attribute in _SIZE_BITS:
                (position, flags), (shift, mask) = _PARAMETER.unpack_from(info, place), _SIZE_BITS[attribute]
                sizes[position] = flags >> shift & mask
            place += length
    return [size for _, size in sorted(sizes.items())]


def _section(elf: bytes, name: str) -> bytes:
    table, step, count, names = struct.unpack_from("<40xQ10xHHH", elf)
    sections = [_SECTION.unpack_from(elf, table + index * step) for index in range(count)]
    wanted, strings = f"{name}\0".encode(), sections[names][1]
    return next(
        (elf[start : start + size] for at, start, size in sections if elf.startswith(wanted, strings + at)), b""
    )
