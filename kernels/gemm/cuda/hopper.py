"""The wgmma and TMA family, for Hopper."""

import itertools
import math
from collections.abc import Mapping, Sequence

from tilewright.kernels.device import Device
from tilewright.kernels.family import Config, Family, Params
from tilewright.kernels.gemm.cuda import passes, rates
from tilewright.kernels.gemm.cuda.hopper_cost import estimate_us
from tilewright.kernels.gemm.cuda.hopper_shape import (
    Block,
    Epilogue,
    Grid,
    Stream,
    panel_k,
    readable_factors,
    roles,
    transposes,
)
from tilewright.kernels.gemm.cuda.hopper_tma import Factor, tensor_map
from tilewright.kernels.gemm.problem import Gemm
from tilewright.kernels.plan import Argument, Launch, Plan, Pointer, ceil_div
from tilewright.kernels.source import Source

_MACROS = ("TILE_M", "TILE_N", "TILE_K", "PINGPONG", "CLUSTER_M", "CLUSTER_N", "SPLIT", "SWAP")
_FITTED_WIDTHS = 6
_COUNTABLE = 2**28  # outputs so few that their blocks, in clusters of 8, surely number under 2^31


class HopperGemm(Family[Gemm]):
    name = "gemm_wgmma"
    language = "cuda"
    source = Source.beside(__file__, "hopper.cu")

    def unfit(self, problem: Gemm, device: Device) -> str | None:
        if problem.compute in ("f32", "f64"):
            return "computes only in f16, bf16 and tf32"
        return device.lacks("wgmma", "tma", "clusters")

    def params(self, problem: Gemm, device: Device) -> Params:
        """Splitting k pays only with too few tiles for the SMs, and overlapping tiles only with more than enough."""
        tiles = problem.batch * ceil_div(problem.m, 128) * ceil_div(problem.n, 128)
        few, very_few = tiles < device.compute_units, tiles < 16
        short, one_panel = min(problem.m, problem.n), panel_k(problem)
        slices = [count for count in rates.slice_counts(problem, device) if count * tiles <= device.compute_units]
        slices = [1, *slices[1:][-3:]] if very_few else [1]
        epilogues = [Epilogue.IN_RING] if few else [Epilogue.IN_RING, Epilogue.STAGED, Epilogue.DEFERRED]
        if problem.dtype == "f32":
            epilogues = [Epilogue.DIRECT]
        elif len(slices) > 1 or short <= 16:
            epilogues.append(Epilogue.DIRECT)
        return {
            "SWAP": (0, 1),
            "TILE_M": (64, 128, 256) if short <= 64 or very_few else (64, 128, 192, 256),
            "TILE_N": self._widths(problem, device, epilogues[0] if few or len(epilogues) == 1 else Epilogue.STAGED),
            "TILE_K": (one_panel, 2 * one_panel) if few or short <= 64 else (one_panel,),
            "STAGES": (0, 4),
            "PINGPONG": (0,) if few or short <= 64 else (0, 1),
            "CLUSTER_M": (1,) if very_few else (1, 2),
            "CLUSTER_N": (1,) if very_few else (1, 2),
            "SPLIT": (1, 2, 4, 8) if tiles <= 64 else (1, 2) if few else (1,),
            "SLICES": slices,
            "EPILOGUE": [int(epilogue) for epilogue in epilogues],
            "BAND": (8,) if few or short <= 512 else (8, 16),
            "STREAM": [int(stream) for stream in _streams(problem)],
        }

    def _widths(self, problem: Gemm, device: Device, epilogue: Epilogue) -> list[int]:
        """Of the 32 values of TILE_N, those that fill the SMs best in a plain config, and the powers of two."""
        costs_us: dict[int, float] = {}
        plain = _plain(problem) | {"EPILOGUE": epilogue}
        for swap, height, width, split in itertools.product((0, 1), (64, 128, 256), range(16, 257, 8), (1, 2)):
            config = plain | {"SWAP": swap, "TILE_M": height, "TILE_N": width, "SPLIT": split}
            if self.legal(problem, config, device):
                costs_us[width] = min(costs_us.get(width, math.inf), self.cost_us(problem, config, device))
        narrowest = min(64, 1 << (max(8, min(problem.m, problem.n)) - 1).bit_length())
        return sorted({narrowest, 64, 128, 256, *sorted(costs_us, key=costs_us.__getitem__)[:_FITTED_WIDTHS]})

    def legal(self, problem: Gemm, config: Config, device: Device) -> bool:
        if config["TILE_K"] % panel_k(problem):
            return False
        block, sliced = Block.of(problem, config), config["SLICES"] > 1
        narrow_output = problem.dtype != "f32" and not sliced
        if not block.compiles(y_transposed=transposes(problem, config["SWAP"])[1], narrow_output=narrow_output):
            return False
        most_stages = block.most_stages(device)
        stages = config["STAGES"] or most_stages
        if not (2 <= stages <= most_stages and block.shared_bytes(stages) <= device.shared_bytes):
            return False
        if problem.batch * problem.m * problem.n >= _COUNTABLE:
            grid = Grid.of(problem, config, block, device)
            if max(grid.tiles, grid.clusters * block.cluster) >= 2**31:
                return False
        return passes.can_slice(problem, config["SLICES"])

    def safe(self, problem: Gemm, device: Device) -> Config:
        params = self.params(problem, device)
        if problem.k > 2**14 and len(params["SLICES"]) > 1:
            return _plain(problem) | {"SLICES": params["SLICES"][-1]}
        return _plain(problem) | {"EPILOGUE": params["EPILOGUE"][0]}

    def cost_us(self, problem: Gemm, config: Config, device: Device) -> float:
        return estimate_us(problem, config, device)

    def defines(self, problem: Gemm, config: Config, device: Device) -> Config:
        block, (trans_x, trans_y) = Block.of(problem, config), transposes(problem, config["SWAP"])
        x, y = roles(config["SWAP"])
        return {
            **{name: config[name] for name in _MACROS},
            "DATA": problem.dtype,
            "ELEMENT": "f32" if problem.compute == "tf32" else problem.compute,
            "OUT": passes.output(problem, config["SLICES"]).dtype,
            "SLICED": config["SLICES"] > 1,
            "TRANS_X": trans_x,
            "TRANS_Y": trans_y,
            "STREAM_X": config["STREAM"] == x,
            "STREAM_Y": config["STREAM"] == y,
            "TRANSPOSES": problem.compute == "tf32" and problem.layout != "nt",
            "PERSISTENT": block.persistent,
            "BY_TMA": _by_tma(problem, block),
            "STAGES": config["STAGES"] or block.most_stages(device),
            "CONSUMERS": block.consumers,
            "CONSUMER_REGISTERS": block.consumer_registers,
            "STAGED": block.epilogue != Epilogue.DIRECT,
            "DEFERRED": block.epilogue == Epilogue.DEFERRED,
            "EPILOGUE_BYTES": block.epilogue_bytes,
        }

    def tiles(self, problem: Gemm, config: Config, device: Device) -> Mapping[str, Sequence[int]]:
        block = Block.of(problem, config)
        rows, columns = ("n", "m") if config["SWAP"] else ("m", "n")
        return {
            rows: sorted({block.tile_m, block.tile_m * block.cluster_m}),
            columns: sorted({block.tile_n, block.tile_n * block.cluster_n}),
            "k": [config["TILE_K"], config["TILE_K"] * max(4, block.split * config["SLICES"])],
        }

    def launches(self, problem: Gemm, config: Config, device: Device) -> Plan:
        block, swap, slices = Block.of(problem, config), config["SWAP"], config["SLICES"]
        grid, (trans_x, trans_y) = Grid.of(problem, config, block, device), transposes(problem, swap)
        (a, b), c = readable_factors(problem), passes.output(problem, slices)
        x = Factor(b if swap else a, block.tile_m, block.cluster_n, trans_x)
        y = Factor(a if swap else b, block.tile_n, block.cluster_m, trans_y)
        chunk = (64, block.chunk_columns) if swap else (block.chunk_columns, 64)
        maps = [tensor_map(x.matrix, x.box), tensor_map(y.matrix, y.box)]
        maps.append(tensor_map(c, chunk) if _by_tma(problem, block) else maps[0])
        args: tuple[Argument, ...] = (
            Pointer(c.buffer),
            *passes.unsigned(problem.m, problem.n, c.ld, grid.rows, grid.columns, problem.batch),
            *passes.unsigned(min(config["BAND"], grid.rows), x.last_start, y.last_start),
            *passes.unsigned(grid.steps, grid.steps_per_part, block.panels * (x.panel_bytes + y.panel_bytes)),
            *maps,
        )
        groups = (grid.clusters * block.cluster, slices)
        product = Launch("gemm", groups, (block.threads,), args, block.shared_bytes(grid.stages))
        return passes.surround(problem, product, (a, b), slices, overlap=True)


def _plain(problem: Gemm) -> dict[str, int]:
    """A config that is legal for every problem."""
    tile = {"SWAP": 0, "TILE_M": 128, "TILE_N": 128, "TILE_K": panel_k(problem), "STAGES": 0, "PINGPONG": 0}
    ones = dict.fromkeys(("CLUSTER_M", "CLUSTER_N", "SPLIT", "SLICES"), 1)
    return tile | ones | {"EPILOGUE": int(Epilogue.DIRECT), "BAND": 8, "STREAM": int(_streams(problem)[0])}


def _streams(problem: Gemm) -> tuple[Stream, ...]:
    short, long = sorted((problem.m, problem.n))
    larger = Stream.B if problem.n == long else Stream.A
    if short > 512 or long < 4 * short:
        return (Stream.NEITHER,)
    return (larger,) if short <= 64 and problem.layout == "nt" else (Stream.NEITHER, larger)


def _by_tma(problem: Gemm, block: Block) -> bool:
    """TMA stores whole 16 bytes, so it would write past a row that ends between them."""
    return block.epilogue != Epilogue.DIRECT and (problem.ldc | problem.n) % 8 == 0
