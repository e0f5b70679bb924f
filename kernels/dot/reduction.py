"""The dot family's parameters and launches, which its CUDA and OpenCL sources share."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

from tilewright.kernels.device import Device
from tilewright.kernels.dot.problem import Dot
from tilewright.kernels.dtypes import size_of
from tilewright.kernels.family import Config, Family
from tilewright.kernels.plan import Argument, HostSum, Launch, Plan, Pointer, Scalar, Scratch, ceil_div


class Combine(IntEnum):
    """How the groups' sums become one. All but atomics add them in a fixed order, and so repeat to the bit."""

    SECOND_LAUNCH = 0
    LAST_GROUP = 1
    ATOMICS = 2
    COLLECTOR = 3  # one more group, which waits for the others' sums
    HOST = 4


_LATENCY_US = 0.4  # a round trip to memory
_COMBINE_US = {
    Combine.SECOND_LAUNCH: 2.6,
    Combine.LAST_GROUP: 1.2,
    Combine.ATOMICS: 0.7,
    Combine.COLLECTOR: 0.6,
    Combine.HOST: 20.0,
}


@dataclass(frozen=True)
class Split:
    """How the vectors are divided among the groups. A group loads a tile at once, and takes at most `rounds` tiles."""

    groups: int
    rounds: int
    combine: Combine | None  # a single group has nothing to combine

    @classmethod
    def of(cls, problem: Dot, config: Config, device: Device) -> "Split":
        tiles = ceil_div(problem.n, tile_length(config))
        places = config["GROUPS_PER_UNIT"] * device.compute_units - (config["COMBINE"] == Combine.COLLECTOR)
        rounds = ceil_div(tiles, max(1, places))
        groups = ceil_div(tiles, rounds)
        return cls(groups, rounds, Combine(config["COMBINE"]) if groups > 1 else None)


def tile_length(config: Config) -> int:
    return int(config["GROUP"] * config["ITEMS"] * config["VECTOR"])


def contiguous(problem: Dot) -> bool:
    """Whether vector loads can be used. Two increments of −1 pair the same elements as two of 1."""
    return problem.incx == problem.incy and abs(problem.incx) == 1


def gpu_cost_us(problem: Dot, config: Config, device: Device) -> float:
    """Estimate a call's time on an H100: a launch, the slowest of three limits on streaming, and the reductions."""
    split, vector_bytes = Split.of(problem, config, device), config["VECTOR"] * size_of(problem.dtype)
    resident = device.compute_units * min(1024 // config["GROUP"], 32)
    by_memory = problem.moved_bytes / (24_600 * device.compute_units)
    by_unit = problem.moved_bytes / (130_000 * min(split.groups, device.compute_units))
    by_latency = (ceil_div(split.groups, resident) * split.rounds - 1) * _LATENCY_US
    # Narrow loads and compensation cost a little, and so do long runs, at whose end some units are idle.
    overhead = 16 / vector_bytes - 1 + config["KAHAN"] + 0.1 * config["CHUNKED"] + min(1, split.rounds / 200)
    streaming = (max(by_memory, by_unit, by_latency) + 0.01 * by_latency) * (1 + 0.01 * overhead)
    reducing = (0.015 if config["SHUFFLE"] else 0.04) * config["GROUP"].bit_length() + 0.002 * config["ACCUMULATORS"]
    combining = 0.0 if split.combine is None else _COMBINE_US[split.combine] + reducing
    if split.combine == Combine.COLLECTOR:  # it polls while the others stream
        streaming = max(streaming, (ceil_div(split.groups, config["GROUP"]) - 1) * _LATENCY_US)
    elif split.combine != Combine.ATOMICS:
        combining += split.groups / config["GROUP"] * _LATENCY_US / 2
    # These launch just what another config does, so they go to the back.
    repeats = config["GROUPS_PER_UNIT"] > 0 and (split.groups == 1 or (split.rounds == 1 and config["CHUNKED"]))
    return float(3.9 + streaming + reducing + combining) * (1.2 if repeats else 1)


class Reduction(Family[Dot]):
    """The base of the dot families.

    GROUP work-items each load ITEMS vectors of VECTOR elements at once, and add them into ACCUMULATORS sums.

    GROUPS_PER_UNIT caps the groups (0: a single one), which take the tiles in turn or in CHUNKED runs.
    A group reduces by shuffles of width SHUFFLE, or by a tree in local memory if that is 0.
    """

    clears_output = False  # whether the kernel itself zeroes the output before it adds atomically

    @abstractmethod
    def can_run(self, problem: Dot, config: Config, device: Device) -> bool:
        """Whether the config meets the back end's own rules, beyond those in `legal`."""

    def legal(self, problem: Dot, config: Config, device: Device) -> bool:
        return (
            config["SHUFFLE"] <= config["GROUP"] <= device.max_group_size
            and config["SHUFFLE"] in (0, *device.sub_group_sizes)
            and (config["VECTOR"] == 1 or contiguous(problem))
            # A single group is the same kernel whatever these two say, so it is listed once.
            and (config["GROUPS_PER_UNIT"] > 0 or (config["COMBINE"] == Combine.LAST_GROUP and config["CHUNKED"]))
            and self.can_run(problem, config, device)
        )

    def defines(self, problem: Dot, config: Config, device: Device) -> Config:
        compiled = {name: value for name, value in config.items() if name not in ("GROUPS_PER_UNIT", "CHUNKED")}
        return {**compiled, "DTYPE": problem.dtype.upper(), "STRIDED": not contiguous(problem)}

    def launches(self, problem: Dot, config: Config, device: Device) -> Plan:
        split, group = Split.of(problem, config, device), (config["GROUP"],)
        tile = config["GROUP"] * config["ITEMS"]
        group_step, round_step = (split.rounds * tile, tile) if config["CHUNKED"] else (tile, split.groups * tile)
        sizes = (problem.n, problem.incx, problem.incy, group_step, round_step)
        args: tuple[Argument, ...] = (
            *map(Pointer, ("x", "y", "out", "partials", "counter")),
            *(Scalar(size, "i64") for size in sizes),
            Scalar(split.rounds),
        )
        collecting = split.combine == Combine.COLLECTOR
        launches = [Launch("dot_product", (split.groups + collecting,), group, args)]
        if split.combine == Combine.SECOND_LAUNCH:
            launches.append(
                Launch("dot_finish", (1,), group, (Pointer("partials"), Pointer("out"), Scalar(split.groups)))
            )
        partials = Scratch("partials", split.groups * size_of(problem.out_dtype), counter=collecting)
        if split.combine == Combine.ATOMICS and self.clears_output:
            return Plan(tuple(launches), (partials, Scratch("counter", 8, counter=True)), unordered=True)
        zeroed = ("out",) if split.combine == Combine.ATOMICS else ()
        host_sum = HostSum("partials", "out", problem.out_dtype) if split.combine == Combine.HOST else None
        return Plan(tuple(launches), (partials, Scratch("counter", 4, counter=True)), zeroed, host_sum)

    def tiles(self, problem: Dot, config: Config, device: Device) -> Mapping[str, Sequence[int]]:
        tile, places = tile_length(config), max(1, config["GROUPS_PER_UNIT"] * device.compute_units)
        grid = max(1, places - (config["COMBINE"] == Combine.COLLECTOR)) * tile
        return {"n": (config["VECTOR"], tile, grid)}
