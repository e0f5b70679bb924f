"""Attention for CPUs, vectorised across queries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tilewright.kernels import opencl
from tilewright.kernels.attention.problem import Attention
from tilewright.kernels.attention.sycl.arguments import (
    HALF_BITS,
    full_bits,
    mean_keys,
    problem_args,
    problem_defines,
    stack_rows,
    stacks,
)
from tilewright.kernels.device import Device
from tilewright.kernels.family import Config, Family, Params
from tilewright.kernels.opencl import RegisterTile
from tilewright.kernels.plan import Plan, Scalar, ceil_div, round_up
from tilewright.kernels.source import Source

_STRIP_REALS = 10  # for each query in a `strip_t`: three reals, two longs, two ints and padding


@dataclass(frozen=True)
class _Blocks:
    strips: int
    keys: int
    k_pitch: int
    v_pitch: int
    tasks: int

    @classmethod
    def of(cls, problem: Attention, config: Config, tile: RegisterTile) -> "_Blocks":
        rows = stack_rows(problem)
        strips = ceil_div(ceil_div(rows, ceil_div(rows, config["BLOCK_Q"])), tile.columns)
        return cls(
            strips,
            keys=round_up(config["BLOCK_KV"], tile.rows),
            k_pitch=_pitch(problem.head_dim, tile),
            v_pitch=_pitch(round_up(problem.v_dim, tile.rows), tile),
            tasks=stacks(problem) * ceil_div(rows, strips * tile.columns),
        )


def _pitch(width: int, tile: RegisterTile) -> int:
    """Pad a row to an odd number of vectors, which spreads a column over the cache's sets."""
    return (ceil_div(width, tile.lanes) | 1) * tile.lanes


def _exp_bits(problem: Attention) -> tuple[int, ...]:
    """Return the values of EXP_BITS. For 16-bit data, a shorter polynomial is exact enough."""
    return (full_bits(problem), HALF_BITS) if problem.dtype in ("f16", "bf16") else (full_bits(problem),)


class StripAttention(Family[Attention]):
    """MR × NV is the register tile. A task takes BLOCK_Q rows, BLOCK_KV keys at a time; both are set at run time."""

    name = "attention_strips"
    language = "opencl"
    source = Source.beside(__file__, "strips.cl")
    options = opencl.OPTIONS

    def unfit(self, problem: Attention, device: Device) -> str | None:
        return opencl.unfit("cpu", problem.dtype, device)

    def params(self, problem: Attention, device: Device) -> Params:
        return {
            "MR": (4, 6, 8, 12) if opencl.vector_registers(device) > 16 else (4, 6, 8),
            "NV": (1, 2, 3, 4),
            "BLOCK_Q": opencl.up_to_covering((16, 48, 96, 192, 384, 768), stack_rows(problem)),
            "BLOCK_KV": opencl.up_to_covering((32, 64, 96, 128, 192, 256), problem.kv_len),
            "EXP_BITS": _exp_bits(problem),
        }

    def legal(self, problem: Attention, config: Config, device: Device) -> bool:
        return RegisterTile.of(config, problem.dtype, device).fits(device) and config["EXP_BITS"] in _exp_bits(problem)

    def safe(self, problem: Attention, device: Device) -> Config:
        params = self.params(problem, device)
        blocks = {name: min(size, params[name][-1]) for name, size in (("BLOCK_Q", 192), ("BLOCK_KV", 128))}
        return {"MR": 6, "NV": 2, **blocks, "EXP_BITS": _exp_bits(problem)[0]}

    def defines(self, problem: Attention, config: Config, device: Device) -> Config:
        tile = RegisterTile.of(config, problem.dtype, device)
        return {**problem_defines(problem), **tile.defines, "EXP_BITS": config["EXP_BITS"]}

    def launches(self, problem: Attention, config: Config, device: Device) -> Plan:
        tile = RegisterTile.of(config, problem.dtype, device)
        blocks = _Blocks.of(problem, config, tile)
        pitches = blocks.k_pitch + blocks.v_pitch
        per_lane = 2 * (blocks.keys + tile.lanes) + blocks.strips * (pitches + _STRIP_REALS)
        reals = blocks.keys * pitches + per_lane * tile.columns
        args = (*problem_args(problem), *map(Scalar, (blocks.strips, blocks.keys, blocks.k_pitch, blocks.v_pitch)))
        return opencl.worker_plan("attention_strips", args, blocks.tasks, reals, problem.dtype, device)

    def cost_us(self, problem: Attention, config: Config, device: Device) -> float:
        tile = RegisterTile.of(config, problem.dtype, device)
        blocks = _Blocks.of(problem, config, tile)
        size, widths = opencl.real_bytes(problem.dtype), problem.head_dim + problem.v_dim
        tiles = (1 + ceil_div(problem.v_dim, tile.rows) * tile.rows / blocks.keys) / tile.rows
        steps = (problem.head_dim + round_up(problem.v_dim, tile.rows)) / tile.rows
        key_cycles: float = steps * tile.step_cycles + 20 * tiles + tile.vectors * (3 + config["EXP_BITS"] / 8)
        # A strip's scores and queries should stay in L1, and all of the worker's memory in L2.
        in_l1 = (blocks.keys + problem.head_dim) * tile.columns * size / opencl.L1_BYTES
        in_l2 = (blocks.keys + blocks.strips * tile.columns) * widths * size / opencl.L2_BYTES
        spilling = 1 + 0.03 * max(0.0, in_l1 - 0.6) + 0.05 * max(0.0, in_l2 - 0.6)
        cycles = mean_keys(problem) * (blocks.strips * key_cycles * spilling + widths * size / 7)
        return ceil_div(blocks.tasks, device.compute_units) * cycles / opencl.CYCLES_PER_US

    def tiles(self, problem: Attention, config: Config, device: Device) -> Mapping[str, Sequence[int]]:
        tile = RegisterTile.of(config, problem.dtype, device)
        return {
            "q_len": (tile.lanes, tile.columns, config["BLOCK_Q"]),
            "kv_len": (tile.rows, tile.lanes, round_up(config["BLOCK_KV"], tile.rows)),
        }
