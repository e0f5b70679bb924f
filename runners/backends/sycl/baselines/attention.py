"""BLAS has no attention, so this is the quickest way to write it in NumPy."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from tilewright.kernels.attention.problem import Attention
from tilewright.kernels.dtypes import Array
from tilewright.runners.backends.base import Baseline
from tilewright.runners.backends.sycl.baselines.host import blas_arrays, blas_baselines

_QUERY_ROWS = 512


def baselines(problem: Attention, buffers: Mapping[str, Array], filler: Array) -> list[Baseline]:
    arrays = blas_arrays(problem, buffers)
    return blas_baselines(_attention(problem, arrays), arrays["out"], filler, "numpy")


def _attention(problem: Attention, arrays: Mapping[str, Array]) -> Callable[[], None]:
    """Two GEMMs around a softmax, a block of queries at a time, skipping keys that are causally out of reach."""
    q, k, v, out = (arrays[name] for name in ("q", "k", "v", "out"))
    slopes, scale, offset = problem.slopes(), 1 / math.sqrt(problem.head_dim), problem.kv_len - problem.q_len
    future = np.triu(np.full((_QUERY_ROWS, _QUERY_ROWS), -np.inf, q.dtype), 1)
    lowest = np.finfo(q.dtype).min

    def block(batch: int, head: int, start: int, stop: int) -> None:
        keys = max(0, stop + offset) if problem.causal else problem.kv_len
        scores = (q[batch, head, start:stop] * scale) @ k[batch, head // problem.group, :keys].T
        if problem.softcap:
            scores = problem.softcap * np.tanh(scores / problem.softcap)
        if problem.mask:
            scores += slopes[head] * arrays["mask"][start:stop, :keys]
        if problem.causal:
            rows, edge = stop - start, min(keys, stop - start)
            scores[:, keys - edge :] += future[:rows, rows - edge : rows]
        sink = arrays["sinks"][head] if problem.sinks else -np.inf
        top = scores.max(axis=1, keepdims=True, initial=max(sink, lowest))
        scores -= top
        np.exp(scores, out=scores)
        total = np.maximum(scores.sum(axis=1, keepdims=True) + np.exp(sink - top), 1)
        np.divide(scores @ v[batch, head // problem.group, :keys], total, out=out[batch, head, start:stop])

    def attend() -> None:
        for batch, head in np.ndindex(problem.batch, problem.q_heads):
            for start in range(0, problem.q_len, _QUERY_ROWS):
                block(batch, head, start, min(start + _QUERY_ROWS, problem.q_len))

    return attend
