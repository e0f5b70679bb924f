"""The Hopper family's estimate of its time."""

from tilewright.kernels.device import Device
from tilewright.kernels.family import Config
from tilewright.kernels.gemm.cuda import rates
from tilewright.kernels.gemm.cuda.hopper_shape import Block, Epilogue, Grid, sides
from tilewright.kernels.gemm.problem import Gemm
from tilewright.kernels.plan import ceil_div


def estimate_us(problem: Gemm, config: Config, device: Device) -> float:
    block = Block.of(config)
    grid = Grid.of(problem, config, block, device)
    height, width = sides(problem, config["SWAP"])
    blocks = grid.tiles * block.cluster * config["SLICES"]
    units = device.compute_units if block.cluster <= 2 else device.compute_units - 4
    waves = ceil_div(blocks, units)
    panels = grid.steps_per_part * block.tile_k / 64
    area = block.tile_m * block.tile_n
    clocks = max(area / 32, block.tile_m / 64 * (64 + block.tile_n) * 1.1, (block.tile_m + block.tile_n) * 2.2)
    clocks += 0.1 * block.tile_m / 64 * (64 + block.tile_n)
    store_clocks = area / (8 if block.epilogue == Epilogue.DIRECT else 16) / block.split
    hidden = block.pingpong or block.epilogue == Epilogue.DEFERRED
    compute_us = (waves * panels * clocks + (1 if hidden else waves) * store_clocks) / rates.CLOCKS_PER_US
    lines = min(height, block.tile_m) / block.cluster_n + min(width, block.tile_n) / block.cluster_m
    l2_us = blocks * panels * lines * 128 / rates.L2_BYTES_PER_US
    latency_us = waves * grid.steps_per_part / (grid.stages - 1) * 0.8
    limits = (compute_us, l2_us, rates.reading_us(problem), latency_us)
    extra = 0.3 * (block.cluster > 1) + (block.split > 1) * (0.3 + block.inbox_bytes / 6e4) + 0.1 * (hidden and waves == 1)
    total = rates.LAUNCH_US + 0.93 * max(limits) + 0.07 * sum(limits) + extra
    return total + rates.summing_us(problem, config["SLICES"]) + rates.repacking_us(problem, problem.compute)
