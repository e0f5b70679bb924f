"""PyTorch, CuPy and NumPy arrays behind one interface. Whatever runs on every call is kept as thin as it can be."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from operator import attrgetter, mul
from typing import Any, NamedTuple

from tilewright.kernels.dtypes import Array, canonical, storage_of
from tilewright.kernels.errors import InvalidInput
from tilewright.runners.runtime import function_generator

Shape = tuple[int, ...]
Allocator = Callable[[Shape, Shape], Array]  # takes a shape, and strides in elements
# An array's shape, its strides as its library counts them, and then all else that decides how it is passed.
Signature = tuple[Any, ...]
Maker = Callable[[Shape, Shape, Any], Array]  # likewise, and the library's own type
Matcher = Callable[[Sequence[Array]], bool]

# The types that NumPy lacks, as PyTorch and ml_dtypes name them.
_SMALL_FLOATS = {"bf16": "bfloat16", "e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2"}


class Extent(NamedTuple):
    shape: Shape
    strides: Shape  # in elements


@dataclass(frozen=True)
class Layout:
    """What an array looks like, without its values. Its numbers may be symbols."""

    shape: Shape
    strides: Shape  # in elements
    dtype: str
    gpu: int | None  # its index among the CUDA devices

    @classmethod
    def of_bytes(cls, array: Array, gpu: int | None, extent: Extent | None = None) -> "Layout":
        """The layout of an array whose strides count bytes. `extent` stands in for its own shape and strides."""
        shape, strides_bytes = extent or (array.shape, array.strides)
        # A stride of 0 fits no operand, which is right for one that splits elements.
        strides = tuple(0 if stride % array.itemsize else stride // array.itemsize for stride in strides_bytes)
        return cls(shape, strides, _dtype_named(array.dtype.name), gpu)

    def filled(self, side: int) -> "Layout":
        """This layout, with each side of 0 replaced."""
        return replace(self, shape=tuple(each or side for each in self.shape))


class Library(ABC):
    """An array library. On a GPU, memory comes from its own pool, which reuses it in the order of the stream."""

    signatures: Callable[[Sequence[Array]], list[Signature]]
    size: Callable[[Array], int] = attrgetter("size")  # in elements
    address: Callable[[Array], int]
    stream: Callable[[int], int]  # the current one on a device
    # Whether memory that is allocated while a CUDA graph is captured stays reserved for that graph.
    has_graph_pools = False
    # Take bytes for a stream from the pool, and give their address back. They spare the making of an array.
    reserve: Callable[[int, int], int] | None = None
    release: Callable[[int], None]

    def must_see(self, arrays: Sequence[Array]) -> bool:
        """Whether a call on these arrays must go through the library, as for autograd."""
        return False

    def matcher(self, arrays: Sequence[Array]) -> Matcher:
        """A function that is true only of arrays with the signatures of these, and which the library need not see."""
        read, types, signatures = self.signatures, [*map(type, arrays)], self.signatures(arrays)
        return lambda others: [*map(type, others)] == types and read(others) == signatures and not self.must_see(others)

    def gpu(self, array: Array) -> int | None:
        """The index of the CUDA device that holds the array, or None for host memory."""
        return None

    @abstractmethod
    def layout(self, array: Array, extent: Extent | None = None) -> Layout:
        """Describe an array. `extent` stands in for the shape and strides in its signature."""

    def element_type(self, dtype: str) -> Any:
        """The library's own type for one that is spelt as in a problem."""
        return _numpy_dtype(dtype)

    @abstractmethod
    def array_maker(self, gpu: int | None) -> Maker:
        """A function that makes uninitialised arrays. It must be called while `gpu` is the current device."""

    def allocator(self, dtype: str, gpu: int | None) -> Allocator:
        """The `array_maker` for one type."""
        make, element = self.array_maker(gpu), self.element_type(dtype)
        return lambda shape, strides: make(shape, strides, element)

    def empty(self, like: Array, dtype: str, shape: Shape) -> Array:
        """An array with no elements, on the device of `like`."""
        return self.allocator(dtype, None)(shape, (1,) * len(shape))

    @abstractmethod
    def bits(self, array: Array) -> Array:
        """A NumPy view of an array in host memory, in the type that `storage_of` names."""

    def written(self, array: Array) -> None:  # noqa: B027  # only PyTorch keeps track
        """Tell the library that a kernel has overwritten the array."""


class NumPy(Library):
    def __init__(self, numpy: Any) -> None:
        self._numpy = numpy
        self.signatures = lambda arrays: [(a.shape, a.strides, a.dtype, type(a)) for a in arrays]

    def layout(self, array: Array, extent: Extent | None = None) -> Layout:
        if not array.dtype.isnative:
            raise InvalidInput(
                f"an array of {array.dtype.name} has a foreign byte order ({array.dtype.str}): "
                f"convert it with `.astype('{array.dtype.name}')`"
            )
        return Layout.of_bytes(array, None, extent)

    def array_maker(self, gpu: int | None) -> Maker:
        numpy = self._numpy

        def make(shape: Shape, strides: Shape, element: Any) -> Array:
            memory = numpy.empty(_span(shape, strides) * element.itemsize, "u1")
            return numpy.ndarray(shape, element, memory, 0, [stride * element.itemsize for stride in strides])

        return make

    def bits(self, array: Array) -> Array:
        return array.view(_storage(_dtype_named(array.dtype.name)))


class CuPy(Library):
    def __init__(self, cupy: Any) -> None:
        self._cupy, current = cupy, cupy.cuda.runtime.getDevice
        self.signatures = lambda arrays: [(a.shape, a.strides, a.dtype, a.data.device_id, current()) for a in arrays]
        self.address = attrgetter("data.ptr")
        self.stream = lambda gpu: cupy.cuda.get_current_stream(gpu).ptr

    def gpu(self, array: Array) -> int:
        if (gpu := array.data.device_id) != self._cupy.cuda.runtime.getDevice():
            raise InvalidInput(
                f"an array is on GPU {gpu}, which is not current: call within `with cupy.cuda.Device({gpu})`"
            )
        return int(gpu)

    def layout(self, array: Array, extent: Extent | None = None) -> Layout:
        return Layout.of_bytes(array, self.gpu(array), extent)

    def array_maker(self, gpu: int | None) -> Maker:
        ndarray, reserve = self._cupy.ndarray, self._cupy.cuda.alloc

        def make(shape: Shape, strides: Shape, element: Any) -> Array:
            memory = reserve(_span(shape, strides) * element.itemsize)
            return ndarray(shape, element, memory, tuple([stride * element.itemsize for stride in strides]))

        return make

    def bits(self, array: Array) -> Array:
        raise TypeError("CuPy has no arrays in host memory")


class PyTorch(Library):
    has_graph_pools = True

    def __init__(self, torch: Any) -> None:
        self._torch, self.address = torch, torch.Tensor.data_ptr
        self.signatures, self.size = _tensor_signatures, torch.Tensor.numel
        if hasattr(torch._C, "_cuda_cudaCachingAllocator_raw_alloc"):  # a build for CUDA
            self.reserve = torch._C._cuda_cudaCachingAllocator_raw_alloc
            self.release = torch._C._cuda_cudaCachingAllocator_raw_delete
        self._guards = torch._C._dynamo.guards
        self._autocasting, self._modes = torch._C._is_any_autocast_enabled, torch._C._len_torch_dispatch_stack
        self._differentiating, self._any_requires_grad = torch.is_grad_enabled, torch._C._any_requires_grad
        # As Triton does: the public way builds a Stream object, which takes as long as a launch.
        self.stream = getattr(torch._C, "_cuda_getCurrentRawStream", lambda gpu: 0)

    def must_see(self, arrays: Sequence[Array]) -> bool:
        return bool(
            self._autocasting() or self._modes() or (self._differentiating() and self._any_requires_grad(*arrays))
        )

    def matcher(self, arrays: Sequence[Array]) -> Matcher:
        """Use the check of PyTorch's compiler, which takes a third of the time that reading signatures does.

        It also compares `requires_grad`, and the dispatch keys, which tell whether autocast is on.
        """
        identities = [*map(id, arrays)]
        make = _matcher_maker(tuple(map(identities.index, identities)), self._any_requires_grad(*arrays))
        try:
            return make(arrays, self._guards.TensorGuards, self._modes, self._differentiating)
        except (AttributeError, TypeError):  # it is private, and may change
            return super().matcher(arrays)

    def gpu(self, array: Array) -> int | None:
        if not (array.is_cuda or array.is_cpu):
            raise InvalidInput(f"a tensor is on {array.device}: move it to a CUDA device or to the CPU")
        return int(array.device.index) if array.is_cuda else None

    def layout(self, array: Array, extent: Extent | None = None) -> Layout:
        wraps = type(array).__torch_dispatch__ is not self._torch.Tensor.__torch_dispatch__ and not self._modes()
        if array.layout != self._torch.strided or (wraps and not hasattr(array, "fake_mode")):
            raise InvalidInput(f"only plain, strided tensors can be used, not a {array.layout} {type(array).__name__}")
        shape, strides = extent or (tuple(array.shape), array.stride())
        return Layout(shape, strides, _dtype_named(str(array.dtype)), self.gpu(array))

    def element_type(self, dtype: str) -> Any:
        return torch_dtype(self._torch, dtype)

    def array_maker(self, gpu: int | None) -> Maker:
        torch = self._torch
        # What PyTorch's own compiled code calls, since it skips the dispatcher and takes half as long.
        direct: Maker | None = getattr(self._guards, "_empty_strided_cuda", None)
        if gpu is not None and direct:
            return direct
        device = torch.device("cpu" if gpu is None else f"cuda:{gpu}")
        return lambda shape, strides, element: torch.empty_strided(shape, strides, dtype=element, device=device)

    def empty(self, like: Array, dtype: str, shape: Shape) -> Array:
        return super().empty(like, dtype, shape).to(like.device)

    def bits(self, array: Array) -> Array:
        return array.detach().view(getattr(self._torch, _storage(_dtype_named(str(array.dtype))))).numpy()

    def written(self, array: Array) -> None:
        self._torch.autograd.graph.increment_version(array)


def _tensor_signatures(tensors: Sequence[Array]) -> list[Signature]:
    return [(t.shape, t.stride(), t.dtype, t.device, type(t)) for t in tensors]


@cache
def _matcher_maker(firsts: tuple[int, ...], requires_grad: bool) -> Callable[..., Matcher]:
    """`firsts` has the first place of each argument's tensor, since the check refuses to see a tensor twice."""
    distinct = "*a" if len(set(firsts)) == len(firsts) else ", ".join(f"a[{at}]" for at in sorted(set(firsts)))
    tests = [f"a[{at}] is a[{first}]" for at, first in enumerate(firsts) if at != first]
    tests += [f"check({distinct})", "not modes()", *["not differentiating()"] * requires_grad]
    body = [
        f"check = guards({distinct}, dynamic_dims_sizes=None, dynamic_dims_strides=None).check",
        f"return lambda a: {' and '.join(tests)}",
    ]
    return function_generator.function("make", ("a", "guards", "modes", "differentiating"), body, {})


def torch_dtype(torch: Any, dtype: str) -> Any:
    """Return PyTorch's type for one that is spelt as in a problem."""
    return getattr(torch, _SMALL_FLOATS.get(dtype) or _storage(dtype))


def _dtype_named(name: str) -> str:
    small = (short for short, long in _SMALL_FLOATS.items() if name.removeprefix("torch.") == long)
    return next(small, None) or str(canonical(name))


def _storage(dtype: str) -> str:
    return dtype if dtype == "bool" else storage_of(dtype)


def _numpy_dtype(dtype: str) -> Any:
    import numpy

    try:
        return numpy.dtype(_SMALL_FLOATS.get(dtype) or _storage(dtype))
    except TypeError:
        raise InvalidInput(f"NumPy and CuPy have the type {dtype} only after `import ml_dtypes`") from None


def _span(shape: Shape, strides: Shape) -> int:
    """The elements from an array's first to its last, whose strides are not negative; 1 if it has none."""
    return int(sum(map(mul, shape, strides))) - sum(strides) + 1 if all(shape) else 1


def library_of(arrays: Sequence[Array], names: Sequence[str]) -> Library:
    """The library that made all of the arrays. Raises InvalidInput if there is none."""
    library, *others = (_library_of(array.__class__) for array in arrays)
    if any(other is not library for other in others):
        raise InvalidInput(f"{', '.join(names)} must all come from one library")
    return library


@cache
def _library_of(kind: type) -> Library:
    """A library that has not been imported cannot have made the array, and is left unloaded."""
    for name, base in (("torch", "Tensor"), ("cupy", "ndarray"), ("numpy", "ndarray")):
        if (module := sys.modules.get(name)) and issubclass(kind, getattr(module, base)):
            return _library_named(name)
    raise InvalidInput(f"expected a PyTorch, CuPy or NumPy array, not {kind.__name__}")


@cache
def _library_named(name: str) -> Library:
    libraries: dict[str, Callable[[Any], Library]] = {"torch": PyTorch, "cupy": CuPy, "numpy": NumPy}
    return libraries[name](sys.modules[name])
