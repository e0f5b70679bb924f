"""Calls on PyTorch and CuPy arrays: on the caller's stream, with no copy and no wait."""

import ctypes
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import accumulate

from cuda.bindings import driver

from tilewright.kernels.dtypes import Array, size_of
from tilewright.kernels.plan import Build, Launch, Plan, Pointer, Scratch, TensorMap, round_up
from tilewright.kernels.problem import Operand
from tilewright.runners.backends.cuda.launcher import Launcher, Module, driver_library
from tilewright.runners.backends.cuda.status import checked
from tilewright.runners.backends.discovery import in_process
from tilewright.runners.compile.in_process import binary_of
from tilewright.runners.runtime.arrays import GpuLibrary, Library
from tilewright.runners.runtime.base import DirectCall, Runtime
from tilewright.runners.runtime.binding import Binding

_ALIGNMENT = 16  # the widest load of a built-in kernel, and what TMA asks
_SCRATCH_ALIGNMENT = 512
_MOST_STREAMS = 64
_NOT_CAPTURING = driver.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE


class CudaRuntime(Runtime):
    def __init__(self, index: int) -> None:
        super().__init__(in_process("cuda")[index])
        card = checked(driver.cuDeviceGet(index), "finding the GPU")
        self.context = checked(driver.cuDevicePrimaryCtxRetain(card), "opening the GPU")
        self._modules: dict[str, Module] = {}

    @contextmanager
    def current(self) -> Iterator[None]:
        checked(driver.cuCtxPushCurrent(self.context), "switching to the GPU")
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()

    def binary(self, build: Build) -> bytes:
        return binary_of(self.local, build)

    def bind(self, build: Build, plan: Plan, binding: Binding, library: Library, like: Array) -> DirectCall:
        assert isinstance(library, GpuLibrary)
        if build.digest not in self._modules:
            with self.current():
                self._modules.setdefault(build.digest, Module(self.binary(build)))
        return _Call(self, self._modules[build.digest], plan, binding, library, like)


@cache
def _bare(name: str, pointers: int) -> Callable[..., int]:
    """A driver function whose arguments are all pointers. Each call through the bindings costs a microsecond more."""
    function = driver_library()[name]
    function.argtypes = [ctypes.c_void_p] * pointers
    return function


class _MovingLauncher(Launcher):
    """Its buffers may move between calls. The driver copies arguments at launch, descriptors included."""

    def __init__(self, module: Module, launch: Launch, addresses: Mapping[str, int], stream: int) -> None:
        super().__init__(module, launch, addresses, stream)
        slots, arguments = list(addresses), list(zip(launch.args, self._values, strict=True))
        self._plain = [(value, slots.index(each.buffer)) for each, value in arguments if isinstance(each, Pointer)]
        self._maps = [
            (value.ctypes.data, slots.index(each.buffer)) for each, value in arguments if isinstance(each, TensorMap)
        ]
        self._readdress = _bare("cuTensorMapReplaceAddress", 2)
        self._launch = partial(_bare("cuLaunchKernelEx", 4), self._config.getPtr(), int(self._function), self._table, 0)

    def __call__(self) -> None:
        if error := self._launch():
            checked((driver.CUresult(error),), self._doing)

    def move(self, old: Sequence[int], new: Sequence[int]) -> None:
        for value, slot in self._plain:
            value[0] = new[slot]
        for descriptor, slot in self._maps:
            if new[slot] != old[slot] and (error := self._readdress(descriptor, new[slot])):
                checked((driver.CUresult(error),), "moving a TMA descriptor")


class _Arena:
    """Several scratch buffers in one allocation."""

    def __init__(self, buffers: Sequence[Scratch], library: GpuLibrary, like: Array) -> None:
        sizes = [round_up(max(1, each.size_bytes), _SCRATCH_ALIGNMENT) for each in buffers]
        *self.offsets, self.size_bytes = accumulate(sizes, initial=0)
        self.names = [each.name for each in buffers]
        self.make = library.maker(like, Operand("scratch", "f32", (self.size_bytes // 4,), (1,)))


@dataclass
class _StreamState:
    """What calls on one stream share. They run in order, so one set of counters serves them all."""

    counters: Array | None = None
    launchers: Sequence[_MovingLauncher] = ()
    addresses: Sequence[int] = ()


class _Call:
    def __init__(
        self, runtime: CudaRuntime, module: Module, plan: Plan, binding: Binding, library: GpuLibrary, like: Array
    ) -> None:
        self._runtime, self._module, self._plan = runtime, module, plan
        self._gpu, self._context = runtime.local.index, int(runtime.context)
        self._current = ctypes.c_void_p()
        self._ask_context = partial(_bare("cuCtxGetCurrent", 1), ctypes.addressof(self._current))
        self._address, self._stream = library.address, library.stream
        *self._make_inputs, self._make_out = (library.maker(like, operand) for operand in binding.operands)
        self._in_place, self._all_in_place = binding.in_place, all(binding.in_place)
        # A host's sum would make the caller wait, so its partial sums are an array that is summed where it lies.
        summed = plan.host_sum and plan.host_sum.partials
        own = [each for each in plan.scratch if each.name != summed]
        self._scratch = _Arena([each for each in own if not each.counter], library, like)
        self._counters = _Arena([each for each in own if each.counter], library, like)
        sizes = {each.name: each.size_bytes for each in plan.scratch}
        self._names = [operand.name for operand in binding.operands]
        self._make_partials: Callable[[], Array] | None = None
        if summed:
            out = binding.operands[-1]
            self._make_partials = library.maker(
                like, replace(out, shape=(sizes[summed] // size_of(out.dtype),), strides=(1,))
            )
            self._names.append(summed)
        self._names += [*self._scratch.names, *self._counters.names]
        sizes |= {operand.name: operand.span_bytes for operand in binding.operands}
        self._zeroed = [(self._names.index(name), sizes[name]) for name in plan.zeroed]
        self._stream_states: dict[int, _StreamState] = {}

    def __call__(self, arrays: Sequence[Array]) -> Array:
        self._ask_context()
        if self._current.value != self._context:
            with self._runtime.current():
                return self._launch(arrays)
        return self._launch(arrays)

    def _launch(self, arrays: Sequence[Array]) -> Array:
        address, stream = self._address, self._stream(self._gpu)
        addresses = list(map(address, arrays))
        misaligned = 0
        for each in addresses:
            misaligned |= each % _ALIGNMENT
        if misaligned or not self._all_in_place:
            arrays = self._conforming(arrays)
            addresses = list(map(address, arrays))
        out = self._make_out()
        addresses.append(address(out))
        if self._make_partials:
            partials = self._make_partials()
            addresses.append(address(partials))
        if self._scratch.size_bytes:
            scratch = self._scratch.make()
            base = address(scratch)
            addresses += [base + offset for offset in self._scratch.offsets]
        stream_state = self._stream_states.get(stream) or self._new_stream_state(stream)
        if self._counters.size_bytes:
            counters = self._counters_for(stream_state, stream)
            base = address(counters)
            addresses += [base + offset for offset in self._counters.offsets]
        if addresses != stream_state.addresses:
            self._aim(stream_state, addresses, stream)
        for slot, size_bytes in self._zeroed:
            _zero(addresses[slot], size_bytes, stream)
        for launcher in stream_state.launchers:
            launcher()
        if self._make_partials:
            out[...] = partials.sum(dtype=float)
        return out

    def _conforming(self, arrays: Sequence[Array]) -> list[Array]:
        def copied(array: Array, make: Callable[[], Array]) -> Array:
            copy = make()
            copy[...] = array
            return copy

        return [
            array if in_place and not self._address(array) % _ALIGNMENT else copied(array, make)
            for array, in_place, make in zip(arrays, self._in_place, self._make_inputs, strict=True)
        ]

    def _new_stream_state(self, stream: int) -> _StreamState:
        if len(self._stream_states) == _MOST_STREAMS:
            self._stream_states.clear()
        return self._stream_states.setdefault(stream, _StreamState())

    def _counters_for(self, stream_state: _StreamState, stream: int) -> Array:
        """A captured graph may be replayed on any stream, beside anything, so it zeroes counters of its own."""
        capturing = driver.cuStreamIsCapturing(stream)[1] != _NOT_CAPTURING
        if stream_state.counters is not None and not capturing:
            return stream_state.counters
        counters = self._counters.make()
        _zero(self._address(counters), self._counters.size_bytes, stream)
        if not capturing:
            stream_state.counters = counters
        return counters

    def _aim(self, stream_state: _StreamState, addresses: list[int], stream: int) -> None:
        if stream_state.launchers:
            for launcher in stream_state.launchers:
                launcher.move(stream_state.addresses, addresses)
        else:
            named = dict(zip(self._names, addresses, strict=True))
            stream_state.launchers = [
                _MovingLauncher(self._module, launch, named, stream) for launch in self._plan.launches
            ]
        stream_state.addresses = addresses


def _zero(address: int, size_bytes: int, stream: int) -> None:
    checked(driver.cuMemsetD8Async(address, 0, size_bytes, stream), "clearing a buffer")
