"""Gives a dpctl program's OpenCL binary, and makes a program of one. dpctl wraps neither, so SYCL is called directly.

The C++ functions are those that dpctl itself links to. A C++ object that is returned goes to a first, hidden argument.
No OpenCL handle is released: SYCL retains only some of those that it gives, and dpctl frees no program either.
"""

import ctypes
from functools import cache
from pathlib import Path
from typing import Any

import dpctl.program

from tilewright.runners.backends.sycl.opencl_api import loader

_POINTER = ctypes.c_void_p
_CL_PROGRAM_BINARY_SIZES, _CL_PROGRAM_BINARIES = 0x1165, 0x1166
_EXECUTABLE, _OPENCL = 2, 1  # sycl::bundle_state and sycl::backend
_BUNDLE_BYTES = 16  # a shared pointer
_FIRST_IMAGE = "_ZNK4sycl3_V16detail19kernel_bundle_plain5beginEv"
_NATIVE_IMAGE = "_ZNK4sycl3_V16detail18device_image_plain9getNativeEv"
_NATIVE_CONTEXT, _NATIVE_DEVICE = "_ZNK4sycl3_V17context3getEv", "_ZNK4sycl3_V16device3getEv"
_MAKE_BUNDLE = "_ZN4sycl3_V16detail18make_kernel_bundleEmRKNS0_7contextEbNS0_12bundle_stateENS0_7backendE"
_NEW = "_Znwm"


def binary_of(program: Any) -> bytes | None:
    """Return a program's compiled code, or None if the runtime does not give it."""
    handle = _call(_NATIVE_IMAGE, _call(_FIRST_IMAGE, _POINTER(program.addressof_ref())))

    def ask(what: int, answer: Any) -> bool:
        size = ctypes.c_size_t(ctypes.sizeof(answer))
        return not loader().clGetProgramInfo(handle, what, size, ctypes.byref(answer), None)

    if not ask(_CL_PROGRAM_BINARY_SIZES, size := ctypes.c_size_t()) or not size.value:
        return None
    binary = ctypes.create_string_buffer(size.value)
    return binary.raw if ask(_CL_PROGRAM_BINARIES, _POINTER(ctypes.addressof(binary))) else None


def program_of(queue: Any, binary: bytes) -> Any:
    """Return the dpctl program of a binary, or None if the runtime refuses it."""
    opencl, sycl_context, sycl_device = loader(), queue.sycl_context, queue.sycl_device
    context = _call(_NATIVE_CONTEXT, _POINTER(sycl_context.addressof_ref()))
    device = _call(_NATIVE_DEVICE, _POINTER(sycl_device.addressof_ref()))
    size, data = (ctypes.byref(each) for each in (ctypes.c_size_t(len(binary)), ctypes.c_char_p(binary)))
    handle = _POINTER(opencl.clCreateProgramWithBinary(context, 1, ctypes.byref(device), size, data, None, None))
    if not handle or opencl.clBuildProgram(handle, 1, ctypes.byref(device), None, None, None):
        return None
    bundle = _call(_NEW, ctypes.c_size_t(_BUNDLE_BYTES))
    _call(_MAKE_BUNDLE, bundle, handle, _POINTER(sycl_context.addressof_ref()), False, _EXECUTABLE, _OPENCL)
    program = _wrapper()(bundle)  # which holds a copy
    _call("DPCTLKernelBundle_Delete", bundle)
    return program


def _call(name: str, *args: Any) -> _POINTER:
    function = getattr(_dpctl(), name)
    function.restype = _POINTER
    return _POINTER(function(*args))


@cache
def _dpctl() -> ctypes.CDLL:
    """Return dpctl's C library, through which the functions of SYCL's library are found too."""
    return ctypes.CDLL(str(Path(dpctl.__file__).with_name("libDPCTLSyclInterface.so")))


@cache
def _wrapper() -> Any:
    """Return `SyclProgram_Make` of dpctl's C API."""
    capsule = dpctl.program._program.__pyx_capi__["SyclProgram_Make"]
    name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    address = ctypes.PYFUNCTYPE(_POINTER, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
    return ctypes.PYFUNCTYPE(ctypes.py_object, _POINTER)(address(capsule, name(capsule)))
