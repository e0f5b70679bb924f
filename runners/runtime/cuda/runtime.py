"""One NVIDIA GPU in a user's program. With binaries from a pack, it needs the driver alone."""

import ctypes
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial, reduce
from operator import mul, or_
from typing import Any

from cuda.bindings import driver

from tilewright.kernels.device import Device
from tilewright.kernels.dtypes import Array, size_of
from tilewright.kernels.plan import Build, Plan, round_up
from tilewright.kernels.problem import Operand
from tilewright.protocol.fleet import Environment
from tilewright.runners.backends.cuda import devices
from tilewright.runners.backends.cuda.launcher import Module, driver_library
from tilewright.runners.backends.cuda.status import checked
from tilewright.runners.compile import toolchains
from tilewright.runners.compile.in_process import binary_of
from tilewright.runners.local_device import LocalDevice
from tilewright.runners.runtime.arrays import Library
from tilewright.runners.runtime.base import Launch, Runtime
from tilewright.runners.runtime.binding import Binding
from tilewright.runners.runtime.cuda.arguments import ArgumentBlock, ArgumentLayout
from tilewright.runners.runtime.cuda.memory import StreamMemory, beside_captures
from tilewright.runners.runtime.symbolic import Formula, Trace

_ALIGNMENT = 16  # the widest load of a built-in kernel, and what TMA asks
_SCRATCH_ALIGNMENT = 512
_COPY_LAUNCH_US = 2.5
_COPY_BYTES_PER_US_AND_SM = 6000  # as PyTorch transposes on an H100


class CudaRuntime(Runtime):
    def __init__(self, index: int) -> None:
        checked(driver.cuInit(0), "starting the driver")
        self.index, self._described = index, devices.describe(index)
        self.device = Device(**self._described["device"])
        card = checked(driver.cuDeviceGet(index), "finding the GPU")
        self.context = checked(driver.cuDevicePrimaryCtxRetain(card), "opening the GPU")
        self.memory = StreamMemory()
        self._modules: dict[str, tuple[Module, bytes]] = {}

    @cached_property
    def local(self) -> LocalDevice:
        environment = Environment(**devices.environment(self.device.model))
        return LocalDevice(self.device, environment, self.index, self._described["slot"])

    @contextmanager
    def current(self) -> Iterator[None]:
        checked(driver.cuCtxPushCurrent(self.context), "switching to the GPU")
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()

    def binary(self, build: Build) -> bytes:
        return binary_of(self.local, build)

    def load(self, build: Build, binary: bytes | None = None) -> None:
        if build.digest not in self._modules:
            binary = binary or self.binary(build)
            with self.current(), beside_captures():
                self._modules.setdefault(build.digest, (Module(binary), binary))

    def prepare(self, build: Build, plan: Plan, operands: Sequence[Operand], trace: Trace) -> Formula:
        module, binary = self._modules[build.digest]
        with self.current(), beside_captures():
            return _PreparedPlan(module, toolchains.link(build, binary, plan), operands, trace).at

    def launcher(self, binding: Binding, library: Library) -> Launch:
        return _Launcher(self, binding, library).launch

    def copying_us(self, binding: Binding) -> float:
        rate = _COPY_BYTES_PER_US_AND_SM * self.device.compute_units
        return binding.in_place.count(False) * _COPY_LAUNCH_US + binding.copied_bytes / rate


class _PreparedPlan:
    """A plan for a range of lengths. Its buffers are the operands, then the scratch buffers, then the counters."""

    def __init__(self, module: Module, plan: Plan, operands: Sequence[Operand], trace: Trace) -> None:
        groups = [[each for each in plan.scratch if each.counter == counter] for counter in (False, True)]
        names = [each.name for each in operands] + [each.name for group in groups for each in group]
        sizes = {each.name: each.span_bytes for each in operands if each.name in plan.zeroed}
        sizes |= {each.name: each.size_bytes for each in plan.scratch}
        self.layout = ArgumentLayout(module, plan.launches, names)
        self.idle_blocks: list[ArgumentBlock] = []
        scratch, counters = (_offsets([each.size_bytes for each in group]) for group in groups)
        zeroed = tuple((names.index(name), sizes[name]) for name in plan.zeroed)
        summed: tuple[int, ...] = ()
        if plan.host_sum:
            start = scratch[1][names.index(plan.host_sum.partials) - len(operands)]
            summed = (start, start + sizes[plan.host_sum.partials], names.index(plan.host_sum.out))
        self._formula = trace.formula((tuple(self.layout.values), (scratch, counters, zeroed, summed)))

    def at(self, *lengths: int) -> Any:
        found = self._formula(*lengths)
        return found and (self, self.layout.sizes.pack(*found[0]), *found[1])


def _offsets(sizes_bytes: Sequence[int]) -> Any:
    """Lay buffers out in one allocation: its size and their offsets, or nothing if there are none."""
    offsets = [0]
    for size_bytes in sizes_bytes:
        offsets.append(offsets[-1] + round_up(max(1, size_bytes), _SCRATCH_ALIGNMENT))
    return (offsets[-1], tuple(offsets[:-1])) if sizes_bytes else ()


class _Thread(threading.local):
    def __init__(self) -> None:
        current = ctypes.c_void_p()
        self.context = partial(driver_library().cuCtxGetCurrent, ctypes.byref(current)), current


class _Launcher:
    def __init__(self, runtime: CudaRuntime, binding: Binding, library: Library) -> None:
        self._runtime, self._gpu, self._context = runtime, runtime.index, int(runtime.context)
        self._memory, self._library, self._operands = runtime.memory, library, binding.operands
        self._address, self._stream = library.address, library.stream
        self._in_place, self._returned = binding.in_place, binding.returned
        self._made = [
            (at, library.allocator(each.dtype, self._gpu))
            for at, each in enumerate(binding.operands)
            if at >= len(binding.in_place)
        ]
        self._element_bytes = [size_of(each.dtype) for each in binding.operands]
        self._given_outputs = [at for at in binding.returned if at < len(binding.in_place)]
        self._direct = all(binding.in_place) and not self._given_outputs
        self._bytes, self._thread = library.allocator("u8", self._gpu), _Thread()

    def launch(self, sized: Any, extents: Any, arrays: Sequence[Array]) -> Any:
        ask, current = self._thread.context
        ask()
        if current.value != self._context:
            with self._runtime.current():
                return self.launch(sized, extents, arrays)
        addresses = [*map(self._address, arrays)]
        if reduce(or_, addresses) % _ALIGNMENT or not self._direct:
            return self._launch_on_copies(sized, extents, arrays, addresses)
        return self._queue(sized, extents, [*arrays], addresses)

    def _queue(self, sized: Any, extents: Any, arrays: list[Array], addresses: list[int]) -> Any:
        """Allocate the outputs and the scratch, and launch on arrays that fit their operands."""
        plan, sizes, scratch, counters, zeroed, summed = sized
        stream, reserved = self._stream(self._gpu), 0
        for at, allocate in self._made:
            arrays.append(made := allocate(*extents[at]))
            addresses.append(self._address(made))
        if scratch:
            if self._library.reserve and not summed:
                base = reserved = self._library.reserve(scratch[0], stream)
            else:
                base = self._address(memory := self._bytes((scratch[0],), (1,)))
                if not self._library.has_graph_pools:
                    self._memory.keep_for_graph(stream, memory)
            addresses += [base + offset for offset in scratch[1]]
        try:
            if counters:
                base = self._memory.counters(stream, counters[0])
                addresses += [base + offset for offset in counters[1]]
            for at, size_bytes in zeroed:
                checked(driver.cuMemsetD8Async(addresses[at], 0, size_bytes, stream), "clearing a buffer")
            try:
                block = plan.idle_blocks.pop()
            except IndexError:
                block = ArgumentBlock(plan.layout)
            block.launch(sizes, addresses, stream)
            plan.idle_blocks.append(block)
        finally:
            if reserved:
                self._library.release(reserved)
        if summed:  # a sum on the host would make the caller wait, so the partial sums are added where they lie
            start, stop, at = summed
            arrays[at][...] = memory[start:stop].view(arrays[at].dtype).sum(dtype=float)
        returned = self._returned
        return arrays[returned[0]] if len(returned) == 1 else tuple([arrays[at] for at in returned])

    def _launch_on_copies(self, sized: Any, extents: Any, arrays: Sequence[Array], addresses: list[int]) -> Any:
        """Stand in a copy for each array that is misaligned, strided otherwise, or written while another is read."""
        used, copied = [*arrays], []
        for at, array in enumerate(arrays):
            operand, shared = self._operands[at], at in self._given_outputs and self._overlaps(at, extents, addresses)
            if shared or addresses[at] % _ALIGNMENT or not self._in_place[at]:
                used[at] = self._library.allocator(operand.dtype, self._gpu)(*extents[at])
                if operand.updated or not operand.output:
                    once = tuple(slice(None if stride else 1) for stride in extents[at][1])  # along a broadcast axis
                    used[at][once] = array[once]
                copied.append(at)
        if copied and not self._library.has_graph_pools:
            self._memory.keep_for_graph(self._stream(self._gpu), *(used[at] for at in copied))
        self._queue(sized, extents, used, list(map(self._address, used)))
        for at in self._given_outputs:
            if at in copied:
                arrays[at][...] = used[at]
                used[at] = arrays[at]
            self._library.written(arrays[at])
        returned = self._returned
        return used[returned[0]] if len(returned) == 1 else tuple([used[at] for at in returned])

    def _overlaps(self, at: int, extents: Any, addresses: Sequence[int]) -> bool:
        """Whether an output shares memory with another array that is used in place."""
        for other, address in enumerate(addresses):
            lower = at if addresses[at] <= address else other
            if other != at and self._in_place[other]:
                shape, strides = extents[lower]
                elements = sum(map(mul, shape, strides)) - sum(strides) + 1
                if abs(address - addresses[at]) < elements * self._element_bytes[lower]:
                    return True
        return False
