"""A rough time for a config of the Hopper kernel."""

from tilewright.kernels.attention.cuda import base, machine
from tilewright.kernels.attention.cuda.hopper_tiling import Tiling
from tilewright.kernels.attention.problem import Attention
from tilewright.kernels.device import Device
from tilewright.kernels.family import Config
from tilewright.kernels.plan import ceil_div


def estimate_us(problem: Attention, config: Config, device: Device) -> float:
    tiling, keys = Tiling.of(problem, config, device), config["keys"]
    longest = ceil_div(problem.kv_len, keys)
    mean = base.mean_key_tiles(problem, tiling.positions, keys) if config["skip_masked"] else longest
    works, teams = tiling.streams * tiling.spans, device.compute_units
    between = 0.3 if tiling.q_stages + config["q_registers"] > 1 else 0.8
    if mean < longest:
        steps = max(longest, works * (mean + between) / teams + longest * (0.1 if config["section_mb"] else 0.5))
    else:
        steps = ceil_div(works, teams) * (mean + between)
    busy_us = steps * _step_clocks(problem, config, tiling) / machine.CLOCKS_PER_US
    memory_us = 1.1 * machine.memory_us(problem.moved_bytes, device)
    return float(machine.LAUNCH_US + 3 + (busy_us**4 + memory_us**4) ** 0.25)


def _step_clocks(problem: Attention, config: Config, tiling: Tiling) -> float:
    consumers, keys = config["consumers"], config["keys"]
    products = keys * (base.qk_width(problem) + tiling.v_width) / 32
    per_score = 10 - config["lazy"] / 2 + 3 * problem.mask + 25 * bool(problem.softcap) + 3 * (config["exp_bits"] == 16)
    softmax = keys / 2 * per_score + (0 if config["lazy"] else tiling.v_width / 2) + 150
    alone = softmax + products * (0.6 if config["overlap"] else 1.0) + 150
    together = consumers * (max(products, softmax) + 0.2 * min(products, softmax))
    return float(max(alone, together) * (1.0 if config["ping_pong"] else 1.05))
