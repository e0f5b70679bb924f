"""Attention for a few queries on a CPU, vectorised along the head."""

from collections.abc import Mapping, Sequence

from tilewright.kernels import opencl
from tilewright.kernels.attention.problem import Attention
from tilewright.kernels.attention.sycl.arguments import (
    full_bits,
    mean_keys,
    problem_args,
    problem_defines,
    stack_rows,
    stacks,
)
from tilewright.kernels.attention.sycl.splits import Splits, split_counts
from tilewright.kernels.device import Device
from tilewright.kernels.dtypes import size_of
from tilewright.kernels.family import Config, Family, Params
from tilewright.kernels.plan import Plan, Scalar, ceil_div
from tilewright.kernels.source import Source

_MOST_QUERIES = 16
_BLOCK_ROWS = 16
_STATE_REALS = 32  # a `row_t`, with its padding


class RowAttention(Family[Attention]):
    """Takes BLOCK_KV keys at a time, NV vectors of V at a time, and the keys in SPLITS parts."""

    name = "attention_rows"
    language = "opencl"
    source = Source.beside(__file__, "rows.cl")
    options = opencl.OPTIONS

    def unfit(self, problem: Attention, device: Device) -> str | None:
        if device.kind != "cpu":
            return "is for CPUs"
        if problem.q_len > _MOST_QUERIES:
            return f"is for q_len up to {_MOST_QUERIES}"
        return opencl.missing_type(problem.dtype, device)

    def params(self, problem: Attention, device: Device) -> Params:
        splits = split_counts(problem, _BLOCK_ROWS, 2 * device.compute_units)
        return {"NV": (4, 8), "BLOCK_KV": (16, 32, 64, 128), "SPLITS": splits}

    def legal(self, problem: Attention, config: Config, device: Device) -> bool:
        return True

    def safe(self, problem: Attention, device: Device) -> Config:
        return {"NV": 8, "BLOCK_KV": 16, "SPLITS": 1}

    def defines(self, problem: Attention, config: Config, device: Device) -> Config:
        shape = {"MR": 1, "NV": config["NV"], "LANES": opencl.lanes(problem.dtype, device)}
        return {**problem_defines(problem), **shape, "BLOCK_KV": config["BLOCK_KV"], "EXP_BITS": full_bits(problem)}

    def launches(self, problem: Attention, config: Config, device: Device) -> Plan:
        splits = Splits.of(problem, config["SPLITS"], config["BLOCK_KV"])
        padding = 2 * opencl.lanes(problem.dtype, device)
        reals = _BLOCK_ROWS * (problem.head_dim + problem.v_dim + padding + _STATE_REALS)
        args = (*problem_args(problem), *splits.args, Scalar(_BLOCK_ROWS))
        plan = opencl.worker_plan(self.name, args, self._tasks(problem, splits), reals, problem.dtype, device)
        return splits.merged(plan, problem, device)

    def cost_us(self, problem: Attention, config: Config, device: Device) -> float:
        splits, widths = Splits.of(problem, config["SPLITS"], config["BLOCK_KV"]), problem.head_dim + problem.v_dim
        key_bytes, lanes = widths * size_of(problem.dtype), opencl.lanes(problem.dtype, device)
        loading = 1.3 if 2 * config["BLOCK_KV"] * key_bytes > opencl.L1_BYTES else 1.0  # with the next block
        row_cycles = widths / lanes * (0.5 + 1 / config["NV"]) * loading + 6 + 80 / config["BLOCK_KV"]
        key_cycles = min(_BLOCK_ROWS, stack_rows(problem)) * row_cycles + key_bytes / 5
        task_us = mean_keys(problem) / splits.count * key_cycles / opencl.CYCLES_PER_US
        return float(ceil_div(self._tasks(problem, splits), device.compute_units) * task_us + 10 * (splits.count > 1))

    def tiles(self, problem: Attention, config: Config, device: Device) -> Mapping[str, Sequence[int]]:
        block = config["BLOCK_KV"]
        return {"q_len": (4, 8), "kv_len": (opencl.lanes(problem.dtype, device), block, block * config["SPLITS"])}

    def _tasks(self, problem: Attention, splits: Splits) -> int:
        return stacks(problem) * ceil_div(stack_rows(problem), _BLOCK_ROWS) * splits.count
