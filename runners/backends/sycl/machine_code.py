"""Hashes the machine code of a SYCL program, so that configs which compile to one kernel can be recognised."""

import ctypes
import hashlib
import struct
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

_CL_KERNEL_PROGRAM = 0x1194
_CL_PROGRAM_BINARY_SIZES, _CL_PROGRAM_BINARIES = 0x1165, 0x1166
_NATIVE_KERNEL = "_ZNK4sycl3_V16kernel3getEv"  # sycl::kernel::get(), which dpctl does not wrap
_ELF_64 = b"\x7fELF\x02\x01"
_SYMBOLS, _STRINGS, _SOURCE_FILE = 2, 3, 4


def code_digest(kernel: Any) -> str | None:
    """A hash of the program that holds this dpctl kernel, or None if the runtime does not give its binary."""
    try:
        return hashlib.sha256(repr(list(_code(_binary(kernel)))).encode()).hexdigest()
    except (OSError, AttributeError, StopIteration, struct.error):
        return None


@cache
def _libraries() -> tuple[Any, Any]:
    """SYCL's function that gives a kernel's OpenCL handle, and OpenCL. dpctl has loaded both libraries."""
    maps = Path("/proc/self/maps").read_text().splitlines()
    sycl = ctypes.CDLL(next(line[line.index("/") :] for line in maps if "/libsycl.so" in line))
    native = getattr(sycl, _NATIVE_KERNEL)
    native.restype = ctypes.c_void_p
    return native, ctypes.CDLL("libOpenCL.so.1")


def _binary(kernel: Any) -> bytes:
    native, opencl = _libraries()

    def ask(query: Any, subject: Any, what: int, answer: Any) -> Any:
        if query(subject, what, ctypes.c_size_t(ctypes.sizeof(answer)), ctypes.byref(answer), None):
            raise OSError(f"OpenCL refused the query {what:#x}")
        return answer

    handle = ctypes.c_void_p(native(ctypes.c_void_p(kernel.addressof_ref())))
    try:
        program = ask(opencl.clGetKernelInfo, handle, _CL_KERNEL_PROGRAM, ctypes.c_void_p())
        size = ask(opencl.clGetProgramInfo, program, _CL_PROGRAM_BINARY_SIZES, ctypes.c_size_t())
        binary = ctypes.create_string_buffer(size.value)
        ask(opencl.clGetProgramInfo, program, _CL_PROGRAM_BINARIES, ctypes.c_void_p(ctypes.addressof(binary)))
    finally:
        opencl.clReleaseKernel(handle)
    if not size.value:
        raise OSError("the program has no binary")
    return binary.raw


def _code(binary: bytes) -> Iterator[object]:
    """The parts of a binary that decide what it does.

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
