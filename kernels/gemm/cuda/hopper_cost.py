"""The Hopper family's estimate of its time: the slowest of several limits, softened where two are close."""

import math
from functools import lru_cache

from tilewright.kernels.device import Device
from tilewright.kernels.dtypes import size_of
from tilewright.kernels.family import Config
from tilewright.kernels.gemm.cuda.hopper_shape import (
    Block,
    Epilogue,
    Grid,
    Stream,
    output_of,
    panel_k,
    readable_operands,
    roles,
    transposes,
)
from tilewright.kernels.gemm.cuda.rates import Rates
from tilewright.kernels.grouped_gemm.problem import AnyGemm, GroupedGemm
from tilewright.kernels.plan import ceil_div, round_up


class Estimate:
    """One config on one problem. A grouped problem counts as a batch of its mean group."""

    def __init__(self, problem: AnyGemm, config: Config, device: Device, rates: Rates) -> None:
        self._problem, self._config, self._device, self._rates, self._fit = problem, config, device, rates, rates.wgmma
        self._block = block = Block.of(problem, config)
        grid, rows_of_a, self._matrices = Grid.of(problem, config, block, device), float(problem.m), problem.batch
        self._tile_n = float(block.tile_n)  # on average
        if isinstance(problem, GroupedGemm):
            tile_m = block.tile_n * block.cluster_n if block.swap else block.tile_m * block.cluster_m
            self._matrices, tile_rows, padded_rows = _timed_tiles(problem, tile_m, block.width_unit or tile_m)
            self._tile_n = padded_rows / tile_rows if block.width_unit else self._tile_n
            rows_of_a, mean = problem.m / self._matrices, ceil_div(tile_rows, self._matrices)
            tiles = tile_rows * (grid.rows if block.swap else grid.columns)
            grid = grid._replace(tiles=tiles, columns=mean) if block.swap else grid._replace(tiles=tiles, rows=mean)
        self._grid = grid
        self._height: float = problem.n if block.swap else rows_of_a  # the rows of X
        self._width: float = rows_of_a if block.swap else problem.n  # and of Y
        self._blocks = grid.tiles * block.cluster * config["SLICES"]
        self._waves = ceil_div(self._blocks, block.usable_units(device))
        self._resident = min(self._waves, block.per_unit(grid.stages, device))
        self._busy_share = self._blocks / (self._waves * device.compute_units)

    def total_us(self) -> float:
        problem, block, rates, fit = self._problem, self._block, self._rates, self._fit
        store_us, activation_us = self._store_us(), self._activation_us()
        hidden = block.pingpong or block.epilogue == Epilogue.DEFERRED or self._resident > 1
        tile_us = self._grid.steps_per_part * self._step_us()
        ending_us = store_us + fit.restart_us * (not block.persistent)
        if block.pingpong or self._resident > 1:
            further_us = self._slowest(tile_us, ending_us + activation_us)
        else:
            further_us = self._slowest(tile_us, ending_us) if hidden else tile_us + fit.exposed_share * ending_us
            further_us += activation_us
        l2_us = self._blocks * self._grid.steps_per_part * self._l2_bytes_per_step() / fit.l2_bytes_per_us
        loop_us = self._slowest(tile_us + (self._waves - 1) * further_us, l2_us, self._memory_us())

        passes_us = rates.second_pass_us(output_of(problem, self._config))
        passes_us += rates.repacking_us(problem, readable_operands, block.swap, block.x_from_registers)
        start_us = rates.launch_us + fit.multicast_us * (block.cluster > block.split)
        total_us = start_us + loop_us + store_us + activation_us + passes_us
        unaligned = (problem.out_n | problem.ldc) % 8 and self._waves > 1 and not block.pingpong
        return total_us * (1 + fit.unaligned if unaligned else 1) * self._detour()

    def _slowest(self, first_us: float, second_us: float, third_us: float = 0.0) -> float:
        power = self._fit.sharpness
        return math.pow(first_us**power + second_us**power + third_us**power, 1 / power)

    def _step_us(self) -> float:
        """One stage: the tensor cores, shared memory (wgmma reads Y anew for each slab), or the wait for its loads."""
        block, fit = self._block, self._fit
        tensor_us = block.tile_m * self._tile_n / 32 / fit.tensor_clocks_per_us
        tensor_us *= 1 - fit.idle_boost * (1 - self._busy_share)
        pieces = block.tile_n // (block.promoted_n or block.tile_n)
        lines = block.tile_m / 64 * (64 * pieces + self._tile_n) + block.tile_m + self._tile_n
        narrow = transposes(self._problem, block.swap, block.x_from_registers)[1] and block.tile_n % 64
        strips = block.tile_n // (16 if block.tile_n % 32 else 32) if narrow else 0
        shared_us = block.panels * (lines / fit.shared_lines_per_us + strips * fit.strip_us) + fit.step_us
        if block.x_from_registers:  # each slab's loads hold the products up, unless another consumer has some queued
            alone = block.pingpong or block.consumers == 1
            tensor_us += block.tile_m / 64 * fit.register_slab_us * (3 if alone else 1)
        if block.promoted_n:
            tensor_us *= 1 + fit.promoting * (1 + block.block_scaled)
            shared_us = self._slowest(shared_us, block.panels * self._promotion_us(tensor_us))
        # Only an operand that no other block shares can have a shorter box than its tile.
        zeros = max(0.0, block.tile_m - self._height) * (block.cluster_n > 1)
        zeros += max(0, block.tile_n - self._width) * (block.cluster_m > 1)
        in_flight = (self._grid.stages - 1) * self._resident
        loading_us = fit.latency_us / in_flight + block.panels * zeros * fit.zero_line_us
        return self._slowest(block.panels * (tensor_us + lines * fit.line_us), shared_us, loading_us)

    def _promotion_us(self, tensor_us: float) -> float:
        """One consumer's time for a panel of FP8: it multiplies a piece, waits for it, and adds it."""
        block, fit = self._block, self._fit
        waiting_us = 2 * block.accumulators / block.promoted_n * fit.piece_us / block.in_flight
        adding_us = 128 * block.accumulators / fit.promoted_elements_per_us
        return (tensor_us / block.consumers + waiting_us + adding_us) / self._resident

    def _store_us(self) -> float:
        block, fit = self._block, self._fit
        rate = fit.direct_elements_per_us if block.epilogue == Epilogue.DIRECT else fit.staged_elements_per_us
        adding_us = fit.split_us * (block.split - 1) + block.inbox_bytes / fit.split_bytes_per_us
        return block.tile_m * round_up(block.output_columns, block.chunk_columns or 8) / rate + adding_us

    def _activation_us(self) -> float:
        if self._problem.activation in ("none", "relu"):
            return 0.0
        return self._block.tile_m * self._block.output_columns / self._fit.activated_elements_per_us

    def _l2_bytes_per_step(self) -> float:
        """Even without a cluster, neighbouring blocks that ask for the same lines at once cost L2 less."""
        problem, block, fit = self._problem, self._block, self._fit
        x, y = min(self._height, block.tile_m) / block.cluster_n, min(self._width, self._tile_n) / block.cluster_m
        if block.cluster == 1:
            x, y = (x, y / fit.neighbour_share) if self._grid.rows > 1 else (x / fit.neighbour_share, y)
        lds = problem.lda | problem.ldb
        return (x + y) * block.panels * 128 * (fit.straddling if lds % 8 == 0 and lds % panel_k(problem) else 1)

    def _read_bytes(self) -> float:
        """Tiles run down a band of rows and then across it. Each wave reads the band's X again, and each band all Y."""
        config, grid, fit = self._config, self._grid, self._fit
        line_bytes = self._problem.k * 128 / panel_k(self._problem)
        x_bytes, y_bytes = self._height * line_bytes, self._width * line_bytes
        at_once = max(1, self._block.usable_units(self._device) // (self._block.cluster * config["SLICES"]))
        band = min(config["BAND"], grid.rows)
        across, down = min(grid.columns, max(1, at_once / band)), min(grid.rows, max(band, at_once / grid.columns))
        band_bytes = x_bytes * down / grid.rows
        x, y = roles(config["SWAP"])

        def reads(operand: Stream, passes: float, together: float, between_bytes: float) -> float:
            apart = math.log2(together) * (1 if operand == x else fit.in_step)
            if config["STREAM"] == operand:
                return passes * (1 + fit.streamed_leak * apart)
            missed = 1 / (1 + (fit.kept_share * self._device.cache_bytes / between_bytes) ** 2)
            return (1 + (passes - 1) * missed) * (1 + fit.leak * apart)

        x_reads = reads(x, grid.columns / across, across, band_bytes + y_bytes * across / grid.columns)
        return self._matrices * (x_bytes * x_reads + y_bytes * reads(y, grid.rows / down, down, band_bytes + y_bytes))

    def _memory_us(self) -> float:
        problem, device, fit = self._problem, self._device, self._fit
        output_bytes = problem.batch * problem.m * problem.out_n * size_of(problem.out_dtype)
        moved_bytes = self._read_bytes() + problem.residual * output_bytes
        moved_bytes += max(0.0, output_bytes - fit.dirty_share * device.cache_bytes)
        rate = min(self._rates.memory_bytes_per_us, self._busy_share * device.compute_units * fit.unit_bytes_per_us)
        if min(self._height, self._width) <= 128:
            rate /= 1 + fit.short_runs / self._block.panels
        return float(moved_bytes / rate) * (1 if self._config["STREAM"] else 1 + fit.unstreamed)

    def _detour(self) -> float:
        """Puts a config behind its near twins, so that the first trials differ in what matters most."""
        needless = self._block.persistent and self._waves == 1 and self._block.epilogue != Epilogue.DIRECT
        return 1 + 0.02 * sum((needless, self._config["STAGES"] != 0, self._config["BAND"] != 8))


@lru_cache(maxsize=256)
def _timed_tiles(problem: GroupedGemm, tile_m: int, unit: int) -> tuple[int, int, int]:
    """Return the groups that have rows in the timed run, their rows of tiles, and their rows in whole units."""
    loads = [load for load in problem.timed_loads() if load]
    return len(loads), sum(ceil_div(load, tile_m) for load in loads), sum(round_up(load, unit) for load in loads)
