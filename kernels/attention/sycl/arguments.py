"""The macros and leading arguments that every OpenCL attention kernel takes; see scoring.clh."""

import math

from tilewright.kernels import opencl
from tilewright.kernels.attention.problem import Attention
from tilewright.kernels.dtypes import FORMATS
from tilewright.kernels.family import Config
from tilewright.kernels.plan import Argument, Pointer, Scalar

HALF_BITS = FORMATS["f16"].precision_bits


def full_bits(problem: Attention) -> int:
    """The precision of the sums."""
    return FORMATS[opencl.real_type(problem.dtype)].precision_bits


def problem_defines(problem: Attention) -> Config:
    return {"DTYPE": problem.dtype.upper(), "SOFTCAP": problem.softcap > 0}


def problem_args(problem: Attention) -> tuple[Argument, ...]:
    """An operand that the problem lacks is never read, and Q stands in for it."""
    buffers = ("q", "k", "v", "mask" if problem.mask else "q", "sinks" if problem.sinks else "q", "out")
    sizes = (problem.batch, problem.kv_heads, problem.group, problem.q_len, problem.kv_len)
    flags = (int(problem.layout == "bshd"), problem.causal, problem.mask, problem.sinks)
    softcap = max(problem.softcap, 1e-30)  # a divisor, which must not round to zero
    reals = (1 / math.sqrt(problem.head_dim), softcap, problem.max_bias)
    return (
        *map(Pointer, buffers),
        *map(Scalar, (*sizes, problem.head_dim, problem.v_dim, *flags)),
        *(Scalar(value, opencl.real_type(problem.dtype)) for value in reals),
    )


def stack_rows(problem: Attention) -> int:
    """The queries that share a KV head."""
    return problem.q_len * problem.group


def stacks(problem: Attention) -> int:
    return problem.batch * problem.kv_heads


def mean_keys(problem: Attention) -> float:
    """How many keys a query sees on average."""
    return problem.flops / (2 * stacks(problem) * stack_rows(problem) * (problem.head_dim + problem.v_dim))
