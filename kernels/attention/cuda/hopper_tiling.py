"""What a config of the Hopper kernel takes of an SM, as hopper_pipeline.cuh lays it out."""

from dataclasses import dataclass
from typing import Self

from tilewright.kernels.attention.cuda import base
from tilewright.kernels.attention.problem import Attention
from tilewright.kernels.device import Device
from tilewright.kernels.family import Config
from tilewright.kernels.plan import ceil_div, round_up

_BARRIER_BYTES = 256
_REGISTERS = {1: 255, 2: 240, 3: 160}  # of a consumer's thread, by the number of consumers
_SCALAR_REGISTERS = 28


@dataclass(frozen=True)
class Tiling:
    positions: int
    streams: int
    spans: int
    v_width: int
    q_stages: int  # none if the rings of K and V leave no room
    shared_bytes: int
    spare_registers: int

    @classmethod
    def of(cls, problem: Attention, config: Config, device: Device) -> Self:
        rows, keys = 64 * config["consumers"], config["keys"]
        positions = rows // config["pack"]
        qk_width, v_width = round_up(problem.head_dim, 64), round_up(problem.v_dim, 16)
        stage_bytes = 2 * (keys * (qk_width + round_up(v_width, 64)) + problem.mask * positions * round_up(keys, 64))
        fixed_bytes, q_bytes = config["stages"] * stage_bytes + _BARRIER_BYTES, 2 * rows * qk_width
        q_stages = min(2 - config["q_registers"], (device.shared_bytes - fixed_bytes) // q_bytes)
        # Without overlap, the weights are spent before the next scores arrive.
        fragments = v_width // 2 + keys // 2 + bool(config["overlap"]) * keys // 4
        fragments += config["q_registers"] * base.qk_width(problem) // 4
        return cls(
            positions=positions,
            streams=problem.batch * problem.q_heads // config["pack"],
            spans=ceil_div(problem.q_len, positions),
            v_width=v_width,
            q_stages=q_stages,
            shared_bytes=fixed_bytes + q_stages * q_bytes,
            spare_registers=_REGISTERS[config["consumers"]] - _SCALAR_REGISTERS - fragments,
        )
