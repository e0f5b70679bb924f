"""The tuned kernels as functions on PyTorch, CuPy and NumPy arrays."""

import operator

from tilewright._dispatch.operation import Operation
from tilewright.kernels.dtypes import Array
from tilewright.kernels.errors import InvalidInput
from tilewright.runners.runtime.infer import attention as infer_attention
from tilewright.runners.runtime.infer.dot import dot as infer_dot
from tilewright.runners.runtime.infer.gemm import gemm as infer_gemm

GEMM = Operation(infer_gemm)
ATTENTION = Operation(infer_attention.attention)
RAGGED_ATTENTION = Operation(infer_attention.ragged_attention)
PAGED_ATTENTION = Operation(infer_attention.paged_attention)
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
    scale: float | None = None,
    window: int | None = None,
    kv_lens: Array | None = None,
    return_lse: bool = False,
    out: Array | None = None,
) -> Array:
    """Compute softmax(scale·q·k + mask)·v.

    Args:
        q, k, v: [batch, heads, length, width]. k and v may have fewer heads, and v another width.
        causal: hide later keys, aligned bottom-right.
        mask: boolean, where False hides a key, or in q's type and added to the scores. It is broadcast against
            [batch, heads, q_len, kv_len].
        max_bias: gives each head an ALiBi slope on the mask.
        softcap: if not 0, scores become softcap·tanh(score/softcap).
        sinks: one more logit for each head, in the denominator only; f32 [heads].
        scale: 1/√width by default.
        window: a query sees only its own position and the `window` − 1 before. This implies `causal`.
        kv_lens: how many keys each sequence has; i32 [batch], beside q. The rest of k and v may hold anything.
        return_lse: return (out, lse), where lse is the logarithm of each softmax's denominator; [batch, heads, q_len].
        out: an array to write the result into.

    Raises:
        InvalidInput: if the arrays do not go together, or no kernel serves them.

    Example:
        o = tilewright.attention(q, k, v, causal=True)
    """
    options = (causal, max_bias, softcap, scale, window, return_lse)
    return ATTENTION.run(("q", "k", "v"), (q, k, v), options, mask=mask, sinks=sinks, kv_lens=kv_lens, out=out)


def ragged_attention(
    q: Array,
    k: Array,
    v: Array,
    q_starts: Array,
    kv_starts: Array,
    max_q_len: int,
    max_kv_len: int,
    *,
    causal: bool = False,
    scale: float | None = None,
    window: int | None = None,
    softcap: float = 0.0,
    sinks: Array | None = None,
    return_lse: bool = False,
    out: Array | None = None,
) -> Array:
    """Compute attention within each of several sequences that lie end to end. The host never reads their lengths.

    Args:
        q, k, v: [tokens, heads, width]. Past the last sequence they may hold anything, and so may the result.
        q_starts, kv_starts: each sequence's first token, and then the end of the last; i32 [batch + 1], beside q.
        max_q_len, max_kv_len: no sequence may be longer.
        causal, scale, window, softcap, sinks, return_lse, out: as for `attention`. lse is [heads, tokens].

    Raises:
        InvalidInput: if the arrays do not go together, or no kernel serves them.

    Example:
        starts = torch.tensor([0, 700, 712], dtype=torch.int32, device="cuda")
        o = tilewright.ragged_attention(q, k, v, starts, starts, 700, 700, causal=True)
    """
    options = (_rounded_up(max_q_len), _rounded_up(max_kv_len), causal, softcap, scale, window, return_lse)
    arrays = (q, k, v, q_starts, kv_starts)
    return RAGGED_ATTENTION.run(("q", "k", "v", "q_starts", "kv_starts"), arrays, options, sinks=sinks, out=out)


def paged_attention(
    q: Array,
    k_pages: Array,
    v_pages: Array,
    page_table: Array,
    kv_lens: Array,
    *,
    scale: float | None = None,
    window: int | None = None,
    softcap: float = 0.0,
    sinks: Array | None = None,
    return_lse: bool = False,
    out: Array | None = None,
) -> Array:
    """Compute causal attention of each sequence's last tokens over a paged cache, which already holds their keys.

    Args:
        q: [batch, q_len, heads, width].
        k_pages, v_pages: [count, page_size, kv_heads, width]. What no sequence uses may hold anything.
        page_table: each sequence's pages in order; i32 [batch, most pages], beside q. Later entries are ignored.
        kv_lens: how many keys each sequence has; i32 [batch], beside q.
        scale, window, softcap, sinks, return_lse, out: as for `attention`.

    Raises:
        InvalidInput: if the arrays do not go together, or no kernel serves them.

    Example:
        o = tilewright.paged_attention(q, k_pages, v_pages, page_table, kv_lens)
    """
    arrays, options = (q, k_pages, v_pages, page_table, kv_lens), (softcap, scale, window, return_lse)
    return PAGED_ATTENTION.run(("q", "k", "v", "page_table", "kv_lens"), arrays, options, sinks=sinks, out=out)


def _rounded_up(longest: int) -> int:
    """Round a long maximum up to a power of two, so that batches of similar lengths share a prepared call."""
    try:
        longest = operator.index(longest)
    except TypeError:
        raise InvalidInput(f"max_q_len and max_kv_len must be whole numbers, not {longest!r}") from None
    return 1 << (longest - 1).bit_length() if 16 < longest <= 2**30 else longest or 1


def dot(x: Array, y: Array) -> Array:
    """Sum `x * y` into an array of no dimensions, which is f64 for f64 vectors and otherwise f32.

    Raises:
        InvalidInput: unless x and y are vectors of one length and type.
    """
    return DOT.run(("x", "y"), (x, y))
