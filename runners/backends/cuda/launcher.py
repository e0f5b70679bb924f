"""Loads binaries and launches their kernels through the driver API, which has TMA and dependent launch."""

import ctypes
import weakref
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
from cuda.bindings import driver

from tilewright.kernels.plan import Argument, Launch, Pointer, Scalar, TensorMap
from tilewright.runners.backends.cuda.status import checked
from tilewright.runners.faults import Fault

_SCALARS = {"i32": "int32", "i64": "int64", "f32": "float32", "f64": "float64"}
_MAP_TYPES = {"f16": 6, "f32": 7, "f64": 8, "bf16": 9}  # CUtensorMapDataType
_TENSOR_MAP_BYTES = 128
_Attribute = driver.CUfunction_attribute


class Module:
    def __init__(self, cubin: bytes) -> None:
        self._handle = checked(driver.cuModuleLoadData(cubin), "loading the binary")
        weakref.finalize(self, driver.cuModuleUnload, self._handle)

    def function(self, entry: str) -> Any:
        missing = f'the source has no kernel named {entry} (declare it extern "C" __global__)'
        return checked(driver.cuModuleGetFunction(self._handle, entry.encode()), missing, "compile_error")


class Launcher:
    """One launch with its arguments packed, so that queueing it is a single call."""

    def __init__(self, module: Module, launch: Launch, addresses: Mapping[str, int], stream: int) -> None:
        self._module, self._function = module, module.function(launch.entry)
        self._doing = f"launching {launch.entry} with {launch.groups} groups of {launch.group}"
        if max(*launch.groups, *launch.group, launch.shared_bytes) >= 2**31:
            raise Fault("launch_error", f"{self._doing}: beyond what any device takes")
        self._values = [_pack(argument, addresses) for argument in launch.args]
        self._match_signature(launch.entry)
        self._pointers = np.array([value.ctypes.data for value in self._values], "uint64")
        self._table = self._pointers.ctypes.data  # asking takes a microsecond
        self.registers = self._attribute(_Attribute.CU_FUNC_ATTRIBUTE_NUM_REGS)
        self.shared_bytes = self._attribute(_Attribute.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES) + launch.shared_bytes
        # Configs share functions, so the limit only ever goes up.
        limit = _Attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        if launch.shared_bytes > self._attribute(limit):
            asking = f"asking for {launch.shared_bytes:,} bytes of shared memory"
            checked(driver.cuFuncSetAttribute(self._function, limit, launch.shared_bytes), asking)
        self._config = _launch_config(launch, stream)

    def __call__(self) -> None:
        checked(driver.cuLaunchKernelEx(self._config, self._function, self._table, 0), self._doing)

    def _attribute(self, attribute: Any) -> int:
        return int(checked(driver.cuFuncGetAttribute(attribute, self._function), self._doing))

    def _match_signature(self, entry: str) -> None:
        """The driver reads as many bytes as the kernel declares, whatever it was given."""
        declared: list[int] = []
        while (info := driver.cuFuncGetParamInfo(self._function, len(declared)))[0] == driver.CUresult.CUDA_SUCCESS:
            declared.append(info[2])
        given = [value.nbytes for value in self._values]
        if declared != given:
            raise Fault("launch_error", f"{entry} takes arguments of {declared} bytes, and `args` gives {given}")


def _launch_config(launch: Launch, stream: int) -> Any:
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = (*launch.groups, 1, 1)[:3]
    config.blockDimX, config.blockDimY, config.blockDimZ = (*launch.group, 1, 1)[:3]
    config.sharedMemBytes, config.hStream = launch.shared_bytes, driver.CUstream(stream)
    if launch.overlaps:
        overlap = driver.CUlaunchAttribute()
        overlap.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        overlap.value.programmaticStreamSerializationAllowed = 1
        config.attrs, config.numAttrs = [overlap], 1
    return config


def _pack(argument: Argument, addresses: Mapping[str, int]) -> Any:
    match argument:
        case Pointer(buffer):
            return np.array([addresses[buffer]], "uint64")
        case Scalar(value, kind):
            return np.array([value], _SCALARS[kind])
        case TensorMap():
            return _encode(argument, addresses[argument.buffer])
    raise Fault("launch_error", f"CUDA has no argument like {argument}")


def _encode(tensor: TensorMap, address: int) -> Any:
    """Through ctypes, because the bindings do not align the descriptor as the driver demands."""
    roomy = np.zeros(2 * _TENSOR_MAP_BYTES, "uint8")
    descriptor = roomy[-roomy.ctypes.data % _TENSOR_MAP_BYTES :][:_TENSOR_MAP_BYTES]
    rank, interleave, fill = len(tensor.shape), 0, 0
    error = driver_library().cuTensorMapEncodeTiled(
        ctypes.c_void_p(descriptor.ctypes.data),
        _MAP_TYPES[tensor.dtype],
        rank,
        ctypes.c_void_p(address),
        (ctypes.c_uint64 * rank)(*tensor.shape),
        (ctypes.c_uint64 * rank)(*tensor.strides_bytes),
        (ctypes.c_uint32 * rank)(*tensor.box),
        (ctypes.c_uint32 * rank)(*[1] * rank),
        interleave,
        (0, 32, 64, 128).index(tensor.swizzle_bytes),
        (0, 64, 128, 256).index(tensor.l2_promotion_bytes),
        fill,
    )
    checked((driver.CUresult(error),), f"encoding {tensor}")
    return descriptor


@cache
def driver_library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")
