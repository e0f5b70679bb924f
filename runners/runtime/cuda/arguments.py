"""The arguments of a plan's launches, laid out in one block of memory so that a call rewrites only what changed.

The block holds the addresses of the buffers, then all that follows from the lengths (grids, scalars, the extents of
TMA descriptors), then the descriptors. Driver functions are called through ctypes with arguments that are views of
the block, since each call through the bindings costs a microsecond more.
"""

import ctypes
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from cuda.bindings import driver

from tilewright.kernels.plan import Argument, Launch, Pointer, Scalar, TensorMap, round_up
from tilewright.runners.backends.cuda import launcher
from tilewright.runners.backends.cuda.status import checked
from tilewright.runners.faults import Fault
from tilewright.runners.runtime.symbolic import Symbol, substitute

_DESCRIPTOR_BYTES = 128  # and their alignment
_CONFIG = "0P7IPPI0P"  # CUlaunchConfig: grid, block, shared bytes, stream, attributes and their number
_STREAM_OFFSET = 32


@dataclass(frozen=True)
class _Descriptor:
    tensor: TensorMap
    buffer: int  # its place among the addresses
    extents: tuple[int, int, int, int]  # the offsets of its shape, strides, box and element strides
    varies: bool  # with the lengths


@dataclass(frozen=True)
class _Kernel:
    name: str
    function: int
    config: int  # an offset
    parameters: Sequence[int | _Descriptor]  # offsets, but for descriptors


class ArgumentLayout:
    """Where each argument lies. `sizes.pack(*values)` gives the part that follows from the lengths."""

    def __init__(self, module: launcher.Module, launches: Sequence[Launch], buffers: Sequence[str]) -> None:
        self._buffers, self._codes = list(buffers), "@"
        self._configs: list[Any] = []  # which own the launch attributes
        self.addresses = struct.Struct(f"@{len(buffers)}P")
        self.values: list[Any] = []
        self.descriptors: list[_Descriptor] = []
        self.kernels = [self._kernel(module, launch) for launch in launches]
        self.sizes = struct.Struct(self._codes)

    def _add(self, codes: str, values: Sequence[Any]) -> int:
        """Append values of these `struct` codes, and return their offset in the block."""
        self._codes += "0P"
        offset = self.addresses.size + struct.calcsize(self._codes)
        self._codes += codes
        self.values += values
        return offset

    def _kernel(self, module: launcher.Module, launch: Launch) -> _Kernel:
        fixed = substitute(replace(launch, groups=(1,), args=()), Symbol.pin)
        sizes = [_size_bytes(each) for each in launch.args]
        function = module.kernel(launch.entry, sizes, fixed.shared_bytes, launch.image)
        self._configs.append(config := launcher.launch_config(fixed, 0))
        _, _, _, *rest = struct.unpack(_CONFIG, ctypes.string_at(config.getPtr(), struct.calcsize(_CONFIG)))
        offset = self._add(_CONFIG, [*(*launch.groups, 1, 1)[:3], *rest])
        return _Kernel(launch.entry, int(function), offset, [self._parameter(each) for each in launch.args])

    def _parameter(self, argument: Argument) -> int | _Descriptor:
        match argument:
            case Pointer(buffer):
                return 8 * self._buffers.index(buffer)
            case Scalar(value, kind):
                return self._add(np.dtype(launcher.SCALARS[kind]).char, [value])
            case TensorMap():
                return next((each for each in self.descriptors if each.tensor is argument), None) or self._map(argument)
        raise Fault("launch_error", f"CUDA has no argument like {argument}")

    def _map(self, tensor: TensorMap) -> _Descriptor:
        rank, numbers = len(tensor.shape), (*tensor.shape, *tensor.strides_bytes, *tensor.box)
        extents = (
            self._add("Q" * rank, tensor.shape),
            self._add("Q" * (rank - 1), tensor.strides_bytes),
            self._add("I" * rank, tensor.box),
            self._add("I" * rank, [1] * rank),
        )
        varies = any(isinstance(each, Symbol) for each in numbers)
        self.descriptors.append(_Descriptor(tensor, self._buffers.index(tensor.buffer), extents, varies))
        return self.descriptors[-1]


def _size_bytes(argument: Argument) -> int:
    if isinstance(argument, Scalar):
        return int(np.dtype(launcher.SCALARS[argument.type]).itemsize)
    return _DESCRIPTOR_BYTES if isinstance(argument, TensorMap) else 8


class ArgumentBlock:
    """One block in that layout, for one thread at a time. The driver copies it at each launch."""

    def __init__(self, layout: ArgumentLayout) -> None:
        sizes_end = layout.addresses.size + layout.sizes.size
        first_descriptor = round_up(sizes_end, _DESCRIPTOR_BYTES)
        roomy = ctypes.create_string_buffer(first_descriptor + _DESCRIPTOR_BYTES * (len(layout.descriptors) + 1))
        skipped = -ctypes.addressof(roomy) % _DESCRIPTOR_BYTES
        self._memory, self._base = memoryview(roomy).cast("B")[skipped:], ctypes.addressof(roomy) + skipped
        self._layout, self._sized = layout, self._memory[layout.addresses.size : sizes_end]
        self._write_addresses = partial(layout.addresses.pack_into, self._memory, 0)
        places = {id(each): first_descriptor + _DESCRIPTOR_BYTES * at for at, each in enumerate(layout.descriptors)}
        self._descriptors = [self._encoders(each, places[id(each)]) for each in layout.descriptors]
        self._streams = [self._word(kernel.config + _STREAM_OFFSET) for kernel in layout.kernels]
        self._launches = [
            self._launch(kernel, [places[id(at)] if isinstance(at, _Descriptor) else at for at in kernel.parameters])
            for kernel in layout.kernels
        ]
        self._sizes: bytes | None = None
        self._addresses: Sequence[int] = ()
        self._stream = 0

    def _word(self, offset: int) -> ctypes.c_void_p:
        """The pointer that is stored at the offset, as a live view."""
        return ctypes.c_void_p.from_buffer(self._memory, offset)

    def _at(self, offset: int) -> ctypes.c_void_p:
        return ctypes.c_void_p(self._base + offset)

    def _launch(self, kernel: _Kernel, offsets: Sequence[int]) -> Callable[[], int]:
        table = (ctypes.c_void_p * len(offsets))(*(self._base + offset for offset in offsets))
        queue = launcher.driver_library().cuLaunchKernelEx
        return partial(queue, self._at(kernel.config), ctypes.c_void_p(kernel.function), table, None)

    def _encoders(self, descriptor: _Descriptor, offset: int) -> tuple[int, bool, Callable[[], int], Callable[[], int]]:
        """Its buffer, whether it varies, a function that encodes it, and a quicker one that changes its address."""
        library, tensor, address = launcher.driver_library(), descriptor.tensor, self._word(8 * descriptor.buffer)
        encode = partial(
            library.cuTensorMapEncodeTiled,
            self._at(offset),
            launcher.MAP_TYPES[tensor.dtype],
            len(tensor.shape),
            address,
            *map(self._at, descriptor.extents),
            *launcher.map_options(tensor),
        )
        move = partial(library.cuTensorMapReplaceAddress, self._at(offset), address)
        return descriptor.buffer, descriptor.varies, encode, move

    def launch(self, sizes: bytes, addresses: Sequence[int], stream: int) -> None:
        """Queue the launches. After a Fault the block must not be used again."""
        resized, old = sizes is not self._sizes, self._addresses
        if resized or stream != self._stream:
            self._sized[:] = self._sizes = sizes
            self._stream = stream
            for word in self._streams:
                word.value = stream
        if resized or addresses != old:
            self._write_addresses(*addresses)
            self._addresses = addresses
            for buffer, varies, encode, move in self._descriptors:
                if not old or (resized and varies):
                    error = encode()
                elif addresses[buffer] != old[buffer]:
                    error = move()
                else:
                    continue
                if error:
                    checked((driver.CUresult(error),), "encoding a TMA descriptor")
        for launch in self._launches:
            if error := launch():
                checked(
                    (driver.CUresult(error),), f"launching {self._layout.kernels[self._launches.index(launch)].name}"
                )
