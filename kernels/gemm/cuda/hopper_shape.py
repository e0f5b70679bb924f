"""What follows from a config of the Hopper family: warpgroups, registers, shared memory and the grid."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cache, cached_property
from typing import NamedTuple

from tilewright.kernels.device import Device
from tilewright.kernels.family import Config
from tilewright.kernels.gemm.cuda.passes import Matrix, factors
from tilewright.kernels.gemm.problem import Gemm
from tilewright.kernels.plan import ceil_div, round_up

_BARRIER_BYTES = 1024
_RESERVED_BYTES = 1024  # that the system adds to every block

_OWN_INBOX_BYTES = 32 * 1024
_MOST_STAGES = 16
_MOST_CLUSTER = 8
_REGISTERS = 65536  # of one SM
_SPARE_REGISTERS = 32  # that a consumer needs beside its sums
# By the number of consumers: a thread's registers at launch, and with those that the producer can give up.
_EVEN_REGISTERS = {1: 255, 2: 168, 3: 128}
_MOST_REGISTERS = {1: 255, 2: 240, 3: 160}


class Epilogue(IntEnum):
    DIRECT = 0  # from the registers
    STAGED = 1  # through shared memory, and by TMA where C is aligned
    DEFERRED = 2  # likewise, during the next tile's products
    IN_RING = 3  # staged in the ring itself, by a block that has only one tile


class Stream(IntEnum):
    """The factor that L2 is told to drop first. That pays where it is large, and read once or by neighbours only."""

    NEITHER = 0
    A = 1
    B = 2


@dataclass(frozen=True)
class Block:
    """One block. It depends on no size of the problem."""

    tile_m: int
    tile_n: int
    panels: int  # of 128 bytes of k, in a stage
    pingpong: bool
    cluster_m: int
    cluster_n: int
    split: int
    epilogue: int

    @classmethod
    def of(cls, problem: Gemm, config: Config) -> "Block":
        tile = config["TILE_M"], config["TILE_N"], config["TILE_K"] // panel_k(problem)
        cluster = config["CLUSTER_M"], config["CLUSTER_N"], config["SPLIT"]
        return _shared_block(*tile, bool(config["PINGPONG"]), *cluster, config["EPILOGUE"])

    @cached_property
    def consumers(self) -> int:
        return 2 if self.pingpong or self.tile_m == 256 else self.tile_m // 64

    @cached_property
    def cluster(self) -> int:
        return self.cluster_m * self.cluster_n * self.split

    @cached_property
    def persistent(self) -> bool:
        return self.split == 1 and self.epilogue != Epilogue.IN_RING

    @cached_property
    def chunk_columns(self) -> int:
        """Of the pieces in which a staged epilogue writes, or 0 if the block has too few columns for that."""
        return next(width for width in (64, 32, 16, 0) if width <= self.tile_n // self.split)

    @cached_property
    def sums(self) -> int:
        """Accumulators of a thread."""
        return self.tile_m * self.tile_n // (128 if self.pingpong else 128 * self.consumers)

    @cached_property
    def registers(self) -> int:
        held = self.sums // 2 + 8 if self.epilogue == Epilogue.DEFERRED else 0
        return self.sums + held + _SPARE_REGISTERS

    @cached_property
    def consumer_registers(self) -> int:
        """What a consumer takes by setmaxnreg, or 0 if it has enough without."""
        if self.consumers == 1 or self.registers + 16 <= _EVEN_REGISTERS[self.consumers]:
            return 0
        return 232 if self.consumers == 2 and self.registers <= 232 else _MOST_REGISTERS[self.consumers]

    @cached_property
    def threads(self) -> int:
        return 128 * self.consumers + (128 if self.consumer_registers else 32)

    @cached_property
    def stage_bytes(self) -> int:
        return 128 * (self.tile_m + self.tile_n) * self.panels

    @cached_property
    def inbox_bytes(self) -> int:
        """For the sums that the blocks of a split send to each other."""
        return 0 if self.split == 1 else 4 * self.tile_m * self.tile_n

    @cached_property
    def epilogue_bytes(self) -> int:
        if self.epilogue in (Epilogue.STAGED, Epilogue.DEFERRED):
            return self.consumers * 2 * 128 * self.chunk_columns
        return self.inbox_bytes if self.inbox_bytes <= _OWN_INBOX_BYTES else 0

    def most_stages(self, device: Device) -> int:
        return min(_MOST_STAGES, (device.shared_bytes - _BARRIER_BYTES - self.epilogue_bytes) // self.stage_bytes)

    def shared_bytes(self, stages: int) -> int:
        return _BARRIER_BYTES + max(self.epilogue_bytes + stages * self.stage_bytes, self._ending_bytes)

    @cached_property
    def _ending_bytes(self) -> int:
        if self.epilogue != Epilogue.IN_RING:
            return self.inbox_bytes
        return self.inbox_bytes + 2 * self.tile_m * round_up(self.tile_n // self.split, self.chunk_columns)

    def usable_units(self, device: Device) -> int:
        """A cluster lies within one group of SMs, and clusters of more than two leave some of each group over."""
        return device.compute_units if self.cluster <= 2 else device.compute_units * 10 // 11

    def per_unit(self, stages: int, device: Device) -> int:
        """How many blocks an SM holds at once."""
        if self._most_by_registers == 1:
            return 1
        by_memory = (device.shared_bytes + _RESERVED_BYTES) // (self.shared_bytes(stages) + _RESERVED_BYTES)
        return min(by_memory, self._most_by_registers) or 1

    @cached_property
    def _most_by_registers(self) -> int:
        block_registers = 128 * (self.consumers + 1) * (self.registers + 16)
        return 1 if self.consumer_registers else max(1, _REGISTERS // block_registers)

    def compiles(self, *, y_transposed: bool, narrow_output: bool) -> bool:
        if self.epilogue != Epilogue.DIRECT and not (narrow_output and self.chunk_columns):
            return False
        if self.split > 1 and self.epilogue not in (Epilogue.DIRECT, Epilogue.IN_RING):
            return False
        if self.pingpong and (self.tile_m > 128 or not self.persistent or self.epilogue == Epilogue.DEFERRED):
            return False
        return (
            self.cluster <= _MOST_CLUSTER
            and self.registers <= _MOST_REGISTERS[self.consumers]
            # ptxas wants each wgmma to fit the registers of the launch, whatever setmaxnreg adds.
            and self.tile_n // 2 + _SPARE_REGISTERS <= _EVEN_REGISTERS[self.consumers]
            and self.tile_n % (8 * self.split) == 0
            and self.tile_n % (16 if y_transposed else 8 * self.cluster_m) == 0
        )


_shared_block = cache(Block)  # a search asks about thousands of configs, and far fewer blocks


class Grid(NamedTuple):
    """A problem cut up by a config. Rows and columns count the tiles of a whole cluster."""

    rows: int
    columns: int
    tiles: int
    clusters: int  # for each slice of k
    steps: int
    steps_per_part: int
    stages: int

    @classmethod
    def of(cls, problem: Gemm, config: Config, block: Block, device: Device) -> "Grid":
        height, width = sides(problem, config["SWAP"])
        rows, columns = (
            ceil_div(height, block.tile_m * block.cluster_m),
            ceil_div(width, block.tile_n * block.cluster_n),
        )
        tiles, steps = problem.batch * rows * columns, ceil_div(problem.k, config["TILE_K"])
        steps_per_part = ceil_div(steps, block.split * config["SLICES"])
        stages = config["STAGES"] or block.most_stages(device)
        room = max(1, block.usable_units(device) * block.per_unit(stages, device) // (block.cluster * config["SLICES"]))
        # The fewest clusters that need no more waves, so that all end together.
        clusters = ceil_div(tiles, ceil_div(tiles, room)) if block.persistent else tiles
        return cls(rows, columns, tiles, clusters, steps, steps_per_part, stages)


def panel_k(problem: Gemm) -> int:
    return 32 if problem.compute == "tf32" else 64


def readable_factors(problem: Gemm) -> tuple[Matrix, Matrix]:
    """A and B as the kernel reads them. wgmma takes tf32 only along k."""
    a, b = factors(problem)
    if problem.compute != "tf32":
        return a.readable_as(problem.compute), b.readable_as(problem.compute)
    return (
        a.transposed() if problem.trans_a else a.readable_as("f32"),
        b.readable_as("f32") if problem.trans_b else b.transposed(),
    )


def sides(problem: Gemm, swap: int) -> tuple[int, int]:
    """The rows of X and of Y."""
    return (problem.n, problem.m) if swap else (problem.m, problem.n)


def roles(swap: int) -> tuple[Stream, Stream]:
    """The factors that X and Y are."""
    return (Stream.B, Stream.A) if swap else (Stream.A, Stream.B)


def transposes(problem: Gemm, swap: int) -> tuple[bool, bool]:
    """Whether the kernel reads X and Y with k outermost."""
    if problem.compute == "tf32":
        return False, False
    a, b = problem.trans_a, not problem.trans_b
    return (b, a) if swap else (a, b)
