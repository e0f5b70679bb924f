"""The wgmma and TMA family, for Hopper."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from tilewright.kernels.device import Device
from tilewright.kernels.dtypes import Array, size_of
from tilewright.kernels.family import Config, Family, Params
from tilewright.kernels.gemm.cuda import cost_constants, extra_launches
from tilewright.kernels.gemm.cuda.extra_launches import unsigned
from tilewright.kernels.gemm.cuda.hopper_cost import estimate_us
from tilewright.kernels.gemm.cuda.hopper_prefetch import prefetch_args
from tilewright.kernels.gemm.cuda.hopper_shape import (
    Block,
    Epilogue,
    Grid,
    along_k_only,
    element_of,
    output_of,
    panel_k,
    readable_operands,
    roles,
    transposes,
)
from tilewright.kernels.gemm.cuda.hopper_space import dense_params, grouped_params, plain_config
from tilewright.kernels.gemm.cuda.hopper_tma import TmaOperand, tensor_map
from tilewright.kernels.gemm.scales import BLOCK
from tilewright.kernels.grouped_gemm.problem import AnyGemm
from tilewright.kernels.plan import Argument, Launch, Plan, Pointer, Scratch, ceil_div
from tilewright.kernels.source import Source

_MACROS = ("TILE_M", "TILE_N", "TILE_K", "PINGPONG", "CLUSTER_M", "CLUSTER_N", "SPLIT", "SWAP")
_COUNTABLE = 2**28  # outputs so few that their blocks, in clusters of 8, surely number under 2^31
_LONGEST_STEP_NS = 10_000  # so that no pace makes a kernel seem to hang
_LONGEST_STREAM_K = 2**24  # so that the steps of a whole wave number under 2^31


class HopperGemm(Family[AnyGemm]):
    name = "gemm_wgmma"
    language = "cuda"
    source = Source.beside(__file__, "hopper.cu")
    optional_params = ("X_FROM_REGISTERS", "STREAM_K", "PREFETCH", "LEAD", "EARLY_RELEASE", "PACE")

    def unfit(self, problem: AnyGemm, device: Device) -> str | None:
        if problem.compute in ("f32", "f64"):
            return "computes only in f16, bf16, tf32 and FP8"
        return device.lacks("wgmma", "tma", "clusters")

    def params(self, problem: AnyGemm, device: Device) -> Params:
        def cost_us(config: Config) -> float:
            return self.cost_us(problem, config, device) if self.legal(problem, config, device) else math.inf

        return grouped_params(problem) if problem.groups else dense_params(problem, device, cost_us)

    def legal(self, problem: AnyGemm, config: Config, device: Device) -> bool:
        if not self._compiles(problem, config, device):
            return False
        if config.get("STREAM_K") and problem.k > _LONGEST_STREAM_K:
            return False
        if problem.batch * problem.m * problem.n >= _COUNTABLE:
            block = Block.of(problem, config)
            grid = Grid.of(problem, config, block, device)
            if max(grid.tiles, grid.clusters * block.cluster) >= 2**31:
                return False
        return output_of(problem, config).possible

    def _compiles(self, problem: AnyGemm, config: Config, device: Device) -> bool:
        """The rules that depend on no size."""
        if config["TILE_K"] % panel_k(problem) or config["BAND"] < 1:
            return False
        if any(config.get(name, 0) < 0 for name in ("PREFETCH", "LEAD", "PACE")):
            return False
        block = Block.of(problem, config)
        x_transposed, y_transposed = transposes(problem, block.swap, block.x_from_registers)
        if block.x_from_registers and not (problem.compute == "tf32" and x_transposed):
            return False
        if block.stream_k and config["SLICES"] > 1:
            return False
        return _fits(block, y_transposed, config["STAGES"], device.shared_bytes)

    def safe(self, problem: AnyGemm, device: Device) -> Config:
        params = self.params(problem, device)
        if problem.k > 2**14 and len(params["SLICES"]) > 1:
            changes = {"SLICES": params["SLICES"][-1]}
        else:
            changes = {"EPILOGUE": params["EPILOGUE"][0]}
        return plain_config(problem) | {"TILE_K": params["TILE_K"][0]} | changes

    def cost_us(self, problem: AnyGemm, config: Config, device: Device) -> float:
        return estimate_us(problem, config, device, cost_constants.of(device))

    def estimator(self, configs: Sequence[Config], device: Device) -> Callable[[Sequence[AnyGemm]], Array | None]:
        from tilewright.kernels.gemm.cuda.hopper_estimator import Estimator  # here, since it loads NumPy

        return Estimator(configs, device, cost_constants.of(device), self._compiles)

    def defines(self, problem: AnyGemm, config: Config, device: Device) -> Config:
        block = Block.of(problem, config)
        trans_x, trans_y = transposes(problem, block.swap, block.x_from_registers)
        (x, y), stages = roles(config["SWAP"]), config["STAGES"] or block.most_stages(device.shared_bytes)
        return {
            **{name: config[name] for name in _MACROS},
            "DATA": problem.dtype,
            "ELEMENT": element_of(problem),
            **output_of(problem, config).defines,
            "TRANS_X": trans_x,
            "TRANS_Y": trans_y,
            "STREAM_X": config["STREAM"] == x,
            "STREAM_Y": config["STREAM"] == y,
            "TRANSPOSES": along_k_only(problem) and problem.layout != "nt",
            "STREAM_K": block.stream_k,
            "PREFETCH": config.get("PREFETCH", 0),
            "LEAD": block.lead(config, stages),
            "EARLY_RELEASE": bool(config.get("EARLY_RELEASE")) and not (block.promoted_n or block.x_from_registers),
            "PERSISTENT": block.persistent,
            "BY_TMA": _by_tma(problem, block),
            "STAGES": stages,
            "CONSUMERS": block.consumers,
            "CONSUMER_REGISTERS": block.consumer_registers,
            "STAGED": block.epilogue != Epilogue.DIRECT,
            "DEFERRED": block.epilogue == Epilogue.DEFERRED,
            "EPILOGUE_BYTES": block.epilogue_bytes,
            "HEADER_BYTES": block.header_bytes(stages),
            "GROUP_TABLE_BYTES": block.group_table_bytes,
            "X_FROM_REGISTERS": block.x_from_registers,
            "PROMOTED_N": block.promoted_n,
            "IN_FLIGHT": block.in_flight,
            "VECTOR_BYTES": block.vector_bytes,
            "WIDTH_UNIT": block.width_unit,
            "SCALE_RUN": _scale_run(problem, block),
        }

    def tiles(self, problem: AnyGemm, config: Config, device: Device) -> Mapping[str, Sequence[int]]:
        block = Block.of(problem, config)
        rows, columns = ("n", "m") if config["SWAP"] else ("m", "n")
        return {
            rows: sorted({block.tile_m, block.tile_m * block.cluster_m}),
            columns: sorted({block.tile_n, block.tile_n * block.cluster_n}),
            "k": [config["TILE_K"], config["TILE_K"] * max(4, block.split * config["SLICES"])],
        }

    def launches(self, problem: AnyGemm, config: Config, device: Device) -> Plan:
        block, output = Block.of(problem, config), output_of(problem, config)
        grid, c = Grid.of(problem, config, block, device), output.matrix
        x, y = _tma_operands(problem, block)
        loaded_bytes = block.panels * (x.panel_bytes + y.panel_bytes)
        if block.width_unit:  # the kernel adds the bytes of Y
            y, loaded_bytes = replace(y, tile=block.width_unit, whole_box=True), block.panels * x.panel_bytes
        chunk = (64, block.chunk_columns) if block.swap else (block.chunk_columns, 64)
        maps = [x.map, y.map]
        maps.append(tensor_map(c, chunk) if _by_tma(problem, block) else maps[0])
        handover = _handover(block, grid)
        args: tuple[Argument, ...] = (
            *prefetch_args(x, y, config, block, grid, device),
            *unsigned(grid.steps, grid.steps_per_part, loaded_bytes),
            *unsigned(*_tile_order(grid, config["BAND"]), x.last_start, y.last_start, problem.groups or problem.batch),
            *unsigned(_step_ns(problem, config, block, grid, device), problem.m, c.length, c.ld),
            Pointer(c.buffer),
            *maps,
            *unsigned(ceil_div(problem.k, BLOCK)),
            extra_launches.offsets_arg(problem),
            *extra_launches.epilogue_args(problem),
            *(unsigned(grid.last_full_wave, grid.extra_steps) if handover else unsigned(0, 0)),
            *([Pointer(each.name) for each in handover] if handover else (extra_launches.NULL,) * 2),
        )
        groups = (grid.clusters * block.cluster, output.splits)
        product = Launch("gemm", groups, (block.threads,), args, block.shared_bytes(grid.stages))
        read = (y.matrix, x.matrix) if block.swap else (x.matrix, y.matrix)
        plan = extra_launches.surround(product, read, output, overlap=True)
        return replace(plan, scratch=plan.scratch + handover)


@lru_cache(maxsize=2**16)
def _fits(block: Block, y_transposed: bool, stages: int, shared_bytes: int) -> bool:
    """Whether a block compiles, and its ring fits the shared memory. A ring of 0 stages has as many as fit."""
    if not block.compiles(y_transposed=y_transposed):
        return False
    most_stages = block.most_stages(shared_bytes)
    stages = stages or most_stages
    return 2 <= stages <= most_stages and block.shared_bytes(stages) <= shared_bytes


def _tile_order(grid: Grid, band: int) -> tuple[int, ...]:
    """Return the rows, columns and band of hopper_schedule.cuh's `Schedule`, and its `Reciprocals`."""
    band = min(band, grid.rows)
    divisors = grid.rows * grid.columns, band * grid.columns, band, (grid.rows - 1) % band + 1
    return grid.rows, grid.columns, band, *((2**31 - 1) // each for each in divisors)


def _step_ns(problem: AnyGemm, config: Config, block: Block, grid: Grid, device: Device) -> int:
    """Return the time of a step, if all blocks together read the operands once at `PACE` GB/s.

    It is 0 without a pace, and for several waves of blocks, where a paced one would hold up its successor.
    """
    if not (bytes_per_ns := config.get("PACE", 0)):
        return 0
    at_once = block.usable_units(device) * block.per_unit(grid.stages, device)
    if grid.clusters * block.cluster * config["SLICES"] > at_once:
        return 0
    operand_bytes = problem.batch * (problem.m + problem.n) * problem.k * size_of(element_of(problem))
    steps = ceil_div(grid.tiles, grid.clusters) * grid.steps_per_part
    return min(operand_bytes // (bytes_per_ns * steps), _LONGEST_STEP_NS)


def _handover(block: Block, grid: Grid) -> tuple[Scratch, ...]:
    """Return stream-K's buffers: a tile of accumulators for each block, and a flag for each of its consumer warps."""
    if not block.stream_k:
        return ()
    blocks = grid.clusters * block.cluster
    accumulators = Scratch("handed_over", 4 * blocks * block.tile_m * block.tile_n)
    return accumulators, Scratch("flags", 4 * blocks * 4 * block.consumers, counter=True)


def _tma_operands(problem: AnyGemm, block: Block) -> tuple[TmaOperand, TmaOperand]:
    """Return X and Y."""
    a, b = readable_operands(problem, block.swap, block.x_from_registers)
    trans_x, trans_y = transposes(problem, block.swap, block.x_from_registers)
    x = TmaOperand(b if block.swap else a, block.tile_m, block.cluster_n, trans_x)
    y = TmaOperand(a if block.swap else b, block.tile_n, block.cluster_m, trans_y)
    of_b: dict[str, Any] = {"interleaved": block.interleaved, "start_unit": _scale_run(problem, block)}
    return (replace(x, **of_b), y) if block.swap else (x, replace(y, **of_b))


def _scale_run(problem: AnyGemm, block: Block) -> int:
    """Tiles of B start at multiples of this, so that a run of so many rows has one block scale, or one in each half."""
    if not block.block_scaled:
        return 16 if block.interleaved else 8
    rows = block.tile_m if block.swap else block.tile_n
    return math.gcd(rows, 2 * BLOCK, problem.n) if block.interleaved else math.gcd(rows, BLOCK)


def _by_tma(problem: AnyGemm, block: Block) -> bool:
    """TMA stores whole 16 bytes, so it would write past a row that ends between them."""
    return block.epilogue != Epilogue.DIRECT and (problem.ldc | problem.out_n) % 8 == 0
