"""Asks the OpenCL loader, which dpctl has already loaded, what dpctl does not tell: extensions and build logs."""

import ctypes
from functools import cache
from typing import Any

_CL_DEVICE_TYPE_ALL = 0xFFFFFFFF
_CL_DEVICE_NAME, _CL_DEVICE_EXTENSIONS = 0x102B, 0x1030
_CL_PROGRAM_BUILD_LOG = 0x1183
_MOST_HANDLES = 64


def extensions(device_name: str) -> list[str]:
    """Return the OpenCL extensions that the device's driver offers."""
    device = _device(device_name)
    return _text(loader().clGetDeviceInfo, device, _CL_DEVICE_EXTENSIONS).split() if device else []


def build_log(device_name: str, text: str, flags: str) -> str:
    """Build a source for the device, and return the compiler's log."""
    if (device := _device(device_name)) is None:
        return ""
    opencl = loader()
    context = ctypes.c_void_p(opencl.clCreateContext(None, 1, ctypes.byref(device), None, None, None))
    strings = ctypes.byref(ctypes.c_char_p(text.encode()))
    program = ctypes.c_void_p(opencl.clCreateProgramWithSource(context, 1, strings, None, None))
    opencl.clBuildProgram(program, 1, ctypes.byref(device), flags.encode(), None, None)
    log = _text(opencl.clGetProgramBuildInfo, program, device, _CL_PROGRAM_BUILD_LOG)
    opencl.clReleaseProgram(program)
    opencl.clReleaseContext(context)
    return log


@cache
def loader() -> ctypes.CDLL:
    opencl = ctypes.CDLL("libOpenCL.so.1")
    opencl.clCreateContext.restype = opencl.clCreateProgramWithSource.restype = ctypes.c_void_p
    opencl.clCreateProgramWithBinary.restype = ctypes.c_void_p
    return opencl


def _device(name: str) -> ctypes.c_void_p | None:
    opencl = loader()
    for platform in _handles(opencl.clGetPlatformIDs):
        for device in _handles(opencl.clGetDeviceIDs, platform, ctypes.c_uint64(_CL_DEVICE_TYPE_ALL)):
            if _text(opencl.clGetDeviceInfo, device, _CL_DEVICE_NAME).strip() == name.strip():
                return device
    return None


def _handles(listing: Any, *args: Any) -> list[ctypes.c_void_p]:
    found, count = (ctypes.c_void_p * _MOST_HANDLES)(), ctypes.c_uint()
    listing(*args, _MOST_HANDLES, found, ctypes.byref(count))
    return [ctypes.c_void_p(handle) for handle in found[: count.value]]


def _text(query: Any, *args: Any) -> str:
    size = ctypes.c_size_t()
    query(*args, ctypes.c_size_t(0), None, ctypes.byref(size))
    answer = ctypes.create_string_buffer(size.value + 1)
    query(*args, size, answer, None)
    return answer.value.decode(errors="replace")
