"""The Hopper family's estimate of its time: the slowest of several limits, softened where two are close.

The constants are a least-squares fit to configs timed on an H100.
"""

from tilewright.kernels.device import Device
from tilewright.kernels.dtypes import size_of
from tilewright.kernels.family import Config
from tilewright.kernels.gemm.cuda import rates
from tilewright.kernels.gemm.cuda.hopper_shape import (
    Block,
    Epilogue,
    Grid,
    panel_k,
    readable_factors,
    sides,
    transposes,
)
from tilewright.kernels.gemm.problem import Gemm
from tilewright.kernels.plan import ceil_div, round_up

_SHARPNESS = 3.81
_TENSOR_CLOCKS_PER_US = 1.75e3  # with every SM at work; the power that idle ones leave raises it
_IDLE_BOOST = 0.172
_SHARED_LINES_PER_US = 1.02e4
_LINE_US = 2.33e-05  # the power that a line of shared memory takes from the tensor cores
_STRIP_US = 0.0477
_STEP_US = 0.0953
_LATENCY_US = 0.938

_UNIT_BYTES_PER_US = 1.27e5
_L2_BYTES_PER_US = 1.91e7
_NEIGHBOUR_SHARE = 7.53
_STRADDLING = 1.48
_STAGED_ELEMENTS_PER_US = 1.37e4
_DIRECT_ELEMENTS_PER_US = 3.94e3
_EXPOSED_SHARE = 0.543
_RESTART_US = 3.67
_MULTICAST_US = 0.384
_SPLIT_US = 0.131
_SPLIT_BYTES_PER_US = 3.39e4
_UNSTREAMED = 0.0153
_DIRTY_SHARE = 0.398


def estimate_us(problem: Gemm, config: Config, device: Device) -> float:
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
    loop_us = _slowest(working_us, l2_us, _memory_us(problem, config, device, busy_share))

    passes_us = rates.summing_us(problem, config["SLICES"]) + rates.repacking_us(problem, readable_factors)
    total_us = rates.LAUNCH_US + _MULTICAST_US * (block.cluster > block.split) + loop_us + store_us + passes_us
    return total_us * _detour(config, block, waves)


def _slowest(*times_us: float) -> float:
    return float(sum(time_us**_SHARPNESS for time_us in times_us) ** (1 / _SHARPNESS))


def _step_us(problem: Gemm, config: Config, block: Block, busy_share: float, in_flight: int) -> float:
    """One stage: the tensor cores, shared memory (wgmma reads Y anew for each slab), or the wait for its loads."""
    tensor_us = block.tile_m * block.tile_n / 32 / _TENSOR_CLOCKS_PER_US * (1 - _IDLE_BOOST * (1 - busy_share))
    lines = block.tile_m / 64 * (64 + block.tile_n) + block.tile_m + block.tile_n
    narrow = transposes(problem, config["SWAP"])[1] and block.tile_n % 64
    strips = block.tile_n // (16 if block.tile_n % 32 else 32) if narrow else 0
    shared_us = block.panels * (lines / _SHARED_LINES_PER_US + strips * _STRIP_US) + _STEP_US
    return _slowest(block.panels * (tensor_us + lines * _LINE_US), shared_us, _LATENCY_US / in_flight)


def _store_us(block: Block) -> float:
    rate = _DIRECT_ELEMENTS_PER_US if block.epilogue == Epilogue.DIRECT else _STAGED_ELEMENTS_PER_US
    adding_us = _SPLIT_US * (block.split - 1) + block.inbox_bytes / _SPLIT_BYTES_PER_US
    return block.tile_m * round_up(block.tile_n // block.split, block.chunk_columns or 8) / rate + adding_us


def _l2_bytes_per_step(problem: Gemm, config: Config, block: Block, grid: Grid) -> float:
    """Even without a cluster, neighbouring blocks that ask for the same lines at once cost L2 less."""
    height, width = sides(problem, config["SWAP"])
    x, y = min(height, block.tile_m) / block.cluster_n, min(width, block.tile_n) / block.cluster_m
    if block.cluster == 1:
        x, y = (x, y / _NEIGHBOUR_SHARE) if grid.rows > 1 else (x / _NEIGHBOUR_SHARE, y)
    lds = problem.lda | problem.ldb
    return (x + y) * block.panels * 128 * (_STRADDLING if lds % 8 == 0 and lds % panel_k(problem) else 1)


def _memory_us(problem: Gemm, config: Config, device: Device, busy_share: float) -> float:
    written_bytes = problem.batch * problem.m * problem.n * size_of(problem.dtype)
    read_bytes = problem.batch * (problem.m + problem.n) * problem.k * 128 / panel_k(problem)
    moved_bytes = read_bytes + max(0.0, written_bytes - _DIRTY_SHARE * device.cache_bytes)
    rate = min(rates.MEMORY_BYTES_PER_US, busy_share * device.compute_units * _UNIT_BYTES_PER_US)
    return float(moved_bytes / rate) * (1 if config["STREAM"] else 1 + _UNSTREAMED)


def _detour(config: Config, block: Block, waves: int) -> float:
    """Puts a config behind its near twins, so that the first trials differ in what matters most."""
    needless = block.persistent and waves == 1 and block.epilogue != Epilogue.DIRECT
    return 1 + 0.02 * sum((needless, config["STAGES"] != 0, config["BAND"] != 8))
