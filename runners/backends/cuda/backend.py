"""Runs and times kernels on an NVIDIA GPU. Inputs, references and comparisons stay on the card."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import cupy
from cuda.bindings import driver

from tilewright.kernels.dtypes import Array
from tilewright.kernels.plan import Build, Plan, PlanWithConstants
from tilewright.kernels.problem import Problem
from tilewright.runners.backends.base import ALIGNMENT, Backend, Baseline, Call, Microbenchmark, baselines_in
from tilewright.runners.backends.cuda import array_operations, baselines, microbenchmarks, precompile_cupy
from tilewright.runners.backends.cuda.host_sum import HostSummer
from tilewright.runners.backends.cuda.launcher import Launcher, Module
from tilewright.runners.backends.cuda.nvml import GpuMonitor
from tilewright.runners.backends.cuda.timer import TIMING, EventTimer, StreamCall
from tilewright.runners.backends.monitor import Monitor
from tilewright.runners.compile.in_process import binary_of
from tilewright.runners.local_device import LocalDevice

# On a stream, a second launch starts some 1.2 µs later than in a graph. cuBLAS's dot has two, and many GEMMs do.
_TIMED_IN_GRAPH = ("dot", "gemm", "grouped_gemm")


class CudaBackend(Backend):
    xp = cupy

    def __init__(self, local: LocalDevice) -> None:
        cupy._core.set_reduction_accelerators([])  # or it compiles for seconds at each new size of a reduction
        self._local = local
        self._card = cupy.cuda.Device(local.index)
        with ThreadPoolExecutor() as compiling:
            timing, operations = (compiling.submit(binary_of, local, each) for each in (TIMING, array_operations.BUILD))
            compiling.submit(self.monitor)  # NVML takes a while the first time
            self._use_card()
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._stream.__enter__()  # for good: after `use`, the end of any `with stream` would restore the null stream
        self.arrays = array_operations.CudaArrayOperations(local.device, self._stream, Module(operations.result()))
        self._timer = EventTimer(local.device, self._stream, Module(timing.result()))

    @contextmanager
    def warming_up(self, draws: bool) -> Iterator[None]:
        with ThreadPoolExecutor(initializer=self._use_card) as threads:
            threads.submit(binary_of, self._local, microbenchmarks.BUILD)
            for step in precompile_cupy.steps() if draws else ():
                threads.submit(step)
            yield
        self._card.synchronize()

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
        names = plan.constants if isinstance(plan, PlanWithConstants) else ()
        constants = [(program.constant(name, buffers[name].nbytes), buffers[name]) for name in names]

        def enqueue() -> None:
            for address, array in constants:
                driver.cuMemcpyDtoDAsync(address, array.data.ptr, array.nbytes, self._stream.ptr)
            for array in zeroed:
                array.data.memset_async(0, array.nbytes, self._stream)
            for launcher in launchers:
                launcher()
            if summer:
                summer.fetch()

        call = StreamCall(self._timer, enqueue, summer.add if summer else None)
        call.registers = max((launcher.registers for launcher in launchers), default=None)
        call.shared_bytes = max((launcher.shared_bytes for launcher in launchers), default=None)
        return call

    def baselines(self, problem: Problem, buffers: Mapping[str, Array]) -> list[Baseline]:
        found = baselines_in(baselines, problem, buffers, self._timer)
        for each in found:
            self.choose_timing(each.call, problem)
        return found

    def choose_timing(self, call: Call, problem: Problem) -> None:
        if isinstance(call, StreamCall):
            call.timed_in_graph = problem.op in _TIMED_IN_GRAPH

    def python_call(self, routine: Callable[[], object]) -> Call:
        return StreamCall(self._timer, routine)

    def microbenchmarks(self, size_bytes: int) -> tuple[Any, list[Microbenchmark]]:
        program = Module(binary_of(self._local, microbenchmarks.BUILD))
        return program, microbenchmarks.microbenchmarks(self._local.device, size_bytes)

    def monitor(self) -> Monitor:
        return GpuMonitor(self._card.pci_bus_id)

    def free_bytes(self) -> int:
        pool = cupy.get_default_memory_pool()
        free_bytes: int = self._card.mem_info[0] + pool.free_bytes()
        return min(free_bytes, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free_bytes

    def release(self) -> None:
        cupy.get_default_memory_pool().free_all_blocks()


BACKEND = CudaBackend
