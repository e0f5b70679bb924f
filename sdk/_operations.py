"""The tuned kernels as functions on PyTorch, CuPy and NumPy arrays. Autograd does not see them."""

import importlib.util
import threading
import warnings
from collections.abc import Callable, Hashable, Sequence
from functools import cache, lru_cache
from typing import Any

from tilewright._choices import Chooser
from tilewright.kernels.catalog import AnyProblem
from tilewright.kernels.dtypes import Array
from tilewright.kernels.errors import InvalidInput
from tilewright.kernels.plan import Build, Plan
from tilewright.runners.runtime import binding
from tilewright.runners.runtime.arrays import Library, library_of
from tilewright.runners.runtime.base import DirectCall, Runtime

_MOST_CALLS = 4096


class _Thread(threading.local):
    """A call's arguments are packed in place, so each thread has calls of its own."""

    def __init__(self) -> None:
        self.calls: dict[Hashable, DirectCall] = {}


_thread, _first_use = _Thread(), threading.Lock()
_libraries: dict[type, Library] = {}


def gemm(a: Array, b: Array, *, compute: str | None = None) -> Array:
    """`a @ b`, for [..., m, k] and [k, n], or [batch, m, k] and [batch, k, n]. A linear layer is `gemm(x, weight.T)`.

    `compute="tf32"` or `"f16"` lets f32 arrays use tensor cores.
    """
    return _run(binding.gemm, ("a", "b"), (a, b), (compute,))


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
) -> Array:
    """softmax(q·k/√width + mask)·v, for arrays of [batch, heads, length, width]; k and v may have fewer heads.

    `causal` aligns bottom-right. `mask` is additive, [q_len, kv_len], in q's type. `sinks` is [heads], in f32.
    """
    names: tuple[str, ...] = ("q", "k", "v")
    arrays: tuple[Array, ...] = (q, k, v)
    if mask is not None:
        names, arrays = (*names, "mask"), (*arrays, mask)
    if sinks is not None:
        names, arrays = (*names, "sinks"), (*arrays, sinks)
    return _run(binding.attention, names, arrays, (causal, max_bias, softcap))


def dot(x: Array, y: Array) -> Array:
    """The sum of `x * y`, as an array of no dimensions: f64 for f64 vectors, and otherwise f32."""
    return _run(binding.dot, ("x", "y"), (x, y), ())


_Binder = Callable[..., binding.Binding]


def _run(bind: _Binder, names: tuple[str, ...], arrays: Sequence[Array], options: tuple[Any, ...]) -> Array:
    try:
        call = _thread.calls[(names, options, *map(_libraries[type(arrays[0])].signature, arrays))]
    except (KeyError, AttributeError, TypeError):  # a new kind of call, or a mistaken one
        call = None
    return (call or _prepare(bind, names, arrays, options))(arrays)


def _prepare(bind: _Binder, names: tuple[str, ...], arrays: Sequence[Array], options: tuple[Any, ...]) -> DirectCall:
    library, *others = map(library_of, arrays)
    if any(type(other) is not type(library) for other in others):
        raise InvalidInput(f"{', '.join(names)} must all come from one library")
    layouts = dict(zip(names, map(library.layout, arrays), strict=True))
    if len(gpus := {layout.gpu for layout in layouts.values()}) > 1:
        raise InvalidInput(f"{', '.join(names)} must all be on one GPU")
    if any(getattr(array, "requires_grad", False) for array in arrays):
        warnings.warn("no gradient flows through Tilewright's kernels; pass `tensor.detach()` to say so", stacklevel=4)
    bound = bind(layouts, *options)
    with _first_use:
        runtime = _runtime(gpus.pop())
        call = runtime.bind(*_chosen(runtime, bound.problem), bound, library, arrays[0])
    if len(_thread.calls) == _MOST_CALLS:
        _thread.calls.clear()
    _libraries[type(arrays[0])] = library
    _thread.calls[(names, options, *map(library.signature, arrays))] = call
    return call


@cache
def _runtime(gpu: int | None) -> Runtime:
    module, extra = ("dpctl", "sycl") if gpu is None else ("cupy", "cuda13 or cuda12")
    if not importlib.util.find_spec(module):
        raise InvalidInput(f"these arrays need Tilewright installed with the extra {extra}")
    if gpu is None:
        from tilewright.runners.runtime.sycl import SyclRuntime

        return SyclRuntime()
    from tilewright.runners.runtime.cuda import CudaRuntime

    return CudaRuntime(gpu)


_chooser = cache(Chooser)


@lru_cache(maxsize=_MOST_CALLS)
def _chosen(runtime: Runtime, problem: AnyProblem) -> tuple[Build, Plan]:
    return _chooser(runtime).choose(problem)
