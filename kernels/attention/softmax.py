"""Attention in float64, with the error that a correct kernel may have. docs/internals/checks.md derives the bound."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tilewright.kernels import bounds
from tilewright.kernels.dtypes import FORMATS, Array, ArrayModule
from tilewright.kernels.masks import anywhere
from tilewright.kernels.reference import Expected

_SCORES_AT_ONCE = 2**25
_ABSORBING = -(2.0**80)  # a mask so low that adding a logit to it changes nothing, even in float64
_EXP_ROUNDOFFS = 16  # a fast exp, and the rescaling of partial results


@dataclass(frozen=True)
class Scoring:
    dtype: str
    causal: bool
    softcap: float
    slopes: Sequence[float]


def attend(xp: ArrayModule, inputs: Mapping[str, Array], scoring: Scoring) -> Expected:
    """Works through blocks of KV heads and query rows, so that the scores fit in memory at any size."""
    batch, q_heads, q_len, width = inputs["q"].shape
    _, kv_heads, kv_len, v_dim = inputs["v"].shape
    stacks, group = batch * kv_heads, q_heads // kv_heads
    q = inputs["q"].reshape(stacks, group, q_len, width)
    k, v = inputs["k"].reshape(stacks, kv_len, width), inputs["v"].reshape(stacks, kv_len, v_dim)
    slopes, sinks = (
        xp.tile(per_head, batch).reshape(stacks, group, 1, 1)
        for per_head in (xp.asarray(scoring.slopes), inputs.get("sinks", xp.full(q_heads, -math.inf)))
    )
    values, bound = xp.empty((2, stacks, group, q_len, v_dim))
    rows_at_once = max(1, min(q_len, _SCORES_AT_ONCE // (group * kv_len)))
    stacks_at_once = max(1, _SCORES_AT_ONCE // (group * rows_at_once * kv_len))
    for stack, row in itertools.product(range(0, stacks, stacks_at_once), range(0, q_len, rows_at_once)):
        some, rows = slice(stack, stack + stacks_at_once), slice(row, row + rows_at_once)
        bias = slopes[some] * inputs["mask"][rows] if "mask" in inputs else None
        if scoring.causal:
            last_key = xp.arange(q_len)[rows, None] + (kv_len - q_len)
            future = xp.where(xp.arange(kv_len) > last_key, -math.inf, 0.0)
            bias = future if bias is None else bias + future
        block = _block(xp, q[some, :, rows], k[some], v[some], bias, sinks[some], scoring)
        if bias is not None and "mask" in inputs:
            block = _either_reading(xp, block, (q[some, :, rows], k[some], v[some]), bias, sinks[some], scoring)
        values[some, :, rows], bound[some, :, rows] = block.values, block.bound
    shape = (batch, q_heads, q_len, v_dim)
    return Expected(values.reshape(shape), bound.reshape(shape))


def _either_reading(
    xp: ArrayModule, block: Expected, qkv: tuple[Array, Array, Array], bias: Array, sink: Array, scoring: Scoring
) -> Expected:
    """Widen the bound of rows masked wholly by the lowest finite number, which have two right answers.

    Floating point absorbs the logits and gives the mean of V. Exact arithmetic gives the softmax of the logits.
    """
    highest = bias.max(axis=-1, keepdims=True)
    absorbed = (highest < _ABSORBING) & (highest > -math.inf)
    if not anywhere(absorbed):
        return block
    shift = xp.where(absorbed, highest, 0.0)
    exact = _block(xp, *qkv, bias - shift, sink - shift, scoring)
    return Expected(block.values, xp.maximum(block.bound, xp.abs(exact.values - block.values) + exact.bound))


def _times(rows: Array, matrix: Array) -> Array:
    """[stack, group, row, x] times [stack, x, y], without a copy of the matrix for each head of a group."""
    return (rows.reshape(rows.shape[0], -1, rows.shape[3]) @ matrix).reshape(*rows.shape[:3], -1)


def _block(
    xp: ArrayModule, q: Array, k: Array, v: Array, bias: Array | None, sink: Array, scoring: Scoring
) -> Expected:
    width, keys, dtype = q.shape[-1], k.shape[1], scoring.dtype
    q = q / math.sqrt(width)
    scores = _times(q, k.transpose(0, 2, 1))
    if scoring.softcap:
        scores = scoring.softcap * xp.tanh(scores / scoring.softcap)
    if bias is not None:
        scores += bias
    # Weights are taken against the best key rather than the sink, under which their squares could all underflow.
    peak = scores.max(axis=-1, keepdims=True)
    unmasked = peak > -math.inf
    peak = xp.where(unmasked, peak, 0.0)
    top = xp.maximum(peak, sink)
    scores -= peak
    weights = xp.exp(scores, out=scores)
    gain = xp.exp(peak - top)
    total = xp.maximum(gain * weights.sum(axis=-1, keepdims=True) + xp.exp(sink - top), 1.0)  # less if all masked
    share = gain / total
    out = _times(weights, v) * share

    # Each weight has a relative error, from its own rounding and from that of its score.
    own, wide = FORMATS[dtype].roundoff, bounds.sum_roundoff(dtype)
    k_squares = (k * k).max(axis=1)[:, :, None]
    logit_terms = xp.sqrt(_times(q * q, k_squares))  # no q·k has terms with a larger root sum of squares
    score_size = math.sqrt(width) * logit_terms + (xp.abs(peak) + xp.abs(top)) * (peak > _ABSORBING)
    slip = xp.minimum(own * (1 + logit_terms / 3) + wide * (_EXP_ROUNDOFFS + score_size), 1.0)
    # Those errors are independent, and reach the output through the numerator and through the denominator.
    weights *= weights
    spread = xp.sqrt(_times(weights, v * v)) * share
    size = spread + xp.abs(out) * xp.sqrt(weights.sum(axis=-1, keepdims=True)) * share
    summing = bounds.summation(keys, dtype, matrix_unit=own > wide) * (spread + xp.abs(out))
    # Weights too small for the type are lost; and where scores are too coarse to rank, any key may lead.
    lost = math.sqrt(keys) * 2.0 ** FORMATS[dtype].min_exponent * (2 * own if dtype == "f16" else 1.0) / total
    lost = lost * xp.maximum(1.0, xp.sqrt((v * v).sum(axis=1) / keys))[:, None, None]
    unranked = (slip == 1.0) * gain * xp.abs(v).max()
    independent = bounds.MARGIN * (slip * size + unmasked * (lost + unranked))
    return Expected(out, independent + summing + bounds.storing(xp, out, dtype))
