"""Defines what the checks and the timing need from a device library."""

import importlib
import importlib.util
import statistics
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any

from tilewright.kernels.dtypes import Array, ArrayModule
from tilewright.kernels.plan import Build, Launch, Plan
from tilewright.kernels.problem import Problem
from tilewright.runners.backends.array_operations import ArrayOperations
from tilewright.runners.backends.monitor import Monitor
from tilewright.runners.faults import Fault
from tilewright.runners.local_device import LocalDevice

ALIGNMENT = 1024


class Call(ABC):
    """A kernel's launches, or a vendor's routine, bound to buffers."""

    registers: int | None = None
    shared_bytes: int | None = None

    @abstractmethod
    def run(self) -> None:
        """Run once, to the end. Raises Fault."""

    @abstractmethod
    def time_us(self, cold: bool) -> float:
        """Time one run. If `cold`, the caches are emptied first. The call must have run before. Raises Fault."""

    def sustained_us(self, seconds: float) -> float:
        """Run back to back for about so long, and return the mean time of the later half of the runs. Raises Fault.

        The first half lets the device settle at the clock that this call's use of power allows.
        """
        until_s, times_us = time.monotonic() + seconds, [self.time_us(cold=False)]
        while len(times_us) < 2 or time.monotonic() < until_s:
            times_us.append(self.time_us(cold=False))
        return statistics.fmean(times_us[len(times_us) // 2 :])


@dataclass(frozen=True)
class Baseline:
    """One way in which a library solves a problem. Of several with one name, the fastest correct one counts."""

    name: str
    call: Call
    result: Callable[[], Array | Mapping[str, Array]]  # the last run's first output as float64, or all by name


@dataclass(frozen=True)
class Microbenchmark:
    """A launch on the buffer `data` that runs at a ceiling of the device."""

    ceilings: tuple[str, ...]  # of `read`, `traffic` and the types of arithmetic, those that it can show
    launch: Launch
    amount: int  # bytes, or floating-point operations


def baselines_in(package: ModuleType, problem: Problem, *args: Any) -> list[Baseline]:
    """Return the `baselines` of the package's module that is named after the operation, if there is one."""
    module = f"{package.__name__}.{problem.op}"
    return importlib.import_module(module).baselines(problem, *args) if importlib.util.find_spec(module) else []


class Backend(ABC):
    xp: ArrayModule  # the array library that can see this device's buffers

    @abstractmethod
    def __init__(self, local: LocalDevice) -> None:
        """Open the device."""

    @cached_property
    def arrays(self) -> ArrayOperations:
        return ArrayOperations(self.xp)

    def warming_up(self, draws: bool) -> AbstractContextManager[None]:
        """Prepare, beside the block, the microbenchmarks, and with `draws` what inputs and references ask of `xp`."""
        return nullcontext()

    @abstractmethod
    def allocate(self, size_bytes: int) -> Array:
        """Return device memory as an array of bytes, aligned to `ALIGNMENT`."""

    @abstractmethod
    def load(self, build: Build, binary: bytes | None) -> Any:
        """Return a program for `bind`. `binary` is there if the back end compiles ahead. Raises Fault."""

    @abstractmethod
    def bind(self, program: Any, plan: Plan, buffers: Mapping[str, Array]) -> Call:
        """Bind a plan to buffers. Raises Fault if the program and the plan do not agree."""

    def baselines(self, problem: Problem, buffers: Mapping[str, Array]) -> list[Baseline]:
        """Return the vendor libraries that can solve the problem on these buffers."""
        return []

    def choose_timing(self, call: Call, problem: Problem) -> None:  # noqa: B027  # most back ends have one method
        """Make a call be timed by the method that suits its problem, as the baselines are."""

    def python_call(self, routine: Callable[[], object]) -> Call:
        """Wrap a user's function on arrays of `xp`, to be timed as the vendor libraries are."""
        raise NotImplementedError

    def microbenchmarks(self, size_bytes: int) -> tuple[Any, list[Microbenchmark]]:
        """Return a program and its launches, for a buffer of so many bytes of 1. Without them there are no ceilings."""
        raise Fault("launch_error", "this back end has no microbenchmarks")

    @abstractmethod
    def monitor(self) -> Monitor: ...

    def code_digest(self, program: Any, plan: Plan) -> str | None:
        """Return a hash of the machine code of a program that `load` compiled itself, if that can be had."""
        return None

    def free_bytes(self) -> int | None:
        """Return how much of the device's memory this process can still take, if that is known."""
        return None

    def release(self) -> None:  # noqa: B027  # most back ends pool nothing
        """Give pooled memory back to the device."""
