"""What the checks and the timing need from a device library. Back ends live in worker processes only."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tilewright.kernels.device import Device
from tilewright.kernels.dtypes import Array, ArrayModule
from tilewright.kernels.plan import Build, Plan
from tilewright.kernels.problem import Problem
from tilewright.protocol.fleet import Environment
from tilewright.runners.conditions import Watch

ALIGNMENT = 1024


@dataclass(frozen=True)
class LocalDevice:
    device: Device
    environment: Environment
    index: int  # among its back end's devices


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


@dataclass(frozen=True)
class Vendor:
    name: str
    call: Call
    result: Callable[[], Array]  # the last run's output, as float64


class Backend(ABC):
    xp: ArrayModule  # the array library that can see this device's buffers

    @classmethod
    @abstractmethod
    def devices(cls) -> list[LocalDevice]: ...

    @abstractmethod
    def __init__(self, local: LocalDevice) -> None: ...

    @abstractmethod
    def allocate(self, size_bytes: int) -> Array:
        """Device memory as an array of bytes, aligned to `ALIGNMENT`."""

    @abstractmethod
    def load(self, build: Build, binary: bytes | None) -> Any:
        """A program for `bind`. `binary` is there if the back end compiles away from the device. Raises Fault."""

    @abstractmethod
    def bind(self, program: Any, plan: Plan, buffers: Mapping[str, Array]) -> Call:
        """Raises Fault if the program and the plan do not agree."""

    @abstractmethod
    def vendors(self, problem: Problem, buffers: Mapping[str, Array]) -> list[Vendor]:
        """The vendor libraries that can solve the problem on these buffers."""

    @abstractmethod
    def watch(self) -> Watch: ...

    def release(self) -> None:  # noqa: B027  # most back ends pool nothing
        """Give pooled memory back to the device."""
