"""The Hopper family's estimate of its time: the slowest of several limits, softened where two are close."""

from typing import Any

from tilewright.kernels.device import Device
from tilewright.kernels.dtypes import FP8
from tilewright.kernels.family import Config
from tilewright.kernels.gemm.cuda.cost_constants import DriftRates, Rates
from tilewright.kernels.gemm.cuda.hopper_cost_terms import Sizes, Terms
from tilewright.kernels.gemm.cuda.hopper_shape import output_of, readable_operands
from tilewright.kernels.gemm.cuda.vectorised_cost import SCALARS, Column, slowest
from tilewright.kernels.grouped_gemm.problem import AnyGemm
from tilewright.kernels.plan import ceil_div


def estimate_us(problem: AnyGemm, config: Config, device: Device, rates: Rates) -> float:
    inputs = Sizes(problem, device, rates.wgmma), Terms(problem, config, device, rates.wgmma)
    return float(Estimate(problem, *inputs, device, rates, SCALARS).total_us(passes_us(problem, config, rates)))


def passes_us(problem: AnyGemm, config: Config, rates: Rates) -> float:
    """Return the time of the launches before and after the product."""
    repacking_us = rates.repacking_us(problem, readable_operands, *repacking(config))
    return repacking_us + rates.second_pass_us(output_of(problem, config))


def repacking(config: Config) -> tuple[bool, bool]:
    """Which operand is X matters to the copies only if X goes through the registers."""
    x_from_registers = bool(config.get("X_FROM_REGISTERS"))
    return x_from_registers and bool(config["SWAP"]), x_from_registers


class Estimate:
    """Configs on problems that have the types and options of `like`. A grouped problem takes one config at a time."""

    def __init__(self, like: AnyGemm, sizes: Sizes, terms: Terms, device: Device, rates: Rates, xp: Any) -> None:
        self._sizes, self._terms, self._device, self._rates, self._fit = sizes, terms, device, rates, rates.wgmma
        self._xp, self._fp8 = xp, like.dtype in FP8
        self._height = terms.swap * sizes.n + terms.straight * sizes.m  # of X
        self._width = terms.swap * sizes.m + terms.straight * sizes.n  # of Y
        self._x_lines, self._y_lines = xp.minimum(self._height, terms.tile_m), xp.minimum(self._width, terms.tile_n)
        self._rows, self._columns = xp.ceil(self._height / terms.down), xp.ceil(self._width / terms.across)
        if like.groups:
            tiles = terms.tile_rows * (self._rows if terms.swap else self._columns)
            mean = ceil_div(terms.tile_rows, sizes.matrices)
            self._rows, self._columns = (self._rows, mean) if terms.swap else (mean, self._columns)
        else:
            tiles = sizes.matrices * self._rows * self._columns
        self._steps = xp.ceil(sizes.k / terms.step_k)
        self._schedule(tiles)
        self._memory_us = self._memory_limit_us()
        tile_us = self._steps * self._step_us()
        computing_us = tile_us + (self._waves - 1) * (slowest(tile_us, terms.hidden_us) + terms.exposed_us)
        self._loop_us = slowest(computing_us, self._l2_limit_us(), self._memory_us)

    def _schedule(self, tiles: Column) -> None:
        terms, xp = self._terms, self._xp
        blocks, full_waves = tiles * terms.blocks_per_tile, xp.floor(tiles / terms.at_once)
        even_waves = blocks / terms.units
        whole_waves = xp.ceil(even_waves)
        self._several = xp.minimum(whole_waves - 1, 1)  # whether there is more than one
        # Stream-K spreads the tiles of a partial last wave, and each of those is read by itself.
        self._spread = xp.minimum(terms.stream_k, full_waves) * (tiles - full_waves * terms.at_once)
        self._spreads = xp.minimum(self._spread, 1)
        self._waves = whole_waves + self._spreads * (even_waves - whole_waves)
        self._busy_units, self._loads = blocks / self._waves, blocks * self._steps * terms.panels
        # Tiles run down a band of rows and then across it. One wave covers so many of their rows and columns.
        self._band = band = xp.minimum(terms.band, self._rows)
        self._bands = xp.ceil(self._rows / band)
        self._across = xp.minimum(self._columns, xp.maximum(1.0, terms.at_once / band))
        self._down = xp.minimum(self._rows, xp.maximum(band, terms.at_once / self._columns))

    def total_us(self, passes_us: Column) -> Column:
        terms = self._terms
        once_us = self._rates.launch_us + terms.once_us + self._spreads * terms.handover_us + passes_us
        further = terms.detour - terms.one_wave_detour + self._sizes.unaligned * terms.unaligned_detour
        factor = terms.one_wave_detour + self._several * further - self._sizes.thin * terms.paced_gain
        return (self._loop_us + once_us) * factor

    def drift_us(self, fit: DriftRates) -> Column:
        """The time that is added if the blocks drift apart, so that each asks L2 for its own lines.

        A config that needs shared requests to keep its pace may be the fastest, or half as slow again. Which it is
        cannot be told without timing it, so this is only for choosing among configs that will not be timed.
        """
        terms, xp, band = self._terms, self._xp, self._band
        panels, banded = self._steps * terms.panels, xp.minimum(self._bands - 1, 1)
        unpaired = fit.odd_band * (band - 2 * xp.floor(band / 2)) + fit.band_row * banded * band
        apart = 1 + panels / (panels + fit.half_panels) * (fit.long_k + terms.alone * unpaired)
        last_band = self._rows - (self._bands - 1) * band
        apart += fit.later_waves + (fit.short_band * banded / last_band - fit.later_waves) / self._waves
        clustered = (1 - terms.alone) * fit.cluster + terms.wide_cluster * fit.wide_cluster
        line_us = (1 + clustered) / (1 + fit.pingpong * terms.pingpong) * (128 / fit.bytes_per_us)
        lines = self._x_lines / terms.cluster_n + self._y_lines * (fit.y_share / terms.cluster_m)
        return xp.maximum(0.0, self._loads * lines * apart * line_us + fit.memory * self._memory_us - self._loop_us)

    def _step_us(self) -> Column:
        """One stage: the tensor cores, shared memory, or the wait for its loads."""
        terms, boost, resident = self._terms, self._fit.idle_boost, self._xp.minimum(self._waves, self._terms.per_unit)
        tensor_us = terms.tensor_us * (1 - boost) + terms.registers_us
        tensor_us = tensor_us + terms.tensor_us * (boost / self._device.compute_units) * self._busy_units
        shared_us = terms.shared_us
        if self._fp8:
            shared_us = slowest(shared_us, terms.panels * (tensor_us / terms.consumers + terms.promotion_us) / resident)
        zeros_us = (terms.tile_m - self._x_lines) * terms.x_zero_us + (terms.tile_n - self._y_lines) * terms.y_zero_us
        loading_us = (terms.latency_us - self._sizes.cached * terms.cached_gain_us) / resident + zeros_us
        return slowest(terms.panels * (tensor_us + terms.lines_us), shared_us, loading_us)

    def _l2_limit_us(self) -> Column:
        """SMs near each other that ask for the same lines at once cost L2 one request.

        Blocks without a cluster lie in order, and so share Y. Clusters are scattered, and share only what many read.
        """
        terms, xp, fit = self._terms, self._xp, self._fit
        in_step = fit.neighbour_share + self._several * (fit.later_neighbour_share - fit.neighbour_share)
        neighbours = terms.alone * xp.minimum(self._rows / self._bands, in_step)
        x, y = self._x_lines / terms.cluster_n, xp.minimum(self._width, terms.mean_tile_n) / terms.cluster_m
        lines = x / (1 + terms.crowd / self._down) + y / xp.maximum(neighbours, 1 + terms.crowd / self._across)
        return self._loads * lines * self._sizes.line_us

    def _read_bytes(self) -> Column:
        """Each wave reads the band's X again, and each band all Y."""
        sizes, terms, xp = self._sizes, self._terms, self._xp
        x_passes, y_passes = self._columns / self._across, self._rows / self._down

        def reads(keeps: Column, passes: Column, leaked: Column, rows_between: Column) -> Column:
            return (1 + (passes - 1) / (1 + (keeps * sizes.kept_rows / rows_between) ** 2)) * (1 + leaked)

        band_rows = self._height / y_passes
        x_leaked, y_leaked = terms.x_leak * xp.log2(self._across), terms.y_leak * xp.log2(self._down)
        x_rows = self._height * reads(terms.keeps_x, x_passes, x_leaked, band_rows + self._width / x_passes)
        y_rows = self._width * reads(terms.keeps_y, y_passes, y_leaked, band_rows + self._width)
        return sizes.row_bytes * (sizes.matrices * (x_rows + y_rows) + self._spread * (terms.down + terms.across))

    def _memory_limit_us(self) -> Column:
        sizes, terms, fit = self._sizes, self._terms, self._fit
        rate = self._xp.minimum(self._rates.memory_bytes_per_us, self._busy_units * fit.unit_bytes_per_us)
        moving_us = (self._read_bytes() + sizes.output_bytes) / rate * terms.unstreamed
        idle_us = fit.idle_us - fit.idle_us / self._device.compute_units * self._busy_units
        return moving_us + sizes.thin * (moving_us * terms.short_runs + idle_us)
