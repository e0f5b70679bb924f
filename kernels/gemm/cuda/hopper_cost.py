"""The Hopper family's estimate of its time: the slowest of several limits, softened where two are close.

The constants are fitted to configs timed on an H100. Over 6,000 good ones on 100 shapes the median error is 4%. The
limits overlap in the fit, so one constant alone is not a rate of the hardware.
"""

import math

from tilewright.kernels.device import Device
from tilewright.kernels.dtypes import size_of
from tilewright.kernels.family import Config
from tilewright.kernels.gemm.cuda import rates
from tilewright.kernels.gemm.cuda.hopper_shape import (
    Block,
    Epilogue,
    Grid,
    Stream,
    output_of,
    panel_k,
    readable_operands,
    roles,
    sides,
    transposes,
)
from tilewright.kernels.grouped_gemm.problem import AnyGemm
from tilewright.kernels.plan import ceil_div, round_up

_SHARPNESS = 3.85
_TENSOR_CLOCKS_PER_US = 1880.0
_IDLE_BOOST = 0.301  # the power that idle SMs leave makes the others faster
_LINE_US = 8.24e-5  # and a line of shared memory takes some from the tensor cores
_SHARED_LINES_PER_US = 7550.0
_STRIP_US = 0.0472  # for each narrow strip of a transposed Y
_STEP_US = 0.0936
_LATENCY_US = 0.932  # of a load from memory
_UNIT_BYTES_PER_US = 1.48e5  # that one SM can take in
_L2_BYTES_PER_US = 2.98e7
_NEIGHBOUR_SHARE = 1.38
_STRADDLING = 3.14  # rows that do not start on cache lines
_STAGED_ELEMENTS_PER_US = 1.48e4
_DIRECT_ELEMENTS_PER_US = 4170.0
_EXPOSED_SHARE = 0.49  # of a store between two tiles, with nothing to hide it
_RESTART_US = 3.47  # of a block for each tile, in place of a persistent one
_MULTICAST_US = 0.434
_SPLIT_US = 0.126
_SPLIT_BYTES_PER_US = 3.2e4
_UNALIGNED = 0.04  # stores by threads hold the products up, unless the other consumer has its turn then
_UNSTREAMED = 0.00716
_ZERO_LINE_US = 0.002  # TMA fills a line with zeros more slowly than it loads one
_KEPT_SHARE = 0.3  # of L2, that can pass through before half of what was there is gone
_LEAK, _STREAMED_LEAK = 0.15, 0.3  # of an operand, read again for each doubling of the blocks that share it
_IN_STEP = 0.3  # of that, for Y, which neighbouring blocks share
_DIRTY_SHARE = 0.385  # of L2, which output can fill before it has to reach memory


def estimate_us(problem: AnyGemm, config: Config, device: Device) -> float:
    block = Block.of(problem, config)
    grid = Grid.of(problem, config, block, device)
    blocks = grid.tiles * block.cluster * config["SLICES"]
    waves = ceil_div(blocks, block.usable_units(device))
    resident = min(waves, block.per_unit(grid.stages, device))
    busy_share = blocks / (waves * device.compute_units)

    step_us = _step_us(problem, config, block, busy_share, in_flight=(grid.stages - 1) * resident)
    store_us = _store_us(block)
    hidden = block.pingpong or block.epilogue == Epilogue.DEFERRED or resident > 1
    tile_us = grid.steps_per_part * step_us
    ending_us = store_us + _RESTART_US * (not block.persistent)
    working_us = tile_us + (waves - 1) * (
        _slowest(tile_us, ending_us) if hidden else tile_us + _EXPOSED_SHARE * ending_us
    )
    l2_us = blocks * grid.steps_per_part * _l2_bytes_per_step(problem, config, block, grid) / _L2_BYTES_PER_US
    loop_us = _slowest(working_us, l2_us, _memory_us(problem, config, block, grid, device, busy_share))

    passes_us = rates.reduction_us(output_of(problem, config)) + rates.repacking_us(problem, readable_operands)
    total_us = rates.LAUNCH_US + _MULTICAST_US * (block.cluster > block.split) + loop_us + store_us + passes_us
    unaligned = (problem.n | problem.ldc) % 8 and waves > 1 and not block.pingpong
    return total_us * (1 + _UNALIGNED if unaligned else 1) * _detour(config, block, waves)


def _slowest(first_us: float, second_us: float, third_us: float = 0.0) -> float:
    return math.pow(first_us**_SHARPNESS + second_us**_SHARPNESS + third_us**_SHARPNESS, 1 / _SHARPNESS)


def _step_us(problem: AnyGemm, config: Config, block: Block, busy_share: float, in_flight: int) -> float:
    """One stage: the tensor cores, shared memory (wgmma reads Y anew for each slab), or the wait for its loads."""
    tensor_us = block.tile_m * block.tile_n / 32 / _TENSOR_CLOCKS_PER_US * (1 - _IDLE_BOOST * (1 - busy_share))
    lines = block.tile_m / 64 * (64 + block.tile_n) + block.tile_m + block.tile_n
    narrow = transposes(problem, config["SWAP"])[1] and block.tile_n % 64
    strips = block.tile_n // (16 if block.tile_n % 32 else 32) if narrow else 0
    shared_us = block.panels * (lines / _SHARED_LINES_PER_US + strips * _STRIP_US) + _STEP_US
    # Only an operand that no other block shares can have a shorter box than its tile.
    height, width = sides(problem, config["SWAP"])
    zeros = max(0, block.tile_m - height) * (block.cluster_n > 1) + max(0, block.tile_n - width) * (block.cluster_m > 1)
    loading_us = _LATENCY_US / in_flight + block.panels * zeros * _ZERO_LINE_US
    return _slowest(block.panels * (tensor_us + lines * _LINE_US), shared_us, loading_us)


def _store_us(block: Block) -> float:
    rate = _DIRECT_ELEMENTS_PER_US if block.epilogue == Epilogue.DIRECT else _STAGED_ELEMENTS_PER_US
    adding_us = _SPLIT_US * (block.split - 1) + block.inbox_bytes / _SPLIT_BYTES_PER_US
    return block.tile_m * round_up(block.tile_n // block.split, block.chunk_columns or 8) / rate + adding_us


def _l2_bytes_per_step(problem: AnyGemm, config: Config, block: Block, grid: Grid) -> float:
    """Even without a cluster, neighbouring blocks that ask for the same lines at once cost L2 less."""
    height, width = sides(problem, config["SWAP"])
    x, y = min(height, block.tile_m) / block.cluster_n, min(width, block.tile_n) / block.cluster_m
    if block.cluster == 1:
        x, y = (x, y / _NEIGHBOUR_SHARE) if grid.rows > 1 else (x / _NEIGHBOUR_SHARE, y)
    lds = problem.lda | problem.ldb
    return (x + y) * block.panels * 128 * (_STRADDLING if lds % 8 == 0 and lds % panel_k(problem) else 1)


def _read_bytes(problem: AnyGemm, config: Config, block: Block, grid: Grid, device: Device) -> float:
    """Tiles run down a band of rows and then across it. Each wave reads the band's X again, and each band all of Y."""
    line_bytes = problem.k * 128 / panel_k(problem)
    x_bytes, y_bytes = (side * line_bytes for side in sides(problem, config["SWAP"]))
    at_once = max(1, block.usable_units(device) // (block.cluster * config["SLICES"]))
    band = min(config["BAND"], grid.rows)
    across, down = min(grid.columns, max(1, at_once / band)), min(grid.rows, max(band, at_once / grid.columns))
    band_bytes = x_bytes * down / grid.rows
    x, y = roles(config["SWAP"])

    def reads(operand: Stream, passes: float, together: float, between_bytes: float) -> float:
        apart = math.log2(together) * (1 if operand == x else _IN_STEP)
        if config["STREAM"] == operand:
            return passes * (1 + _STREAMED_LEAK * apart)
        missed = 1 / (1 + (_KEPT_SHARE * device.cache_bytes / between_bytes) ** 2)
        return (1 + (passes - 1) * missed) * (1 + _LEAK * apart)

    x_reads = reads(x, grid.columns / across, across, band_bytes + y_bytes * across / grid.columns)
    return problem.batch * (x_bytes * x_reads + y_bytes * reads(y, grid.rows / down, down, band_bytes + y_bytes))


def _memory_us(problem: AnyGemm, config: Config, block: Block, grid: Grid, device: Device, busy_share: float) -> float:
    written_bytes = problem.batch * problem.m * problem.out_n * size_of(problem.out_dtype)
    read_bytes = _read_bytes(problem, config, block, grid, device)
    moved_bytes = read_bytes + max(0.0, written_bytes - _DIRTY_SHARE * device.cache_bytes)
    rate = min(rates.MEMORY_BYTES_PER_US, busy_share * device.compute_units * _UNIT_BYTES_PER_US)
    return float(moved_bytes / rate) * (1 if config["STREAM"] else 1 + _UNSTREAMED)


def _detour(config: Config, block: Block, waves: int) -> float:
    """Puts a config behind its near twins, so that the first trials differ in what matters most."""
    needless = block.persistent and waves == 1 and block.epilogue != Epilogue.DIRECT
    return 1 + 0.02 * sum((needless, config["STAGES"] != 0, config["BAND"] != 8))
