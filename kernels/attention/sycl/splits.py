"""Splits the keys among work-groups when there are few queries. This is the Python side of splits.clh."""

from dataclasses import dataclass

from tilewright.kernels import opencl
from tilewright.kernels.attention.problem import Attention
from tilewright.kernels.attention.sycl.arguments import problem_args, stack_rows, stacks
from tilewright.kernels.device import Device
from tilewright.kernels.plan import Argument, Launch, Plan, Pointer, Scalar, Scratch, ceil_div, round_up

_GPU_MERGE_GROUP = 64


def split_counts(problem: Attention, rows: int, wanted: int) -> tuple[int, ...]:
    """The numbers of splits worth trying, where a task has `rows` rows and the device can use `wanted` tasks.

    In a ragged batch, one sequence may hold nearly all the keys.
    """
    busy = (problem.kv_heads if problem.ragged else stacks(problem)) * ceil_div(stack_rows(problem), rows)
    return opencl.up_to_covering((1, 2, 4, 8, 16, 32, 64), ceil_div(wanted, busy))


@dataclass(frozen=True)
class Splits:
    count: int
    span: int  # keys in each, a whole number of blocks

    @classmethod
    def of(cls, problem: Attention, most: int, block: int) -> "Splits":
        """Cut the keys that any query sees into at most `most` splits of whole blocks."""
        keys = min(problem.kv_len, problem.window + problem.q_len - 1) if problem.window else problem.kv_len
        span = round_up(ceil_div(keys, most), block)
        return cls(ceil_div(keys, span), span)

    @property
    def args(self) -> tuple[Argument, ...]:
        return Pointer("records"), Scalar(self.count), Scalar(self.span, "i64")

    def merged(self, plan: Plan, problem: Attention, device: Device) -> Plan:
        """Add the scratch buffer for partial results to a plan, and the launch that merges them if keys are split."""
        queries = stacks(problem) * stack_rows(problem)
        reals = problem.q_capacity * problem.q_heads * self.count * (problem.v_dim + 2) if self.count > 1 else 1
        scratch = (*plan.scratch, Scratch("records", reals * opencl.real_bytes(problem.dtype)))
        if self.count == 1:
            return Plan(plan.launches, scratch)
        run, group = (problem.v_dim, 1) if device.kind == "cpu" else (1, _GPU_MERGE_GROUP)
        args = (*problem_args(problem), Pointer("records"), Scalar(self.count), Scalar(run))
        groups = ceil_div(queries * (problem.v_dim // run), group)
        merge = Launch("attention_merge", (groups,), (group,), args)
        return Plan((*plan.launches, merge), scratch)
