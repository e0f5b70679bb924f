"""The two attention families for GPUs, with a query for each work-item: on the FMA units, and on Intel's XMX."""

from collections.abc import Mapping, Sequence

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
from tilewright.kernels.attention.sycl.splits import Splits, split_counts
from tilewright.kernels.device import Device
from tilewright.kernels.dtypes import size_of
from tilewright.kernels.family import Config, Family, Params
from tilewright.kernels.plan import Launch, LocalMemory, Plan, Scalar, ceil_div, round_up
from tilewright.kernels.source import Source

_DEPTH = 16
_SPARE_BYTES = 400  # of a work-item's registers, for its scores and sums; the rest spills
_SOFTMAX_FMAS = 16  # what a score costs beside the products


def _exp_bits(problem: Attention, device: Device) -> tuple[int, ...]:
    """Return the values of EXP_BITS. A half-precision exponential is exact enough for bf16 data, but not for f16.

    Its range is too short where a sink may outweigh every key, and it is too coarse for an lse.
    """
    half = problem.dtype == "bf16" and not (problem.sinks or problem.lse) and device.has("fp16")
    return (full_bits(problem), HALF_BITS) if half else (full_bits(problem),)


class LaneAttention(Family[Attention]):
    """A group computes GROUP queries and BLOCK_V columns over one of SPLITS parts of the keys, BLOCK_KV at a time."""

    name = "attention_lanes"
    language = "opencl"
    source = Source.beside(__file__, "lanes.cl")
    options = opencl.OPTIONS
    key_blocks: tuple[int, ...] = (4, 8, 16)
    fmas_per_us = opencl.GPU_UNIT_FMAS_PER_US

    def operand_bytes(self, problem: Attention) -> int:
        return opencl.real_bytes(problem.dtype)

    def unfit(self, problem: Attention, device: Device) -> str | None:
        return opencl.unfit("gpu", problem.dtype, device)

    def params(self, problem: Attention, device: Device) -> Params:
        return {
            "GROUP": opencl.up_to_covering((16, 32, 64, 128, 256), stack_rows(problem)),
            "BLOCK_KV": self.key_blocks,
            "BLOCK_V": opencl.up_to_covering((16, 32, 64, 128), problem.v_dim),
            "SPLITS": split_counts(problem, 16, 4 * device.compute_units),
            "EXP_BITS": _exp_bits(problem, device),
        }

    def legal(self, problem: Attention, config: Config, device: Device) -> bool:
        staged = config["BLOCK_KV"] * round_up(problem.head_dim, _DEPTH) + config["BLOCK_V"] * (config["BLOCK_KV"] + 2)
        return bool(
            config["GROUP"] <= device.max_group_size
            and staged * self.operand_bytes(problem) <= device.shared_bytes
            and config["EXP_BITS"] in _exp_bits(problem, device)
        )

    def safe(self, problem: Attention, device: Device) -> Config:
        """Return a config that fits any device: its tile of K takes at most 18 KiB, and OpenCL guarantees 32."""
        params = self.params(problem, device)
        widths = {"GROUP": min(64, params["GROUP"][-1]), "BLOCK_V": min(32, params["BLOCK_V"][-1])}
        return {**{name: values[0] for name, values in params.items()}, **widths}

    def defines(self, problem: Attention, config: Config, device: Device) -> Config:
        compiled = {name: value for name, value in config.items() if name != "SPLITS"}
        return {**compiled, **problem_defines(problem), "MATRIX": 0, "SUB_GROUP": opencl.sub_group(device)}

    def launches(self, problem: Attention, config: Config, device: Device) -> Plan:
        splits, pitch = Splits.of(problem, config["SPLITS"], config["BLOCK_KV"]), round_up(problem.head_dim, _DEPTH)
        keys = LocalMemory(config["BLOCK_KV"] * pitch * self.operand_bytes(problem))
        args = (*problem_args(problem), *splits.args, keys, Scalar(pitch))
        launch = Launch("attention_lanes", self._groups(problem, config, splits), (config["GROUP"], 1, 1), args)
        return splits.merged(Plan((launch,)), problem, device)

    def cost_us(self, problem: Attention, config: Config, device: Device) -> float:
        splits = Splits.of(problem, config["SPLITS"], config["BLOCK_KV"])
        blocks, parts, heads = self._groups(problem, config, splits)
        width = round_up(problem.head_dim, _DEPTH) + config["BLOCK_V"]
        held_bytes = (config["BLOCK_KV"] + config["BLOCK_V"]) * opencl.real_bytes(problem.dtype)
        products = width * (1 + 4 / config["BLOCK_KV"]) * max(1, held_bytes / _SPARE_BYTES) ** 2 / self.fmas_per_us
        key_us = config["GROUP"] * (products + _SOFTMAX_FMAS / opencl.GPU_UNIT_FMAS_PER_US)
        key_us += width * size_of(problem.dtype) / opencl.GPU_UNIT_BYTES_PER_US
        group_us = key_us * mean_keys(problem) / splits.count
        return opencl.gpu_time_us(blocks * parts * heads, config["GROUP"], group_us, device) + 5 * (splits.count > 1)

    def tiles(self, problem: Attention, config: Config, device: Device) -> Mapping[str, Sequence[int]]:
        return {"q_len": (config["GROUP"],), "kv_len": (config["BLOCK_KV"], config["BLOCK_KV"] * config["SPLITS"])}

    def _groups(self, problem: Attention, config: Config, splits: Splits) -> tuple[int, int, int]:
        slices = ceil_div(problem.v_dim, config["BLOCK_V"])
        return ceil_div(stack_rows(problem), config["GROUP"]), slices * splits.count, stacks(problem)


class XmxAttention(LaneAttention):
    name = "attention_xmx"
    key_blocks = (16, 32, 64)
    fmas_per_us = opencl.XMX_UNIT_FMAS_PER_US

    def operand_bytes(self, problem: Attention) -> int:
        return 2

    def unfit(self, problem: Attention, device: Device) -> str | None:
        if reason := device.lacks("xmx"):
            return reason
        return None if problem.dtype in ("f16", "bf16") else "needs f16 or bf16 data"

    def defines(self, problem: Attention, config: Config, device: Device) -> Config:
        return {**super().defines(problem, config, device), "MATRIX": 1, "MATRIX_UNIT": 1}
