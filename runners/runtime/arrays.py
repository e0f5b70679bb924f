"""PyTorch, CuPy and NumPy arrays behind one interface. What a call uses each time is kept as thin as it can be."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

from tilewright.kernels.dtypes import Array, canonical, size_of
from tilewright.kernels.errors import InvalidInput
from tilewright.kernels.problem import Operand


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    dtype: str
    gpu: int | None  # its index among the CUDA devices

    @classmethod
    def of_bytes(cls, array: Array, gpu: int | None) -> "Layout":
        # A stride of 0 fits no operand, which is right for one that splits elements.
        strides = tuple(0 if stride % array.itemsize else stride // array.itemsize for stride in array.strides)
        return cls(array.shape, strides, str(canonical(array.dtype.name)), gpu)


class Library(ABC):
    signature: Callable[[Array], Hashable]  # equal only for arrays of equal layouts

    @abstractmethod
    def layout(self, array: Array) -> Layout: ...

    @abstractmethod
    def maker(self, like: Array, operand: Operand) -> Callable[[], Array]:
        """Makes an array of the operand's shape, strides and type, where `like` lives."""


class GpuLibrary(Library):
    """Memory comes from the library's own pool, which reuses it only in the order of the current stream."""

    address: Callable[[Array], int]
    stream: Callable[[int], int]  # the current one on a device


class NumPy(Library):
    def __init__(self, numpy: Any) -> None:
        self._numpy, self.signature = numpy, attrgetter("shape", "strides", "dtype")

    def layout(self, array: Array) -> Layout:
        return Layout.of_bytes(array, None)

    def maker(self, like: Array, operand: Operand) -> Callable[[], Array]:
        dtype, strides = _dtype(like, operand, self._numpy), _strides_bytes(operand)
        return lambda: self._numpy.ndarray(
            operand.shape, dtype, self._numpy.empty(operand.span_bytes, "u1"), 0, strides
        )


class CuPy(GpuLibrary):
    def __init__(self, cupy: Any) -> None:
        self._cupy, current = cupy, cupy.cuda.runtime.getDevice
        self.signature = lambda array: (array.shape, array.strides, array.dtype, array.data.device_id, current())
        self.address = attrgetter("data.ptr")
        self.stream = lambda gpu: cupy.cuda.get_current_stream(gpu).ptr

    def layout(self, array: Array) -> Layout:
        if (gpu := array.data.device_id) != self._cupy.cuda.runtime.getDevice():
            raise InvalidInput(
                f"an array is on GPU {gpu}, which is not current: call within `with cupy.cuda.Device({gpu})`"
            )
        return Layout.of_bytes(array, gpu)

    def maker(self, like: Array, operand: Operand) -> Callable[[], Array]:
        make, allocate, size_bytes = self._cupy.ndarray, self._cupy.cuda.alloc, operand.span_bytes
        shape, dtype, strides = operand.shape, _dtype(like, operand, self._cupy), _strides_bytes(operand)
        return lambda: make(shape, dtype, allocate(size_bytes), strides)


class PyTorch(GpuLibrary):
    def __init__(self, torch: Any) -> None:
        self._torch, self.address = torch, torch.Tensor.data_ptr
        self.signature = lambda tensor: (tensor.shape, tensor.stride(), tensor.dtype, tensor.get_device())
        # As Triton does: the public way builds a Stream object, which takes as long as a launch.
        self.stream = lambda gpu: torch._C._cuda_getCurrentRawStream(gpu)

    def layout(self, array: Array) -> Layout:
        if not array.is_cuda:
            raise InvalidInput(f"a tensor is on {array.device}: move it to a CUDA device, or pass `tensor.numpy()`")
        return Layout(tuple(array.shape), array.stride(), str(canonical(str(array.dtype))), array.get_device())

    def maker(self, like: Array, operand: Operand) -> Callable[[], Array]:
        dtype = _dtype(like, operand, self._torch)
        return partial(self._torch.empty_strided, operand.shape, operand.strides, dtype=dtype, device=like.device)


def _dtype(like: Array, operand: Operand, module: Any) -> Any:
    wide = {"f32": module.float32, "f64": module.float64}
    return wide.get(operand.dtype, like.dtype)


def _strides_bytes(operand: Operand) -> tuple[int, ...]:
    return tuple(stride * size_of(operand.dtype) for stride in operand.strides)


def library_of(array: Array) -> Library:
    """A library that has not been imported cannot have made the array, and is left unloaded."""
    for name, base, library in (("torch", "Tensor", PyTorch), ("cupy", "ndarray", CuPy), ("numpy", "ndarray", NumPy)):
        if (module := sys.modules.get(name)) and isinstance(array, getattr(module, base)):
            return library(module)
    raise InvalidInput(f"expected a PyTorch, CuPy or NumPy array, not {type(array).__name__}")
