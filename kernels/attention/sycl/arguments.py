"""The macros and leading arguments that every OpenCL attention kernel takes; see scoring.clh."""

from tilewright.kernels import opencl
from tilewright.kernels.attention.problem import Attention
from tilewright.kernels.dtypes import FORMATS
from tilewright.kernels.family import Config
from tilewright.kernels.plan import Argument, Pointer, Scalar

HALF_BITS = FORMATS["f16"].precision_bits
_PAGED = 3  # the other values of `storage` are those of `ragged`


def full_bits(problem: Attention) -> int:
    """The precision of the accumulators, in bits."""
    return FORMATS[opencl.real_type(problem.dtype)].precision_bits


def problem_defines(problem: Attention) -> Config:
    return {"DTYPE": problem.dtype.upper(), "SOFTCAP": problem.softcap > 0, "BOOL_MASK": problem.mask_type == "bool"}


def problem_args(problem: Attention) -> tuple[Argument, ...]:
    """The values of ATTENTION_ARGUMENTS. An operand that the problem lacks is never touched, and Q stands in for it."""
    operands = {operand.name: operand for operand in problem.operands()}
    indices = ("q_starts", "kv_starts") if problem.packed else ("page_table", "kv_lens")
    buffers = ("q", "k", "v", "mask", "sinks", *indices, "out", "lse")
    sizes = (problem.batch, problem.kv_heads, problem.group, problem.q_len, problem.kv_len)
    options = (problem.layout_bits, problem.causal, problem.window, problem.mask, problem.sinks, problem.lse)
    storage = (_PAGED if problem.page_size else problem.ragged, operands["q"].shape[2], operands["k"].shape[2])
    mask_steps = dict(zip(problem.mask_dims, operands["mask"].strides, strict=True)) if problem.mask else {}
    softcap = max(problem.softcap, 1e-30)  # a divisor, which must not round to zero
    return (
        *(Pointer(name if name in operands else "q") for name in buffers),
        *map(Scalar, (*sizes, problem.head_dim, problem.v_dim, *options, *storage, problem.pages)),
        *(Scalar(mask_steps.get(axis, 0), "i64") for axis in "bhq"),
        *(Scalar(value, opencl.real_type(problem.dtype)) for value in (problem.scale, softcap, problem.max_bias)),
    )


def stack_rows(problem: Attention) -> int:
    """The most queries that share a KV head."""
    return problem.q_len * problem.group


def stacks(problem: Attention) -> int:
    """The KV heads of all sequences."""
    return problem.batch * problem.kv_heads


def mean_keys(problem: Attention) -> float:
    """How many keys a query sees on average."""
    return problem.flops / (2 * stacks(problem) * stack_rows(problem) * (problem.head_dim + problem.v_dim))
