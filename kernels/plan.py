"""One call of a kernel as plain data: what to compile, what to allocate, and what to launch."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from tilewright.kernels.source import Source


@dataclass(frozen=True)
class Build:
    """The source, macros and options of a binary: all that decides it but the compiler and its target."""

    source: Source
    defines: tuple[tuple[str, str], ...]
    options: tuple[str, ...] = ()
    language: str = "cuda"
    calls: str = ""  # for Triton, as `triton_calls` describes

    @property
    def flags(self) -> list[str]:
        return [*self.options, *(f"-D{name}={value}" for name, value in self.defines)]

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps([self.source.digest, self.flags, self.calls]).encode()).hexdigest()


@dataclass(frozen=True)
class Pointer:
    """The lowest address of an operand or scratch buffer. Buffers are aligned to 1024 bytes."""

    buffer: str


@dataclass(frozen=True)
class Scalar:
    """A number that is passed by value."""

    value: int | float
    type: Literal["i8", "i16", "i32", "i64", "f32", "f64"] = "i32"


@dataclass(frozen=True)
class TensorMap:
    """A tiled TMA descriptor, passed by value. Innermost dimension first; reads out of bounds give zeros."""

    buffer: str
    dtype: str
    shape: tuple[int, ...]
    strides_bytes: tuple[int, ...]  # of every dimension but the innermost
    box: tuple[int, ...]
    swizzle_bytes: Literal[0, 32, 64, 128] = 128
    l2_promotion_bytes: Literal[0, 64, 128, 256] = 128
    nan_fill: bool = False  # reads out of bounds give NaN instead

    def __post_init__(self) -> None:
        if not 1 <= len(self.shape) == len(self.box) == len(self.strides_bytes) + 1 <= 5:
            raise ValueError(f"ranks do not agree in {self}")
        if any(stride % 16 for stride in self.strides_bytes) or not all(1 <= side <= 256 for side in self.box):
            raise ValueError(f"TMA needs strides in multiples of 16 bytes and box sides of 1 to 256: {self}")


@dataclass(frozen=True)
class LocalMemory:
    """An OpenCL `__local` pointer argument."""

    size_bytes: int


Argument = Pointer | Scalar | TensorMap | LocalMemory


@dataclass(frozen=True)
class Launch:
    """One launch of a kernel function: its grid, its group size and its arguments."""

    entry: str
    groups: tuple[int, ...]  # x first; a launch of no groups is skipped
    group: tuple[int, ...]  # work-items in a group, x first
    args: tuple[Argument, ...]
    shared_bytes: int = 0  # CUDA's dynamic shared memory
    # CUDA's programmatic dependent launch (sm_90): may start before the previous launch of the plan has ended,
    # and must run `griddepcontrol.wait` before it touches what that one wrote.
    overlaps: bool = False
    # Likewise for a plan's first launch and whatever precedes it in the stream. It waits before it touches anything.
    early: bool = False
    cluster: int = 1  # groups in a cluster along x, for a kernel that does not declare its own
    cooperative: bool = False  # all groups are resident at once, and may wait for each other
    image: int = 0  # which holds the entry, where a binary has one for each launch


@dataclass(frozen=True)
class Scratch:
    """A scratch buffer. It holds garbage at the start of a call, unless the plan zeroes it or it is a counter."""

    name: str
    size_bytes: int
    # Zero when allocated, and every call must leave it zero again, which the checks verify.
    counter: bool = False


@dataclass(frozen=True)
class HostSum:
    """The host fetches a scratch buffer, adds up its elements in float64, and stores that as an output's only one."""

    partials: str
    out: str
    dtype: Literal["f32", "f64"]


@dataclass(frozen=True)
class Plan:
    """One call, all of which is timed: clearing `zeroed`, the launches in order, and then the host's sum."""

    launches: tuple[Launch, ...]
    scratch: tuple[Scratch, ...] = ()
    zeroed: tuple[str, ...] = ()  # outputs or scratch buffers
    host_sum: HostSum | None = None
    unordered: bool = False  # it adds floats atomically to an output that it clears itself


@dataclass(frozen=True)
class PlanWithConstants(Plan):
    """A plan that first copies some inputs into the CUDA `__constant__` arrays of the same names."""

    constants: tuple[str, ...] = ()


def ceil_div(a: int, b: int) -> int:
    """Divide, rounding up."""
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    """Round up to a multiple."""
    return ceil_div(a, multiple) * multiple
