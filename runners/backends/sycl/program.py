"""Builds OpenCL C into a SYCL program, and fetches the log that dpctl leaves behind when that fails."""

import ctypes
import tempfile
from pathlib import Path
from typing import Any

import dpctl.program

from tilewright.kernels.plan import Build
from tilewright.runners.faults import Fault

_CL_DEVICE_TYPE_ALL = 0xFFFFFFFF
_CL_DEVICE_NAME = 0x102B
_CL_PROGRAM_BUILD_LOG = 0x1183
_MOST_HANDLES = 64


def build_program(queue: Any, build: Build) -> Any:
    source = build.source
    with tempfile.TemporaryDirectory(prefix="tilewright-") as folder:
        for name, header in source.headers:
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(header)
        text, flags = f'#line 1 "{source.name}"\n{source.text}', " ".join([*build.flags, f'-I "{folder}"'])
        try:
            return dpctl.program.create_program_from_source(queue, text, flags)
        except dpctl.program.SyclProgramCompilationError:
            log = _build_log(queue.sycl_device.name, text, flags).replace(f"{folder}/", "")
            raise Fault("compile_error", log or "the compiler failed, and gave no log") from None


def _build_log(device_name: str, text: str, flags: str) -> str:
    """Return the compiler's log, by building again through the OpenCL loader, which dpctl has already loaded."""
    opencl = ctypes.CDLL("libOpenCL.so.1")
    opencl.clCreateContext.restype = opencl.clCreateProgramWithSource.restype = ctypes.c_void_p

    def handles(listing: Any, *args: Any) -> list[ctypes.c_void_p]:
        found, count = (ctypes.c_void_p * _MOST_HANDLES)(), ctypes.c_uint()
        listing(*args, _MOST_HANDLES, found, ctypes.byref(count))
        return [ctypes.c_void_p(handle) for handle in found[: count.value]]

    def info(query: Any, *args: Any) -> str:
        size = ctypes.c_size_t()
        query(*args, ctypes.c_size_t(0), None, ctypes.byref(size))
        answer = ctypes.create_string_buffer(size.value + 1)
        query(*args, size, answer, None)
        return answer.value.decode(errors="replace")

    for platform in handles(opencl.clGetPlatformIDs):
        for device in handles(opencl.clGetDeviceIDs, platform, ctypes.c_uint64(_CL_DEVICE_TYPE_ALL)):
            if info(opencl.clGetDeviceInfo, device, _CL_DEVICE_NAME).strip() == device_name.strip():
                context = ctypes.c_void_p(opencl.clCreateContext(None, 1, ctypes.byref(device), None, None, None))
                strings = ctypes.byref(ctypes.c_char_p(text.encode()))
                program = ctypes.c_void_p(opencl.clCreateProgramWithSource(context, 1, strings, None, None))
                opencl.clBuildProgram(program, 1, ctypes.byref(device), flags.encode(), None, None)
                log = info(opencl.clGetProgramBuildInfo, program, device, _CL_PROGRAM_BUILD_LOG)
                opencl.clReleaseProgram(program)
                opencl.clReleaseContext(context)
                return log
    return ""
