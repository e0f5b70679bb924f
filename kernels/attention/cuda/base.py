"""What the CUDA attention families share: the host's side of problem.cuh and softmax.cuh."""

import math
import statistics
from functools import lru_cache
from typing import Literal

from tilewright.kernels.attention.problem import Attention
from tilewright.kernels.device import Device
from tilewright.kernels.family import Config, Family
from tilewright.kernels.plan import Argument, Pointer, Scalar, ceil_div, round_up
from tilewright.kernels.space import ConfigSpace

HALVES = ("f16", "bf16")
ABSENT = Scalar(0, "i64")  # a null pointer
_MOST_ROWS = 2**30  # positions are 32-bit, with room for a tile past the end


class CudaAttention(Family[Attention]):
    language = "cuda"

    def unfit(self, problem: Attention, device: Device) -> str | None:
        if max(problem.kv_len, problem.batch * problem.q_heads * problem.q_len) > _MOST_ROWS:
            return "takes at most 2^30 keys, and 2^30 queries over all heads"
        return None

    def safe(self, problem: Attention, device: Device) -> Config | None:
        """The cheapest by the estimate, of those with f32 exponentials. Narrowing the others only saves time."""
        params = {
            name: (max(values),) if name in ("exp_bits", "lazy", "skip_masked") else values
            for name, values in self.params(problem, device).items()
        }
        space = ConfigSpace(params, lambda config: self.legal(problem, config, device))
        return min(space.configs(), key=lambda config: self.cost_us(problem, config, device))


class TensorCoreAttention(CudaAttention):
    def unfit(self, problem: Attention, device: Device) -> str | None:
        if problem.dtype not in HALVES:
            return "takes f16 and bf16 only"
        if reason := device.lacks("mma", "cp_async"):
            return reason
        return super().unfit(problem, device)


def problem_macros(problem: Attention) -> Config:
    alibi = bool(problem.mask and problem.max_bias)
    return {"T": problem.dtype, "MASK": problem.mask, "ALIBI": alibi, "SOFTCAP": problem.softcap > 0}


def problem_arguments(problem: Attention) -> tuple[Argument, ...]:
    """In the order of PROBLEM_PARAMETERS."""
    real: Literal["f32", "f64"] = "f64" if problem.dtype == "f64" else "f32"
    scale = 1 / math.sqrt(problem.head_dim)
    scale_over_softcap = min(scale / problem.softcap, 1e38) if problem.softcap else 0.0  # 0 × inf would be NaN
    slope_step = problem.max_bias / (1 << (problem.q_heads.bit_length() - 1))
    counts = (problem.q_heads, problem.kv_heads, problem.group, problem.q_len, problem.kv_len)
    return (
        *map(Pointer, "qkv"),
        Pointer("mask") if problem.mask else ABSENT,
        Pointer("sinks") if problem.sinks else ABSENT,
        Pointer("out"),
        *map(Scalar, (*counts, problem.head_dim, problem.v_dim, problem.causal, int(problem.layout == "bshd"))),
        *(Scalar(value, real) for value in (scale, problem.softcap, scale_over_softcap, slope_step)),
    )


def exponent_legal(problem: Attention, config: Config, device: Device) -> bool:
    """Packed exponents are too coarse for a top that lags, and need sm_90 in bf16."""
    exists = problem.dtype == "f16" or device.has("bf16_math")
    return config["exp_bits"] == 32 or (exists and not config["lazy"])


def rows_aligned(problem: Attention) -> bool:
    """Whether every row of 16-bit values starts at a multiple of 16 bytes."""
    return problem.head_dim % 8 == problem.v_dim % 8 == 0


def kv_head_bytes(problem: Attention) -> int:
    return 2 * problem.kv_len * (problem.head_dim + problem.v_dim)


def qk_width(problem: Attention) -> int:
    return round_up(problem.head_dim, 16)


def v_width(problem: Attention, most: int, multiple: int) -> int:
    """The width of the fewest equal slices of the output."""
    return round_up(ceil_div(problem.v_dim, ceil_div(problem.v_dim, most)), multiple)


def packed_units(problem: Attention, rows: int, columns: int) -> int:
    """How many tiles of PackedRows cover the output."""
    row_tiles = ceil_div(problem.q_len * problem.group, rows)
    return problem.batch * problem.kv_heads * row_tiles * ceil_div(problem.v_dim, columns)


def mean_key_tiles(problem: Attention, positions: float, keys: int) -> float:
    """The tiles of keys that a tile of this many query positions visits."""
    if not problem.causal:
        return ceil_div(problem.kv_len, keys)
    return _mean_causal_tiles(problem.q_len, problem.kv_len, math.ceil(positions), keys)


@lru_cache(maxsize=1024)
def _mean_causal_tiles(q_len: int, kv_len: int, positions: int, keys: int) -> float:
    firsts = range(0, q_len, positions)
    seen = (min(kv_len, first + positions + kv_len - q_len) for first in firsts[:: 1 + len(firsts) // 256])
    return statistics.fmean(max(1, ceil_div(count, keys)) for count in seen)
