"""Runs and times kernels on an NVIDIA GPU. Inputs, references and comparisons stay on the card."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cupy

from tilewright.kernels.dtypes import Array
from tilewright.kernels.plan import Build, Plan
from tilewright.kernels.problem import Problem
from tilewright.runners.backend import ALIGNMENT, Backend, Burst, Call, LocalDevice, Vendor, vendors_in
from tilewright.runners.conditions import Watch
from tilewright.runners.cuda import baselines, bursts, rehearsal
from tilewright.runners.cuda.binaries import binary_of
from tilewright.runners.cuda.host_sum import HostSummer
from tilewright.runners.cuda.launcher import Launcher, Module
from tilewright.runners.cuda.nvml import GpuWatch
from tilewright.runners.cuda.stopwatch import TIMING, Stopwatch, StreamCall


class CudaBackend(Backend):
    xp = cupy

    def __init__(self, local: LocalDevice) -> None:
        cupy._core.set_reduction_accelerators([])  # or it compiles for seconds at each new size of a reduction
        self._device = local.device
        self._card = cupy.cuda.Device(local.index)
        with (
            ThreadPoolExecutor() as compiling,
            ThreadPoolExecutor(initializer=self._use_card) as rehearsing,
        ):
            timing, self._bursts = (compiling.submit(binary_of, local, build) for build in (TIMING, bursts.BUILD))
            self._use_card()
            for step in rehearsal.steps():
                rehearsing.submit(step)
        self._card.synchronize()
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._stream.use()
        self._stopwatch = Stopwatch(local.device, self._stream, Module(timing.result()))

    def _use_card(self) -> None:
        self._card.use()
        self._card.synchronize()  # makes the context current for the driver API

    def allocate(self, size_bytes: int) -> Array:
        roomy = cupy.empty(size_bytes + ALIGNMENT, "uint8")
        start = -roomy.data.ptr % ALIGNMENT
        return roomy[start : start + size_bytes]

    def load(self, build: Build, binary: bytes | None) -> Any:
        assert binary is not None
        return Module(binary)

    def bind(self, program: Any, plan: Plan, buffers: Mapping[str, Array]) -> Call:
        addresses = {name: array.data.ptr for name, array in buffers.items()}
        launchers = [Launcher(program, launch, addresses, self._stream.ptr) for launch in plan.launches]
        zeroed = [buffers[name] for name in plan.zeroed]
        summer = HostSummer(plan.host_sum, buffers, self._stream) if plan.host_sum else None

        def enqueue() -> None:
            for array in zeroed:
                array.data.memset_async(0, array.nbytes, self._stream)
            for launcher in launchers:
                launcher()
            if summer:
                summer.fetch()

        call = StreamCall(self._stopwatch, enqueue, summer.add if summer else None)
        call.registers = max((launcher.registers for launcher in launchers), default=None)
        call.shared_bytes = max((launcher.shared_bytes for launcher in launchers), default=None)
        return call

    def vendors(self, problem: Problem, buffers: Mapping[str, Array]) -> list[Vendor]:
        return vendors_in(baselines, problem, buffers, self._stopwatch)

    def bursts(self, size_bytes: int) -> tuple[Any, list[Burst]]:
        return Module(self._bursts.result()), bursts.bursts(self._device, size_bytes)

    def watch(self) -> Watch:
        return GpuWatch(self._card.pci_bus_id)

    def release(self) -> None:
        cupy.get_default_memory_pool().free_all_blocks()


BACKEND = CudaBackend
