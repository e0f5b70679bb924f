"""What follows from a config of the Hopper family: warpgroups, registers, shared memory and the grid."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cache, cached_property
from typing import NamedTuple

from tilewright.kernels.device import Device
from tilewright.kernels.dtypes import FP8, size_of
from tilewright.kernels.family import Config
from tilewright.kernels.gemm.cuda.extra_launches import Matrix, Output, operands
from tilewright.kernels.grouped_gemm.problem import AnyGemm, most_tile_rows
from tilewright.kernels.plan import ceil_div, round_up

_STAGE_ALIGNMENT = 1024
_TABLE_GROUPS = 192  # the table of groups grows in such steps, so that problems share binaries
_RESERVED_BYTES = 1024  # that the system adds to every block

_OWN_INBOX_BYTES = 32 * 1024
_MOST_STAGES = 16
_MOST_CLUSTER = 8
_MOST_WIDTHS = 12
_REGISTERS = 65536  # of one SM
_SPARE_REGISTERS = 32  # that a consumer needs beside its accumulators
# By the number of consumers: a thread's registers at launch, and with those that the producer can give up.
_EVEN_REGISTERS = {1: 255, 2: 168, 3: 128}
_MOST_REGISTERS = {1: 255, 2: 240, 3: 160}


class Epilogue(IntEnum):
    DIRECT = 0  # from the registers
    STAGED = 1  # through shared memory, and by TMA where C is aligned
    DEFERRED = 2  # likewise, during the next tile's products
    IN_RING = 3  # staged in the ring itself, by a block that has only one tile


class Stream(IntEnum):
    """The operand that L2 is told to drop first. That pays where it is large, and read once or by neighbours only."""

    NEITHER = 0
    A = 1
    B = 2


@dataclass(frozen=True, eq=False)
class Block:
    """One block. It depends on no size of the problem, and `of` gives equal blocks as one object."""

    tile_m: int
    tile_n: int
    panels: int  # of 128 bytes of k, in a stage
    pingpong: bool
    cluster_m: int
    cluster_n: int
    split: int
    epilogue: int
    swap: bool
    stream_k: bool
    x_from_registers: bool
    width_unit: int
    promoted_n: int  # the columns that FP8 sums apart and then promotes, or 0
    in_flight: int  # so many of those at once
    narrow_output: bool  # it writes 16-bit values
    interleaved: bool  # it applies SwiGLU
    residual: bool
    block_scaled: bool
    row_scaled: bool
    tensor_scaled: bool
    bias: bool
    group_table_bytes: int

    @classmethod
    def of(cls, problem: AnyGemm, config: Config) -> "Block":
        tile = config["TILE_M"], config["TILE_N"], config["TILE_K"] // panel_k(problem)
        cluster = config["CLUSTER_M"], config["CLUSTER_N"], config["SPLIT"]
        output = output_of(problem, config)
        return _shared_block(
            *tile,
            bool(config["PINGPONG"]),
            *cluster,
            config["EPILOGUE"],
            bool(config["SWAP"]),
            bool(config.get("STREAM_K")),
            bool(config.get("X_FROM_REGISTERS")),
            config.get("WIDTH_UNIT", 0),
            _promoted_n(problem, config["TILE_N"]),
            config.get("IN_FLIGHT", 1),
            size_of(problem.out_dtype) == 2 and not output.two_pass,
            output.interleaved,
            bool(problem.residual) and not output.two_pass,
            *(problem.scale == kind for kind in ("block", "row", "tensor")),
            bool(problem.bias),
            8 * round_up(problem.groups, _TABLE_GROUPS),
        )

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
    def output_columns(self) -> int:
        """The columns of D that the block writes. Two interleaved ones count as one."""
        return self.tile_n // self.split // (2 if self.interleaved and not self.swap else 1)

    @cached_property
    def chunk_columns(self) -> int:
        """Of the pieces in which a staged epilogue writes, or 0 if the block has too few columns for that."""
        return next(width for width in (64, 32, 16, 0) if width <= self.output_columns)

    @cached_property
    def accumulators(self) -> int:
        """The accumulators of one thread."""
        return self.tile_m * self.tile_n // (128 if self.pingpong else 128 * self.consumers)

    @cached_property
    def registers(self) -> int:
        holds = self.epilogue == Epilogue.DEFERRED or (self.residual and self.epilogue != Epilogue.DIRECT)
        held = self.accumulators * self.output_columns // self.tile_n // 2 + 8 if holds else 0
        scales = self.promoted_n // 4 if self.block_scaled and self.swap else 0
        x = 32 * self.accumulators // self.tile_n + 8 if self.x_from_registers else 0
        return self.accumulators + self.in_flight * self.promoted_n // 2 + x + scales + held + _SPARE_REGISTERS

    @cached_property
    def consumer_registers(self) -> int:
        """What a consumer takes by setmaxnreg, or 0 if it has enough without."""
        if self.consumers == 1 or self.registers + 16 <= _EVEN_REGISTERS[self.consumers]:
            return 0
        return 232 if self.consumers == 2 and self.registers <= 232 else _MOST_REGISTERS[self.consumers]

    @cached_property
    def threads(self) -> int:
        return 128 * self.consumers + (128 if self.consumer_registers else 64 if self.block_scaled else 32)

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

    def most_stages(self, shared_bytes: int) -> int:
        room = shared_bytes - self.epilogue_bytes
        stages = min(_MOST_STAGES, room // self.stage_bytes)
        return stages - (self.header_bytes(stages) + stages * self.stage_bytes > room)

    def lead(self, config: Config, stages: int) -> int:
        """The steps by which one consumer ends a tile before the other. Each must fill the tensor cores alone."""
        if self.consumers != 2 or self.pingpong or self.promoted_n or self.x_from_registers or self.group_table_bytes:
            return 0
        own_buffers = self.epilogue in (Epilogue.STAGED, Epilogue.DEFERRED)
        return min(int(config.get("LEAD", 0)), stages - 1) if own_buffers else 0

    def header_bytes(self, stages: int) -> int:
        """The barriers, the table of groups, the stages' block scales and the epilogue's vectors."""
        rows_a, rows_b = (self.tile_n, self.tile_m) if self.swap else (self.tile_m, self.tile_n)
        scale_bytes = self.panels * (4 * rows_a + 8 * ceil_div(rows_b, 16)) if self.block_scaled else 0
        fixed_bytes = 16 + self.group_table_bytes + self.consumers * self.vector_bytes
        return round_up(fixed_bytes + stages * (16 + scale_bytes), _STAGE_ALIGNMENT)

    @cached_property
    def vector_bytes(self) -> int:
        """For one consumer's scales and bias, as hopper_vectors.cuh lays them out."""
        if self.epilogue == Epilogue.DIRECT:
            return 0
        down, across = 128 * self.accumulators // self.tile_n, self.tile_n // self.split
        return (
            16 * self.tensor_scaled
            + 4 * (down + across) * self.row_scaled
            + 2 * (down if self.swap else across) * self.bias
        )

    def shared_bytes(self, stages: int) -> int:
        return self.header_bytes(stages) + max(self.epilogue_bytes + stages * self.stage_bytes, self._ending_bytes)

    @cached_property
    def _ending_bytes(self) -> int:
        if self.epilogue != Epilogue.IN_RING:
            return self.inbox_bytes
        return self.inbox_bytes + 2 * self.tile_m * round_up(self.output_columns, self.chunk_columns)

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

    @property
    def _can_narrow(self) -> bool:
        """Whether a group's tiles can be narrowed in steps of `width_unit`. Each width has its own wgmma.

        With FP8's partial sums, ptxas would serialise those.
        """
        units, rest = divmod(self.tile_n, self.width_unit)
        along_a = self.group_table_bytes > 0 and self.swap and self.cluster_n == 1
        whole_loads = not rest and self.width_unit % (8 * self.cluster_m) == 0
        return along_a and whole_loads and 1 < units <= _MOST_WIDTHS and not self.promoted_n

    def compiles(self, *, y_transposed: bool) -> bool:
        if self.epilogue != Epilogue.DIRECT and not (self.narrow_output and self.chunk_columns):
            return False
        if self.interleaved and (
            self.epilogue != Epilogue.DIRECT if self.swap else self.tile_n % (16 * max(self.split, self.cluster_m))
        ):
            return False
        if self.promoted_n and (self.pingpong or self.promoted_n % 8 or self.tile_n % self.promoted_n):
            return False
        if self.in_flight > 1 and self.panels * self.accumulators * 2 == self.promoted_n:  # a stage is one piece
            return False
        if (self.group_table_bytes and not self.persistent) or (self.width_unit and not self._can_narrow):
            return False
        if self.stream_k and (self.pingpong or self.group_table_bytes or not self.persistent):
            return False
        if self.split > 1 and self.epilogue not in (Epilogue.DIRECT, Epilogue.IN_RING):
            return False
        if self.pingpong and (self.tile_m > 128 or not self.persistent or self.epilogue == Epilogue.DEFERRED):
            return False
        return (
            self.cluster <= _MOST_CLUSTER
            and self.registers <= _MOST_REGISTERS[self.consumers]
            # ptxas wants each wgmma to fit the registers of the launch, whatever setmaxnreg adds.
            and (self.promoted_n or self.tile_n) // 2 + _SPARE_REGISTERS <= _EVEN_REGISTERS[self.consumers]
            and self.tile_n % (8 * self.split) == 0
            and self.tile_n % (16 if y_transposed else 8 * self.cluster_m) == 0
        )


_shared_block = cache(Block)  # a search asks about thousands of configs, and far fewer blocks


class Grid(NamedTuple):
    """A problem cut up by a config. Rows and columns count the tiles of a whole cluster."""

    rows: int
    columns: int
    tiles: int
    clusters: int  # for each split of k
    steps: int
    steps_per_part: int
    stages: int

    @classmethod
    def of(cls, problem: AnyGemm, config: Config, block: Block, device: Device) -> "Grid":
        down, across = block.tile_m * block.cluster_m, block.tile_n * block.cluster_n
        if block.swap:
            rows, columns = ceil_div(problem.n, down), most_tile_rows(problem, across)
        else:
            rows, columns = most_tile_rows(problem, down), ceil_div(problem.n, across)
        tiles, steps = problem.batch * rows * columns, ceil_div(problem.k, config["TILE_K"])
        steps_per_part = ceil_div(steps, block.split * config["SLICES"])
        stages = config["STAGES"] or block.most_stages(device.shared_bytes)
        room = max(1, block.usable_units(device) * block.per_unit(stages, device) // (block.cluster * config["SLICES"]))
        # The fewest clusters that need no more waves, so that all end together.
        clusters = ceil_div(tiles, ceil_div(tiles, room)) if block.persistent else tiles
        if problem.groups or block.stream_k:  # with groups, only the device knows how many of the tiles exist
            clusters = min(tiles, room)
        return cls(rows, columns, tiles, clusters, steps, steps_per_part, stages)

    @property
    def last_full_wave(self) -> int:
        """The first tile of the wave that stream-K cuts."""
        return self.tiles - self.tiles % self.clusters - self.clusters

    @property
    def extra_steps(self) -> int:
        """Each cluster's share of the partial wave, with stream-K."""
        return ceil_div(self.tiles % self.clusters * self.steps, self.clusters)


def _promoted_n(problem: AnyGemm, tile_n: int) -> int:
    """A tile is promoted whole if the registers can hold it twice, and otherwise in halves."""
    if problem.dtype not in FP8:
        return 0
    return tile_n if tile_n <= (192 if problem.scale == "block" else 208) else tile_n // 2


def panel_k(problem: AnyGemm) -> int:
    return 128 // size_of(element_of(problem))


def element_of(problem: AnyGemm) -> str:
    """The type that lies in shared memory."""
    return "f32" if problem.compute == "tf32" else problem.compute


def along_k_only(problem: AnyGemm) -> bool:
    """wgmma transposes only 16-bit types."""
    return size_of(element_of(problem)) != 2


def output_of(problem: AnyGemm, config: Config) -> Output:
    """TMA interleaves the two halves of B in units of 8 rows, if those run along k."""
    pairs_halves = problem.gated and problem.n % 16 == 0 and (problem.trans_b or along_k_only(problem))
    return Output(problem, config["SLICES"], pairs_halves)


def readable_operands(problem: AnyGemm, swap: bool, x_from_registers: bool) -> tuple[Matrix, Matrix]:
    """A and B as the kernel reads them."""
    stored, read = _stored_transposes(problem, swap), transposes(problem, swap, x_from_registers)
    order = (1, 0) if swap else (0, 1)
    a, b = (
        each.transposed() if stored[role] and not read[role] else each.readable_as(element_of(problem))
        for each, role in zip(operands(problem), order, strict=True)
    )
    return a, b


def roles(swap: int) -> tuple[Stream, Stream]:
    """The operands that X and Y are."""
    return (Stream.B, Stream.A) if swap else (Stream.A, Stream.B)


def transposes(problem: AnyGemm, swap: bool, x_from_registers: bool) -> tuple[bool, bool]:
    """Whether the kernel reads X and Y with k outermost."""
    x, y = _stored_transposes(problem, swap)
    return (x and x_from_registers, False) if along_k_only(problem) else (x, y)


def _stored_transposes(problem: AnyGemm, swap: bool) -> tuple[bool, bool]:
    a, b = problem.trans_a, not problem.trans_b
    return (b, a) if swap else (a, b)
