"""The tuned kernels as functions on PyTorch, CuPy and NumPy arrays."""

from tilewright._dispatch.operation import Operation
from tilewright.kernels.dtypes import Array
from tilewright.runners.runtime.infer.attention import attention as infer_attention
from tilewright.runners.runtime.infer.dot import dot as infer_dot
from tilewright.runners.runtime.infer.gemm import gemm as infer_gemm

GEMM = Operation(infer_gemm)
ATTENTION = Operation(infer_attention)
DOT = Operation(infer_dot)


def gemm(a: Array, b: Array, *, compute: str | None = None, out: Array | None = None) -> Array:
    """Multiply two matrices, as `a @ b` does.

    Args:
        a: [..., m, k], or [batch, m, k].
        b: [k, n], or [batch, k, n].
        compute: "tf32" or "f16" lets f32 arrays use tensor cores.
        out: an array to write the result into.

    Raises:
        InvalidInput: if the arrays do not go together, or no kernel serves them.

    Example:
        y = tilewright.gemm(x, weight.T)  # a linear layer
    """
    return GEMM.run(("a", "b"), (a, b), (compute,), c=out)


def attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    causal: bool = False,
    mask: Array | None = None,
    max_bias: float = 0.0,
    softcap: float = 0.0,
    sinks: Array | None = None,
    out: Array | None = None,
) -> Array:
    """Compute softmax(q·k/√width + mask)·v.

    Args:
        q, k, v: [batch, heads, length, width]. k and v may have fewer heads.
        causal: hide later keys, aligned bottom-right.
        mask: added to the scores; [q_len, kv_len], in q's type.
        max_bias: gives each head an ALiBi slope on the mask.
        softcap: if not 0, scores become softcap·tanh(score/softcap).
        sinks: one more logit for each head, in the denominator only; f32 [heads].
        out: an array to write the result into.

    Raises:
        InvalidInput: if the arrays do not go together, or no kernel serves them.

    Example:
        o = tilewright.attention(q, k, v, causal=True)
    """
    return ATTENTION.run(("q", "k", "v"), (q, k, v), (causal, max_bias, softcap), mask=mask, sinks=sinks, out=out)


def dot(x: Array, y: Array) -> Array:
    """Sum `x * y` into an array of no dimensions, which is f64 for f64 vectors and otherwise f32.

    Raises:
        InvalidInput: unless x and y are vectors of one length and type.
    """
    return DOT.run(("x", "y"), (x, y))
