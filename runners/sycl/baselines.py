"""The baseline on a CPU: NumPy's BLAS, on the same buffers and with the same cold caches."""

import math
import time
from collections.abc import Callable, Mapping

import numpy as np
import threadpoolctl

from tilewright.kernels.attention.problem import Attention
from tilewright.kernels.dot.problem import Dot
from tilewright.kernels.dtypes import Array, decode, size_of
from tilewright.kernels.gemm.problem import Gemm
from tilewright.kernels.problem import Operand, Problem
from tilewright.runners.backend import Call, Vendor
from tilewright.runners.guards import view

_QUERY_ROWS = 512


class _HostCall(Call):
    def __init__(self, routine: Callable[[], object], filler: Array) -> None:
        self._routine, self._halves = routine, filler.view("float64").reshape(2, -1)

    def run(self) -> None:
        self._routine()

    def time_us(self, cold: bool) -> float:
        if cold:
            # Evicted by BLAS's own threads, so that they are awake and SYCL's are not, as it is the other way round.
            np.dot(*self._halves)
        began = time.perf_counter_ns()
        self._routine()
        return (time.perf_counter_ns() - began) / 1000


def numpy_vendors(problem: Problem, buffers: Mapping[str, Array], filler: Array) -> list[Vendor]:
    arrays = {operand.name: _for_blas(buffers[operand.name], operand) for operand in problem.operands()}
    out = arrays[problem.operands()[-1].name]
    name = next(
        (pool["internal_api"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"), "numpy"
    )
    routine: Callable[[], object]
    match problem:
        case Gemm():
            routine = lambda: np.matmul(arrays["a"], arrays["b"], out=out)  # noqa: E731
        case Dot():
            routine = lambda: out.fill(np.dot(arrays["x"], arrays["y"]))  # noqa: E731
        case Attention():
            name, routine = "numpy", _attention(problem, arrays)
        case _:
            return []
    return [Vendor(name, _HostCall(routine, filler), lambda: out.astype("float64"))]


def _for_blas(data: Array, operand: Operand) -> Array:
    """BLAS has no 16-bit types. It gets f32 copies, made outside its time."""
    elements = view(np, data, operand)
    return decode(elements, operand.dtype).astype("float32") if size_of(operand.dtype) == 2 else elements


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
