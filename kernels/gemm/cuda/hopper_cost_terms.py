"""The inputs of hopper_cost.py: `Terms` follows from a config alone, and `Sizes` from a problem alone.

Every attribute is a number, and a flag counts as 0 or 1, so that many records can be stacked into arrays.
"""

from functools import lru_cache

from tilewright.kernels.device import Device
from tilewright.kernels.dtypes import size_of
from tilewright.kernels.family import Config
from tilewright.kernels.gemm.cuda.cost_constants import WgmmaRates
from tilewright.kernels.gemm.cuda.hopper_shape import Block, Epilogue, panel_k, roles, transposes
from tilewright.kernels.grouped_gemm.problem import AnyGemm, GroupedGemm
from tilewright.kernels.plan import ceil_div, round_up


class Sizes:
    """The part of an estimate that depends on no config. A grouped problem counts as a batch of its mean group."""

    def __init__(self, problem: AnyGemm, device: Device, fit: WgmmaRates) -> None:
        self.matrices, self.m, self.n, self.k = problem.batch, float(problem.m), problem.n, problem.k
        if isinstance(problem, GroupedGemm):
            self.matrices = len(_timed_loads(problem))
            self.m /= self.matrices
        self.thin, self.cached = min(self.m, self.n) <= 128, min(self.m, self.n) > 256
        self.unaligned = (problem.out_n | problem.ldc) % 8 != 0
        lds, per_line = problem.lda | problem.ldb, panel_k(problem)
        self.line_us = 128 * (fit.straddling if lds % 8 == 0 and lds % per_line else 1) / fit.l2_bytes_per_us
        self.row_bytes = problem.k * 128 / per_line
        self.kept_rows = fit.kept_share * device.cache_bytes / self.row_bytes
        output_bytes = problem.batch * problem.m * problem.out_n * size_of(problem.out_dtype)
        written_bytes = max(0.0, output_bytes - fit.dirty_share * device.cache_bytes)
        self.output_bytes = problem.residual * output_bytes + written_bytes  # that reach memory, or come from it


class Terms:
    """The part of a config's estimate that depends on no size of a dense problem."""

    def __init__(self, problem: AnyGemm, config: Config, device: Device, fit: WgmmaRates) -> None:
        block = Block.of(problem, config)
        stages, (x, y) = config["STAGES"] or block.most_stages(device.shared_bytes), roles(block.swap)
        self.swap, self.straight, self.panels, self.stream_k = block.swap, not block.swap, block.panels, block.stream_k
        self.tile_m, self.tile_n, self.band = block.tile_m, float(block.tile_n), config["BAND"]
        self.cluster_m, self.cluster_n = block.cluster_m, block.cluster_n
        self.down, self.across = block.tile_m * block.cluster_m, block.tile_n * block.cluster_n
        self.tile_rows = 0  # of a grouped problem's timed run
        self.mean_tile_n = self.tile_n
        if isinstance(problem, GroupedGemm):
            rows = self.across if block.swap else self.down
            self.tile_rows, padded_rows = _timed_tiles(problem, rows, block.width_unit or rows)
            self.mean_tile_n = padded_rows / self.tile_rows if block.width_unit else self.tile_n
        self.step_k = config["TILE_K"] * block.split * config["SLICES"]
        self.blocks_per_tile, self.alone = block.cluster * config["SLICES"], block.cluster == 1
        self.crowd = fit.crowd / self.blocks_per_tile
        self.units, self.per_unit = block.usable_units(device), block.per_unit(stages, device)
        self.at_once = max(1, self.units // self.blocks_per_tile)
        self.keeps_x, self.keeps_y = config["STREAM"] != x, config["STREAM"] != y
        self.x_leak = fit.leak if self.keeps_x else fit.streamed_leak
        self.y_leak = fit.in_step * (fit.leak if self.keeps_y else fit.streamed_leak)
        self.unstreamed = 1.0 if config["STREAM"] else 1 + fit.unstreamed
        self.short_runs = fit.short_runs / block.panels
        self.latency_us = fit.latency_us / max(0.5, stages - fit.held_stages)
        self.cached_gain_us = self.latency_us - fit.latency_us / max(1, stages - 1)  # if most loads hit in L2
        self.pingpong, self.wide_cluster = block.pingpong, block.cluster > 2
        self._add_step(problem, block, fit)
        self._add_ending(problem, block, fit, block.lead(config, stages) > 0)
        self.once_us += fit.stage_us * stages - fit.prefetch_us * bool(config.get("PREFETCH"))
        # These put a config behind its near twins, so that the first trials differ in what matters most.
        self.detour = 1 + 0.02 * ((config["STAGES"] != 0 and self.per_unit == 1) + (config["BAND"] > 8))
        needless = block.persistent and block.epilogue != Epilogue.DIRECT and not block.lead(config, stages)
        self.one_wave_detour = self.detour + 0.02 * (needless + block.stream_k)
        self.paced_gain = 0.015 * bool(config.get("PACE"))  # on a thin problem
        self.unaligned_detour = self.detour * fit.unaligned * (not block.pingpong)

    def _add_step(self, problem: AnyGemm, block: Block, fit: WgmmaRates) -> None:
        """One stage on the tensor cores, and in shared memory, where wgmma reads Y anew for each slab."""
        pieces = block.tile_n // (block.promoted_n or block.tile_n)
        lines = block.tile_m / 64 * (64 * pieces + self.mean_tile_n) + block.tile_m + self.mean_tile_n
        narrow = transposes(problem, block.swap, block.x_from_registers)[1] and block.tile_n % 64
        strips = block.tile_n // (16 if block.tile_n % 32 else 32) if narrow else 0
        self.shared_us = block.panels * (lines / fit.shared_lines_per_us + strips * fit.strip_us) + fit.step_us
        promoting = 1 + fit.promoting * (1 + block.block_scaled) if block.promoted_n else 1
        self.tensor_us = promoting * block.tile_m * self.mean_tile_n / 32 / fit.tensor_clocks_per_us
        # Each slab's loads into the registers hold the products up, unless another consumer has some queued.
        slabs = block.x_from_registers * block.tile_m / 64 * (3 if block.pingpong or block.consumers == 1 else 1)
        self.registers_us, self.lines_us = promoting * slabs * fit.register_slab_us, lines * fit.line_us
        self.consumers, self.promotion_us = block.consumers, 0.0
        if block.promoted_n:  # a consumer multiplies a piece of FP8, waits for it, and adds it
            waiting_us = 2 * block.accumulators / block.promoted_n * fit.piece_us / block.in_flight
            self.promotion_us = waiting_us + 128 * block.accumulators / fit.promoted_elements_per_us
        # Only an operand that no other block shares can have a shorter box than its tile.
        self.x_zero_us = block.panels * fit.zero_line_us * (block.cluster_n > 1)
        self.y_zero_us = block.panels * fit.zero_line_us * (block.cluster_m > 1)

    def _add_ending(self, problem: AnyGemm, block: Block, fit: WgmmaRates, leads: bool) -> None:
        rate = fit.direct_elements_per_us if block.epilogue == Epilogue.DIRECT else fit.staged_elements_per_us
        store_us = block.tile_m * round_up(block.output_columns, block.chunk_columns or 8) / rate
        store_us += fit.split_us * (block.split - 1) + block.inbox_bytes / fit.split_bytes_per_us
        store_us *= fit.lead_share if leads else 1
        self.handover_us = block.tile_m * block.tile_n / fit.handover_elements_per_us
        activated = 0 if problem.activation in ("none", "relu") else block.tile_m * block.output_columns
        activation_us = activated / fit.activated_elements_per_us
        self.once_us = fit.multicast_us * (block.cluster > block.split) + store_us + activation_us
        # Between two tiles, a part of the ending runs beside the next one's products, and the rest holds them up.
        ending_us = store_us + fit.restart_us * (not block.persistent)
        if block.pingpong or self.per_unit > 1:
            self.hidden_us, self.exposed_us = ending_us + activation_us, 0.0
        elif block.epilogue == Epilogue.DEFERRED:
            self.hidden_us, self.exposed_us = ending_us, activation_us
        else:
            self.hidden_us, self.exposed_us = 0.0, fit.exposed_share * ending_us + activation_us


@lru_cache(maxsize=256)
def _timed_loads(problem: GroupedGemm) -> list[int]:
    """Return the rows of the groups that have any in the timed run."""
    return [load for load in problem.timed_loads() if load]


@lru_cache(maxsize=256)
def _timed_tiles(problem: GroupedGemm, tile_m: int, unit: int) -> tuple[int, int]:
    """Return the groups' rows of tiles, and their rows in whole units."""
    loads = _timed_loads(problem)
    return sum(ceil_div(load, tile_m) for load in loads), sum(round_up(load, unit) for load in loads)
