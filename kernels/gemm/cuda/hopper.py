"""The wgmma and TMA family, for Hopper."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tilewright.kernels.device import Device
from tilewright.kernels.dtypes import FP8, size_of
from tilewright.kernels.family import Config, Family, Params
from tilewright.kernels.gemm.cuda import passes, rates
from tilewright.kernels.gemm.cuda.hopper_cost import Estimate
from tilewright.kernels.gemm.cuda.hopper_shape import (
    Block,
    Epilogue,
    Grid,
    Stream,
    along_k_only,
    element_of,
    output_of,
    panel_k,
    readable_operands,
    roles,
    transposes,
)
from tilewright.kernels.gemm.cuda.hopper_tma import TmaOperand, tensor_map
from tilewright.kernels.gemm.scales import BLOCK
from tilewright.kernels.grouped_gemm.problem import AnyGemm
from tilewright.kernels.plan import Argument, Launch, Plan, Pointer, ceil_div
from tilewright.kernels.source import Source

_MACROS = ("TILE_M", "TILE_N", "TILE_K", "PINGPONG", "CLUSTER_M", "CLUSTER_N", "SPLIT", "SWAP")
_FITTED_WIDTHS = 6
_COUNTABLE = 2**28  # outputs so few that their blocks, in clusters of 8, surely number under 2^31


class HopperGemm(Family[AnyGemm]):
    name = "gemm_wgmma"
    language = "cuda"
    source = Source.beside(__file__, "hopper.cu")

    def unfit(self, problem: AnyGemm, device: Device) -> str | None:
        if problem.compute in ("f32", "f64"):
            return "computes only in f16, bf16, tf32 and FP8"
        return device.lacks("wgmma", "tma", "clusters")

    def params(self, problem: AnyGemm, device: Device) -> Params:
        """Splitting k pays only with too few tiles for the SMs, and overlapping tiles only with more than enough."""
        tiles = problem.batch * ceil_div(problem.m, 128) * ceil_div(problem.n, 128)
        if problem.groups:
            tiles = max(tiles, device.compute_units)
        few, very_few = tiles < device.compute_units, tiles < 16
        short, one_panel = min(_usual_rows(problem), problem.n), panel_k(problem)
        splits = [count for count in rates.split_k_counts(problem, device) if count * tiles <= device.compute_units]
        splits = [1, *splits[1:][-3:]] if very_few else [1]
        epilogues = [Epilogue.IN_RING] if few else [Epilogue.IN_RING, Epilogue.STAGED, Epilogue.DEFERRED]
        if problem.groups:
            epilogues.remove(Epilogue.IN_RING)
        if size_of(problem.out_dtype) != 2 or output_of(problem, _plain(problem)).two_pass:
            epilogues = [Epilogue.DIRECT]
        elif len(splits) > 1 or short <= (64 if problem.gated or problem.groups else 16):
            epilogues.append(Epilogue.DIRECT)
        promotion = {"PIECES": (1, 2), "IN_FLIGHT": (1, 2), "TURNS": (0, 1)} if problem.dtype in FP8 else {}
        return promotion | {
            "SWAP": (0, 1),
            "TILE_M": (64, 128, 256) if short <= 64 or very_few else (64, 128, 192, 256),
            "TILE_N": self._widths(problem, device, epilogues[0] if few or len(epilogues) == 1 else Epilogue.STAGED),
            "TILE_K": (one_panel, 2 * one_panel) if few or short <= 64 else (one_panel,),
            "STAGES": (0, 4),
            "PINGPONG": (0,) if few or short <= 64 or problem.dtype in FP8 else (0, 1),
            "CLUSTER_M": (1,) if very_few else (1, 2),
            "CLUSTER_N": (1,) if very_few else (1, 2),
            "SPLIT": (1, 2, 4, 8) if tiles <= 64 else (1, 2) if few else (1,),
            "SLICES": splits,
            "EPILOGUE": [int(epilogue) for epilogue in epilogues],
            "BAND": (8,) if few or short <= 512 else (8, 16),
            "STREAM": [int(stream) for stream in _streams(problem)],
        }

    def _widths(self, problem: AnyGemm, device: Device, epilogue: Epilogue) -> list[int]:
        """Of the 32 values of TILE_N, those that fill the SMs best in a plain config, and the powers of two."""
        costs_us: dict[int, float] = {}
        plain = _plain(problem) | {"EPILOGUE": epilogue}
        for swap, height, width, split in itertools.product((0, 1), (64, 128, 256), range(16, 257, 8), (1, 2)):
            config = plain | {"SWAP": swap, "TILE_M": height, "TILE_N": width, "SPLIT": split}
            if self.legal(problem, config, device):
                costs_us[width] = min(costs_us.get(width, math.inf), self.cost_us(problem, config, device))
        narrowest = min(64, 1 << (max(8, min(_usual_rows(problem), problem.n)) - 1).bit_length())
        return sorted({narrowest, 64, 128, 256, *sorted(costs_us, key=costs_us.__getitem__)[:_FITTED_WIDTHS]})

    def legal(self, problem: AnyGemm, config: Config, device: Device) -> bool:
        if config["TILE_K"] % panel_k(problem):
            return False
        block = Block.of(problem, config)
        if not block.compiles(y_transposed=transposes(problem, config["SWAP"])[1]):
            return False
        if config.get("TURNS") and (block.consumers != 2 or problem.groups or block.in_flight > 1):
            return False
        if block.in_flight > 1 and block.panels * block.accumulators * 2 == block.promoted_n:
            return False
        most_stages = block.most_stages(device)
        stages = config["STAGES"] or most_stages
        if not (2 <= stages <= most_stages and block.shared_bytes(stages) <= device.shared_bytes):
            return False
        if problem.batch * problem.m * problem.n >= _COUNTABLE:
            grid = Grid.of(problem, config, block, device)
            if max(grid.tiles, grid.clusters * block.cluster) >= 2**31:
                return False
        return output_of(problem, config).possible

    def safe(self, problem: AnyGemm, device: Device) -> Config:
        params = self.params(problem, device)
        if problem.k > 2**14 and len(params["SLICES"]) > 1:
            return _plain(problem) | {"SLICES": params["SLICES"][-1]}
        return _plain(problem) | {"EPILOGUE": params["EPILOGUE"][0]}

    def cost_us(self, problem: AnyGemm, config: Config, device: Device) -> float:
        return Estimate(problem, config, device, rates.of(device)).total_us()

    def defines(self, problem: AnyGemm, config: Config, device: Device) -> Config:
        block, (trans_x, trans_y) = Block.of(problem, config), transposes(problem, config["SWAP"])
        (x, y), stages = roles(config["SWAP"]), config["STAGES"] or block.most_stages(device)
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
            "PROMOTED_N": block.promoted_n,
            "IN_FLIGHT": block.in_flight,
            "TURNS": config.get("TURNS", 0),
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
        chunk = (64, block.chunk_columns) if block.swap else (block.chunk_columns, 64)
        maps = [x.map, y.map]
        maps.append(tensor_map(c, chunk) if _by_tma(problem, block) else maps[0])
        args: tuple[Argument, ...] = (
            Pointer(c.buffer),
            *passes.unsigned(problem.m, c.length, c.ld, grid.rows, grid.columns, problem.groups or problem.batch),
            *passes.unsigned(min(config["BAND"], grid.rows), x.last_start, y.last_start),
            *passes.unsigned(grid.steps, grid.steps_per_part, block.panels * (x.panel_bytes + y.panel_bytes)),
            *maps,
            *passes.unsigned(ceil_div(problem.k, BLOCK)),
            passes.offsets_arg(problem),
            *passes.epilogue_args(problem),
        )
        groups = (grid.clusters * block.cluster, output.splits)
        product = Launch("gemm", groups, (block.threads,), args, block.shared_bytes(grid.stages))
        return passes.surround(product, readable_operands(problem), output, overlap=True)


def _tma_operands(problem: AnyGemm, block: Block) -> tuple[TmaOperand, TmaOperand]:
    """Return X and Y."""
    (a, b), (trans_x, trans_y) = readable_operands(problem), transposes(problem, block.swap)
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


def _usual_rows(problem: AnyGemm) -> int:
    """The rows of A that one B is multiplied with."""
    return ceil_div(problem.m, problem.groups or 1)


def _plain(problem: AnyGemm) -> dict[str, int]:
    """A config that is legal for every problem."""
    tile = {"SWAP": 0, "TILE_M": 128, "TILE_N": 128, "TILE_K": panel_k(problem), "STAGES": 0, "PINGPONG": 0}
    ones = dict.fromkeys(("CLUSTER_M", "CLUSTER_N", "SPLIT", "SLICES"), 1)
    if problem.dtype in FP8:
        tile |= {"PIECES": 1, "IN_FLIGHT": 1, "TURNS": 0}
    return tile | ones | {"EPILOGUE": int(Epilogue.DIRECT), "BAND": 8, "STREAM": int(_streams(problem)[0])}


def _streams(problem: AnyGemm) -> tuple[Stream, ...]:
    short, long = sorted((_usual_rows(problem), problem.n))
    larger = Stream.B if problem.n == long else Stream.A
    if short > 512 or long < 4 * short:
        return (Stream.NEITHER,)
    return (larger,) if short <= 64 and problem.layout == "nt" else (Stream.NEITHER, larger)


def _by_tma(problem: AnyGemm, block: Block) -> bool:
    """TMA stores whole 16 bytes, so it would write past a row that ends between them."""
    return block.epilogue != Epilogue.DIRECT and (problem.ldc | problem.out_n) % 8 == 0
