"""What the CUDA and OpenCL elementwise families share: the generated header, the launch and the cost estimate."""

import ctypes
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from tilewright.kernels.device import Device
from tilewright.kernels.dtypes import INTEGERS, size_of
from tilewright.kernels.elementwise.formula import Step, Term
from tilewright.kernels.elementwise.problem import Elementwise
from tilewright.kernels.elementwise.views import View
from tilewright.kernels.family import Config, Family
from tilewright.kernels.plan import Argument, Launch, Plan, Pointer, Scalar, ceil_div

_DIRECTIONS = {1: "FORWARDS", -1: "BACKWARDS", 0: "REPEATED"}
_MOST_GROUPS = 2**30
_LATENCY_US = 0.5  # of a load from memory


@dataclass(frozen=True)
class Grid:
    """Divides the output among groups. A piece is up to VECTOR elements of a row; a group takes `rounds` tiles."""

    pieces: int
    groups: int
    rounds: int

    @classmethod
    def of(cls, problem: Elementwise, config: Config, device: Device) -> Self:
        *outer, length = collapsed_output(problem).shape
        pieces = math.prod(outer) * ceil_div(length, config["VECTOR"])
        tiles = ceil_div(pieces, config["GROUP"] * config["ITEMS"])
        rounds = ceil_div(tiles, config["GROUPS_PER_UNIT"] * device.compute_units or _MOST_GROUPS)
        return cls(pieces, ceil_div(tiles, rounds), rounds)


def collapsed_output(problem: Elementwise) -> View:
    return problem.collapsed_views()[problem.formula.output]


def vector_widths(problem: Elementwise, widest_bytes: int) -> list[int]:
    """Return the values of VECTOR to try, given the device's widest load."""
    widest = min(16, widest_bytes // size_of(problem.dtype))
    return sorted({1, max(1, widest // 4), widest // 2, widest})


def access_overhead(problem: Elementwise, vector: int) -> float:
    """Estimate a piece's cost relative to one whole, aligned vector access for each operand."""
    *outer, length = collapsed_output(problem).shape

    def whole(view: View) -> bool:
        step = view.strides[-1]
        edges = (view.start + (step < 0), *view.strides[:-1])
        return step == 0 or (abs(step) == 1 and not any(edge % vector for edge in edges))

    misaligned = sum(not whole(view) for view in problem.collapsed_views().values()) / len(problem.collapsed_views())
    ragged = ceil_div(length, vector) * vector / length if outer else 1
    return ragged * (1 + 0.1 * misaligned * (vector - 1))


def gpu_cost_us(problem: Elementwise, config: Config, device: Device) -> float:
    """Estimate the time as a launch plus the longer of the bandwidth and latency limits, with an H100's figures."""
    grid, vector_bytes = Grid.of(problem, config, device), config["VECTOR"] * size_of(problem.dtype)
    resident = device.compute_units * min(2048 // config["GROUP"], 32)
    by_memory = problem.moved_bytes / (23_000 * device.compute_units) * access_overhead(problem, config["VECTOR"])
    by_unit = problem.moved_bytes / (100_000 * min(grid.groups, device.compute_units))
    by_latency = ceil_div(grid.groups, resident) * grid.rounds * _LATENCY_US
    # Narrow loads cost a little, and so do long runs, at whose end some units are idle.
    penalty = 16 / vector_bytes + 0.1 * config["ITEMS"] + config["CHUNKED"] + min(2, grid.rounds - 1)
    # These launch just what another config does, so they go to the back.
    repeats = config["GROUPS_PER_UNIT"] > 0 and grid.rounds == 1
    return float(4 + max(by_memory, by_unit, by_latency) * (1 + 0.01 * penalty)) * (1.2 if repeats else 1)


class ElementwiseFamily(Family[Elementwise]):
    """The base of both families. Each of GROUP work-items loads ITEMS pieces of every input at once.

    GROUPS_PER_UNIT caps the groups (0: one for each tile), which take the tiles in turn or in CHUNKED runs.
    """

    def legal(self, problem: Elementwise, config: Config, device: Device) -> bool:
        # Without a cap the two orders are the same kernel, so it is listed once.
        return bool(config["GROUP"] <= device.max_group_size and (config["GROUPS_PER_UNIT"] or not config["CHUNKED"]))

    def defines(self, problem: Elementwise, config: Config, device: Device) -> Config:
        view, dtype = collapsed_output(problem), problem.dtype
        steps = [each.strides[-1] for each in problem.collapsed_views().values()]
        kind = {"INTEGER_BITS": 8 * size_of(dtype), "SIGNED": dtype[0] == "i"} if dtype in INTEGERS else {}
        return {
            **{name: config[name] for name in ("GROUP", "ITEMS", "VECTOR")},
            **(kind or {"DTYPE": dtype.upper()}),
            **{f"WALK{number}": _DIRECTIONS.get(step, "STRIDED") for number, step in enumerate(steps)},
            "OUTER": len(view.shape) - 1,
            # Pieces are counted in 32 bits where they can be, as that divides several times as fast.
            "LONG_COUNTS": math.prod(view.shape) >= 2**31,
        }

    def generated(self, problem: Elementwise) -> Mapping[str, str]:
        return {"formula.h": _header(problem)}

    def launches(self, problem: Elementwise, config: Config, device: Device) -> Plan:
        grid, tile = Grid.of(problem, config, device), config["GROUP"] * config["ITEMS"]
        group_step, round_step = (grid.rounds * tile, tile) if config["CHUNKED"] else (tile, grid.groups * tile)
        *outer, length = collapsed_output(problem).shape
        sizes = (grid.pieces, group_step, round_step, grid.rounds, length, *outer)
        args: list[Argument] = [Scalar(size, "i64") for size in sizes]
        for name, view in problem.collapsed_views().items():
            args += [Pointer(name), *(Scalar(n, "i64") for n in (view.start, view.strides[-1], *view.strides[:-1]))]
        return Plan((Launch("elementwise", (grid.groups,), (config["GROUP"],), tuple(args)),))

    def tiles(self, problem: Elementwise, config: Config, device: Device) -> Mapping[str, Sequence[int]]:
        *outer, last = problem.sizes
        tile = config["GROUP"] * config["ITEMS"] * config["VECTOR"]
        grid = tile * max(1, config["GROUPS_PER_UNIT"] * device.compute_units)
        return {**dict.fromkeys(outer, (2,)), last: (config["VECTOR"], tile, grid)}


def _header(problem: Elementwise) -> str:
    """Generate formula.h. Operands are numbered and constants reformatted, so no text of a user's reaches it."""
    formula, names = problem.formula, list(problem.collapsed_views())

    def code(term: Term) -> str:
        if isinstance(term, Step):
            return f"do_{term.function}({', '.join(map(code, term.arguments))})"
        if isinstance(term, str):
            return f"VALUE({names.index(term)})"
        if problem.dtype in INTEGERS:
            return f"CONSTANT({int(term) % 2**64:#x}UL)"
        if problem.dtype == "f64":
            return f"CONSTANT({float(term).hex()})"
        return f"CONSTANT({ctypes.c_float(term).value.hex()}f)"

    axes = range(len(collapsed_output(problem).shape) - 1)
    lists = {
        "OPERANDS(EACH)": (f"EACH({number})" for number in range(len(names))),
        "INPUTS(EACH)": (f"EACH({names.index(name)})" for name in formula.inputs),
        "OUTPUT(EACH)": [f"EACH({len(names) - 1})"],
        "OUTER_AXES(EACH, operand)": (f"EACH(operand, {axis})" for axis in axes),
        "FORMULA(VALUE)": [code(formula.term)],
    }
    return "".join(f"#define {name} {' '.join(items)}\n" for name, items in lists.items())
