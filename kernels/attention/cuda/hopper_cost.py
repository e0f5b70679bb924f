"""Estimates the time of a Hopper config. The constants are fitted to an H100, with head sizes 64 to 256."""

import math

from tilewright.kernels.attention.cuda import base, machine
from tilewright.kernels.attention.cuda.hopper_tiling import Tiling
from tilewright.kernels.attention.problem import Attention
from tilewright.kernels.device import Device
from tilewright.kernels.family import Config
from tilewright.kernels.plan import ceil_div


def estimate_us(problem: Attention, config: Config, device: Device) -> float:
    tiling, keys = Tiling.of(problem, config, device), config["keys"]
    longest = ceil_div(base.most_keys(problem, tiling.positions), keys)
    mean = base.mean_key_tiles(problem, tiling.positions, keys) if config["skip_masked"] else longest
    step = _step_clocks(problem, config, tiling)
    between = 5 * max(2, config["consumers"]) * tiling.v_width + (
        300 if tiling.q_stages + config["q_registers"] > 1 else 800
    )
    work_tiles = tiling.packs * tiling.position_tiles * base.busy_share(problem, tiling.positions)
    tiles_per_sm = work_tiles / device.compute_units
    if mean < longest:
        tail = longest * step * _imbalance(problem, config)
        clocks = max(longest * step + between, tiles_per_sm * (mean * step + between) + tail)
    else:
        clocks = math.ceil(tiles_per_sm) * (mean * step + between)
    # Deeper rings and packed heads seldom gain by themselves in a rectangular batch, so plainer configs come first.
    extras: float = 1 + 0.05 * (1 - config["skip_masked"]) + 0.005 * (config["overlap"] == 2)
    if not (problem.ragged or problem.window):
        extras += 0.01 * (config["stages"] - 2) + 0.015 * (config["pack"] > 1)
    else:
        extras += 0.002 * abs(config["stages"] - 3) + 0.01 * (config["pack"] < min(4, problem.group))
    busy_us, memory_us = extras * clocks / machine.CLOCKS_PER_US, 0.97 * machine.memory_us(problem.moved_bytes, device)
    if tiling.position_tiles == 1 and config["pack"] == problem.group:  # K and V only stream through, as in decoding
        in_flight_bytes = config["stages"] * keys * 2 * (problem.head_dim + problem.v_dim)
        return machine.LAUNCH_US + 1.4 + machine.overlapped(12, busy_us, memory_us * (1 + float(in_flight_bytes) / 1e7))
    return machine.LAUNCH_US + 1.4 + machine.overlapped(2.65, busy_us, memory_us)


def _step_clocks(problem: Attention, config: Config, tiling: Tiling) -> float:
    """Estimate one step from three limits: the tensor cores, the softmax's units and one consumer's critical path."""
    consumers, keys, qk_width = config["consumers"], config["keys"], base.qk_width(problem)
    products = (keys * (qk_width + tiling.v_width) + 17 * (1 - config["q_registers"]) * qk_width) / 40.8
    per_score = 8.1 + (0.7, 0.5, 0)[config["lazy"]] + 2.2 * (config["exp_bits"] == 16)
    per_score += 4.8 * problem.mask + 24 * bool(problem.softcap)
    softmax = keys / 2 * per_score + (0 if config["lazy"] else tiling.v_width / 2) + 63
    alone = 1.55 * softmax + products * (0.32 if config["overlap"] else 0.9) + 220
    disorder = 1 if config["ping_pong"] or consumers == 1 else 1.025 if config["overlap"] else 1.1
    # Where the softmax dominates, two warps on a scheduler cannot hide its latencies, and three can.
    three = 2.75 if config["overlap"] else 3.05
    softmaxes = softmax * ((1.6, 2.25, three) if softmax > 1.25 * products else (1, 2, 2.9))[consumers - 1]
    return disorder * machine.overlapped(2.15, consumers * products, softmaxes, alone)


def _imbalance(problem: Attention, config: Config) -> float:
    """Estimate how long SMs idle at the end, as a share of the longest work tile. Small sections balance worse."""
    heads = config["section_mb"] * 2**20 / base.kv_head_bytes(problem)
    return 0.3 if heads >= 4 else 0.55 if heads >= 2 else 0.8
