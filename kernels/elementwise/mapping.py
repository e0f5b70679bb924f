"""The elementwise family's generated header and its launch, which the CUDA and OpenCL sources share."""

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

_WALKS = {1: "FORWARDS", -1: "BACKWARDS", 0: "REPEATED"}
_MOST_GROUPS = 2**30
_TRIP_US = 0.5  # to memory and back


@dataclass(frozen=True)
class Split:
    """A piece is VECTOR elements of a row, or the fewer that end it. A group takes `rounds` tiles of pieces."""

    pieces: int
    groups: int
    rounds: int

    @classmethod
    def of(cls, problem: Elementwise, config: Config, device: Device) -> Self:
        *outer, length = output_walk(problem).shape
        pieces = math.prod(outer) * ceil_div(length, config["VECTOR"])
        tiles = ceil_div(pieces, config["GROUP"] * config["ITEMS"])
        rounds = ceil_div(tiles, config["GROUPS_PER_UNIT"] * device.compute_units or _MOST_GROUPS)
        return cls(pieces, ceil_div(tiles, rounds), rounds)


def output_walk(problem: Elementwise) -> View:
    return problem.walks()[problem.formula.output]


def vectors(problem: Elementwise, widest_bytes: int) -> list[int]:
    widest = min(16, widest_bytes // size_of(problem.dtype))
    return sorted({1, max(1, widest // 4), widest // 2, widest})


def wasted(problem: Elementwise, vector: int) -> float:
    """Roughly how much more a piece costs than one whole, aligned vector for each operand."""
    *outer, length = output_walk(problem).shape

    def whole(walk: View) -> bool:
        step = walk.strides[-1]
        edges = (walk.start + (step < 0), *walk.strides[:-1])
        return step == 0 or (abs(step) == 1 and not any(edge % vector for edge in edges))

    broken = sum(not whole(walk) for walk in problem.walks().values()) / len(problem.walks())
    ragged = ceil_div(length, vector) * vector / length if outer else 1
    return ragged * (1 + 0.1 * broken * (vector - 1))


def gpu_cost_us(problem: Elementwise, config: Config, device: Device) -> float:
    """A launch, and the slower of memory and of the bytes that are in flight. The figures are an H100's."""
    split, vector_bytes = Split.of(problem, config, device), config["VECTOR"] * size_of(problem.dtype)
    resident = device.compute_units * min(2048 // config["GROUP"], 32)
    by_memory = problem.moved_bytes / (23_000 * device.compute_units) * wasted(problem, config["VECTOR"])
    by_unit = problem.moved_bytes / (100_000 * min(split.groups, device.compute_units))
    by_latency = ceil_div(split.groups, resident) * split.rounds * _TRIP_US
    # Narrow loads cost a little, and so do long runs, at whose end some units are idle.
    wear = 16 / vector_bytes + 0.1 * config["ITEMS"] + config["CHUNKED"] + min(2, split.rounds - 1)
    # These launch just what another config does, so they go to the back.
    repeats = config["GROUPS_PER_UNIT"] > 0 and split.rounds == 1
    return float(4 + max(by_memory, by_unit, by_latency) * (1 + 0.01 * wear)) * (1.2 if repeats else 1)


class Mapper(Family[Elementwise]):
    """GROUP work-items each load ITEMS pieces of every input at once.

    GROUPS_PER_UNIT caps the groups (0: one for each tile), which take the tiles in turn or in CHUNKED runs.
    """

    def legal(self, problem: Elementwise, config: Config, device: Device) -> bool:
        # Without a cap the two orders are the same kernel, so it is listed once.
        return bool(config["GROUP"] <= device.max_group_size and (config["GROUPS_PER_UNIT"] or not config["CHUNKED"]))

    def defines(self, problem: Elementwise, config: Config, device: Device) -> Config:
        walk, dtype = output_walk(problem), problem.dtype
        steps = [each.strides[-1] for each in problem.walks().values()]
        kind = {"INTEGER_BITS": 8 * size_of(dtype), "SIGNED": dtype[0] == "i"} if dtype in INTEGERS else {}
        return {
            **{name: config[name] for name in ("GROUP", "ITEMS", "VECTOR")},
            **(kind or {"DTYPE": dtype.upper()}),
            **{f"WALK{number}": _WALKS.get(step, "STRIDED") for number, step in enumerate(steps)},
            "OUTER": len(walk.shape) - 1,
            # Pieces are counted in 32 bits where they can be, as that divides several times as fast.
            "LONG_COUNTS": math.prod(walk.shape) >= 2**31,
        }

    def generated(self, problem: Elementwise) -> Mapping[str, str]:
        return {"formula.h": _header(problem)}

    def launches(self, problem: Elementwise, config: Config, device: Device) -> Plan:
        split, tile = Split.of(problem, config, device), config["GROUP"] * config["ITEMS"]
        group_step, round_step = (split.rounds * tile, tile) if config["CHUNKED"] else (tile, split.groups * tile)
        *outer, length = output_walk(problem).shape
        sizes = (split.pieces, group_step, round_step, split.rounds, length, *outer)
        args: list[Argument] = [Scalar(size, "i64") for size in sizes]
        for name, walk in problem.walks().items():
            args += [Pointer(name), *(Scalar(n, "i64") for n in (walk.start, walk.strides[-1], *walk.strides[:-1]))]
        return Plan((Launch("elementwise", (split.groups,), (config["GROUP"],), tuple(args)),))

    def tiles(self, problem: Elementwise, config: Config, device: Device) -> Mapping[str, Sequence[int]]:
        *outer, last = problem.sizes
        tile = config["GROUP"] * config["ITEMS"] * config["VECTOR"]
        grid = tile * max(1, config["GROUPS_PER_UNIT"] * device.compute_units)
        return {**dict.fromkeys(outer, (2,)), last: (config["VECTOR"], tile, grid)}


def _header(problem: Elementwise) -> str:
    """Lists for the source to expand. Operands are numbered and constants written anew, so none is users' text."""
    formula, names = problem.formula, list(problem.walks())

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

    axes = range(len(output_walk(problem).shape) - 1)
    lists = {
        "OPERANDS(EACH)": (f"EACH({number})" for number in range(len(names))),
        "INPUTS(EACH)": (f"EACH({names.index(name)})" for name in formula.inputs),
        "OUTPUT(EACH)": [f"EACH({len(names) - 1})"],
        "OUTER_AXES(EACH, operand)": (f"EACH(operand, {axis})" for axis in axes),
        "FORMULA(VALUE)": [code(formula.term)],
    }
    return "".join(f"#define {name} {' '.join(items)}\n" for name, items in lists.items())
