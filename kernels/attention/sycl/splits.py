"""Sharing out the keys when there are few queries; the Python side of splits.clh."""

from dataclasses import dataclass

from tilewright.kernels import opencl
from tilewright.kernels.attention.problem import Attention
from tilewright.kernels.attention.sycl.arguments import stack_rows, stacks
from tilewright.kernels.device import Device
from tilewright.kernels.plan import Argument, Launch, Plan, Pointer, Scalar, Scratch, ceil_div, round_up

_GPU_MERGE_GROUP = 64


def split_counts(busy: int, wanted: int) -> tuple[int, ...]:
    """The numbers of splits worth trying, where each gives `busy` tasks and the device can use `wanted`."""
    return opencl.up_to_covering((1, 2, 4, 8, 16, 32, 64), ceil_div(wanted, busy))


@dataclass(frozen=True)
class Splits:
    count: int
    span: int  # keys in each, a whole number of blocks

    @classmethod
    def of(cls, problem: Attention, most: int, block: int) -> "Splits":
        span = round_up(ceil_div(problem.kv_len, most), block)
        return cls(ceil_div(problem.kv_len, span), span)

    @property
    def args(self) -> tuple[Argument, ...]:
        return Pointer("records"), Scalar(self.count), Scalar(self.span, "i64")

    def merged(self, plan: Plan, problem: Attention, device: Device) -> Plan:
        """The plan with its records, and with the launch that merges them if there are any."""
        queries = stacks(problem) * stack_rows(problem)
        reals = queries * self.count * (problem.v_dim + 2) if self.count > 1 else 1
        scratch = (*plan.scratch, Scratch("records", reals * opencl.real_bytes(problem.dtype)))
        if self.count == 1:
            return Plan(plan.launches, scratch)
        run, group = (problem.v_dim, 1) if device.kind == "cpu" else (1, _GPU_MERGE_GROUP)
        sizes = (Scalar(queries, "i64"), Scalar(self.count), Scalar(problem.v_dim), Scalar(run))
        groups = ceil_div(queries * (problem.v_dim // run), group)
        merge = Launch("attention_merge", (groups,), (group,), (Pointer("records"), Pointer("out"), *sizes))
        return Plan((*plan.launches, merge), scratch)
