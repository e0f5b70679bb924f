"""The wgmma and TMA family, for Hopper."""

from collections.abc import Mapping, Sequence

from tilewright.kernels.device import Device
from tilewright.kernels.family import Config, Family, Params
from tilewright.kernels.gemm.cuda import passes, rates
from tilewright.kernels.gemm.cuda.hopper_cost import estimate_us
from tilewright.kernels.gemm.cuda.hopper_shape import Block, Epilogue, Grid, sides, transposes
from tilewright.kernels.gemm.problem import Gemm
from tilewright.kernels.plan import Launch, Plan, Pointer, TensorMap, ceil_div
from tilewright.kernels.source import Source

_MACROS = ("TILE_M", "TILE_N", "TILE_K", "PINGPONG", "CLUSTER_M", "CLUSTER_N", "SPLIT", "SWAP")


class HopperGemm(Family[Gemm]):
    name = "gemm_wgmma"
    language = "cuda"
    source = Source.beside(__file__, "hopper.cu")

    def unfit(self, problem: Gemm, device: Device) -> str | None:
        if problem.compute not in ("f16", "bf16"):
            return "computes only in f16 and bf16"
        return None if device.capability == 90 else "needs sm_90"

    def params(self, problem: Gemm, device: Device) -> Params:
        short = min(problem.m, problem.n)
        tiles = problem.batch * ceil_div(problem.m, 128) * ceil_div(problem.n, 128)
        few = tiles < device.compute_units
        slices = [count for count in rates.slice_counts(problem, device) if count * tiles <= device.compute_units]
        if short <= 64:
            widths = [width for width in (8, 16, 32, 48, 64, 96, 128, 256) if width >= min(short, 32)]
        else:
            widths = [32, 48, *range(64, 257, 16)] if few else list(range(96, 257, 16))
        return {
            "SWAP": (0, 1),
            "TILE_M": (64, 128, 256) if short <= 64 else (64, 128, 192, 256),
            "TILE_N": widths,
            "TILE_K": (64, 128),
            "STAGES": (0, 4),
            "PINGPONG": (0,) if few else (0, 1),
            "CLUSTER_M": (1, 2),
            "CLUSTER_N": (1, 2),
            "SPLIT": (1, 2, 4, 8) if few else (1,),
            "SLICES": [1, *slices[1:][-2:]] if tiles < 16 else (1,),
            "EPILOGUE": tuple(map(int, Epilogue)),
            "BAND": (8,) if few else (4, 8, 16),
        }

    def legal(self, problem: Gemm, config: Config, device: Device) -> bool:
        block, sliced = Block.of(config), config["SLICES"] > 1
        narrow_output = problem.dtype != "f32" and not sliced
        if not block.compiles(y_transposed=transposes(problem, config["SWAP"])[1], narrow_output=narrow_output):
            return False
        grid = Grid.of(problem, config, block, device)
        return (
            2 <= grid.stages <= block.most_stages(device)
            and block.shared_bytes(grid.stages) <= device.shared_bytes
            and max(grid.tiles, grid.clusters * block.cluster) < 2**31
            and passes.can_slice(problem, config["SLICES"])
        )

    def safe(self, problem: Gemm, device: Device) -> Config:
        params = self.params(problem, device)
        plain = {name: values[0] for name, values in params.items()}
        return plain | {
            "TILE_M": 128,
            "TILE_N": 128,
            "SLICES": params["SLICES"][-1] if problem.k > 2**14 else 1,
            "BAND": 8,
        }

    def cost_us(self, problem: Gemm, config: Config, device: Device) -> float:
        return estimate_us(problem, config, device)

    def defines(self, problem: Gemm, config: Config, device: Device) -> Config:
        block, (trans_x, trans_y) = Block.of(config), transposes(problem, config["SWAP"])
        stream = config.get("STREAM", 0)
        return {
            **{name: config[name] for name in _MACROS},
            "DATA": problem.dtype,
            "ELEMENT": problem.compute,
            "OUT": passes.output(problem, config["SLICES"]).dtype,
            "SLICED": config["SLICES"] > 1,
            "TRANS_X": trans_x,
            "TRANS_Y": trans_y,
            "STREAM_X": bool(stream and config["SWAP"]),
            "STREAM_Y": bool(stream and not config["SWAP"]),
            "WARM": config.get("WARM", 0),
            "ROT": config.get("ROT", 0),
            "STAGES": config["STAGES"] or block.most_stages(device),
            "CONSUMERS": block.consumers,
            "CONSUMER_REGISTERS": block.consumer_registers,
            "STAGED": block.epilogue != Epilogue.DIRECT,
            "DEFERRED": block.epilogue == Epilogue.DEFERRED,
            "EPILOGUE_BYTES": block.epilogue_bytes,
        }

    def tiles(self, problem: Gemm, config: Config, device: Device) -> Mapping[str, Sequence[int]]:
        block = Block.of(config)
        rows, columns = ("n", "m") if config["SWAP"] else ("m", "n")
        return {
            rows: sorted({block.tile_m, block.tile_m * block.cluster_m}),
            columns: sorted({block.tile_n, block.tile_n * block.cluster_n}),
            "k": [block.tile_k, block.tile_k * max(4, block.split * config["SLICES"])],
        }

    def launches(self, problem: Gemm, config: Config, device: Device) -> Plan:
        block, swap, slices = Block.of(config), config["SWAP"], config["SLICES"]
        grid, (trans_x, trans_y) = Grid.of(problem, config, block, device), transposes(problem, swap)
        a, b = (each.readable_as(problem.compute) for each in passes.factors(problem))
        x, y = (b, a) if swap else (a, b)
        promotion = config.get("PROMO", 128)
        x_map = _map(x, _box(block.tile_m, block.cluster_n, transposed=trans_x), promotion)
        y_map = _map(y, _box(block.tile_n, block.cluster_m, transposed=trans_y), promotion)
        c = passes.output(problem, slices)
        # TMA stores whole 16 bytes, so it would write past a row that ends between them.
        by_tma = block.epilogue != Epilogue.DIRECT and (c.ld | c.length) % 8 == 0
        args = (
            Pointer(c.buffer),
            *passes.unsigned(problem.m, problem.n, c.ld, by_tma, grid.rows, grid.columns, problem.batch),
            *passes.unsigned(min(config["BAND"], grid.rows), grid.steps, grid.steps_per_part),
        )
        if config.get("WARM"):
            args += (Pointer(x.buffer), Pointer(y.buffer), *passes.unsigned(x.ld, y.ld, problem.k))
        args += (x_map, y_map, _map(c, (64, 64), 128) if by_tma else x_map)
        groups = (grid.clusters * block.cluster, slices)
        if config.get("ALL"):
            groups = (min(grid.tiles, device.compute_units // block.cluster) * block.cluster, slices)
        product = Launch("gemm", groups, (block.threads,), args, block.shared_bytes(grid.stages))
        return passes.surround(problem, product, problem.compute, slices, overlap=True)


def _box(rows: int, sharers: int, *, transposed: bool) -> tuple[int, int]:
    """What one block loads of a panel at once, as `Factor` in hopper_ring.cuh lays it out."""
    if not transposed:
        return 64, rows // sharers
    return next(width for width in (64, 32, 16) if rows % width == 0), 64 // sharers


def _map(matrix: passes.Matrix, box: tuple[int, int], promotion) -> TensorMap:
    shape, strides_bytes = (matrix.length, matrix.rows, matrix.batch), (matrix.ld_bytes, matrix.rows * matrix.ld_bytes)
    return TensorMap(matrix.buffer, matrix.dtype, shape, strides_bytes, (*box, 1), 2 * box[0], promotion)
