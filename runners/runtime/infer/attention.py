"""Infers an attention problem from its arrays, in the layout that needs the least copying."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tilewright.kernels.attention.problem import PACKED, PADDED, Attention, mask_fields
from tilewright.kernels.errors import InvalidInput
from tilewright.kernels.problem import Operand
from tilewright.runners.runtime.arrays import Layout
from tilewright.runners.runtime.binding import Binding, Layouts, bind, problem_of, shapes

_BY_HEAD = ("q", "k", "v", "out")


def attention(
    arrays: Layouts,
    causal: bool = False,
    max_bias: float = 0.0,
    softcap: float = 0.0,
    scale: float | None = None,
    window: int | None = None,
    lse: bool = False,
) -> Binding:
    """Bind [batch, heads, length, width] arrays, whose keys may be padded beyond `kv_lens`."""
    q, k, v = _shapes(arrays, "attention takes q, k and v as [batch, heads, length, width]", q=4, k=4, v=4)
    fields = dict(zip(("batch", "q_heads", "q_len", "head_dim"), q, strict=True))
    fields |= {"kv_heads": k[1], "kv_len": k[2], "v_dim": v[3], "ragged": PADDED if "kv_lens" in arrays else 0}
    options = {"causal": causal, "max_bias": max_bias, "softcap": softcap, "scale": scale, "window": window, "lse": lse}
    return _least_copying(fields | options, arrays, lambda operand: operand)


def ragged_attention(
    arrays: Layouts,
    q_len: int,
    kv_len: int,
    causal: bool,
    softcap: float,
    scale: float | None,
    window: int | None,
    lse: bool,
) -> Binding:
    """Bind [tokens, heads, width] arrays, in which the sequences lie end to end."""
    takes = "ragged_attention takes q, k and v as [tokens, heads, width], and starts as [batch + 1]"
    q, k, v, starts = _shapes(arrays, takes, q=3, k=3, v=3, q_starts=1)
    if starts[0] < 2:
        raise InvalidInput("q_starts needs one entry for each sequence, and one more for the end of the last")
    fields = dict(zip(("q_tokens", "q_heads", "head_dim"), q, strict=True))
    fields |= {"kv_tokens": k[0], "kv_heads": k[1], "v_dim": v[2], "ragged": PACKED}
    fields |= {"batch": starts[0] - 1, "q_len": q_len, "kv_len": kv_len}
    options = {"causal": causal, "softcap": softcap, "scale": scale, "window": window, "lse": lse}
    axes = dict.fromkeys(_BY_HEAD, (2, 1, 3)) | {"lse": (1, 2)}
    return _least_copying(fields | options, arrays, lambda operand: _with_axes(operand, axes.get(operand.name)))


def paged_attention(arrays: Layouts, softcap: float, scale: float | None, window: int | None, lse: bool) -> Binding:
    """Bind [batch, q_len, heads, width] queries to [count, page_size, kv_heads, width] pages."""
    takes = "paged_attention takes q as [batch, q_len, heads, width], pages as [count, page_size, kv_heads, width], "
    q, k, v, table = _shapes(arrays, f"{takes}and page_table as [batch, pages]", q=4, k=4, v=4, page_table=2)
    fields = dict(zip(("batch", "q_len", "q_heads", "head_dim"), q, strict=True))
    fields |= {"pages": k[0], "page_size": k[1], "kv_heads": k[2], "v_dim": v[3], "kv_len": table[1] * k[1]}
    options = {"causal": True, "softcap": softcap, "scale": scale, "window": window, "lse": lse}
    axes = dict.fromkeys(_BY_HEAD, (0, 2, 1, 3))
    return _least_copying(fields | options, arrays, lambda operand: _with_axes(operand, axes.get(operand.name)))


def _shapes(arrays: Layouts, takes: str, **ranks: int) -> list[tuple[int, ...]]:
    if any(len(arrays[name].shape) != rank for name, rank in ranks.items()):
        raise InvalidInput(f"{takes}, not {shapes(arrays)}")
    if not all(all(arrays[name].shape) for name in ranks):
        raise InvalidInput(f"{takes}, with no side of 0, not {shapes(arrays)}")
    return [arrays[name].shape for name in ranks]


def _least_copying(fields: dict[str, Any], arrays: Layouts, as_passed: Callable[[Operand], Operand]) -> Binding:
    """Try each layout. `as_passed` gives an operand the axes that the caller's array has."""
    fields = {name: value for name, value in fields.items() if value is not None}
    fields |= {"op": "attention", "dtype": arrays["q"].dtype, "sinks": int("sinks" in arrays)}
    if mask := arrays.get("mask"):
        fields |= mask_fields(mask.shape, mask.strides, mask.dtype, fields["q_len"])

    def bound(layout: str) -> Binding:
        problem = problem_of(fields | {"layout": layout})
        operands = problem.operands()
        return bind(
            problem,
            arrays,
            [_broadcast(each, problem, mask) if mask and each.name == "mask" else as_passed(each) for each in operands],
        )

    layouts = ("bshd", "bhsd", "mixed") if "q_starts" in arrays or "page_table" in arrays else ("bhsd", "bshd", "mixed")
    best = bound(layouts[0])
    return best if all(best.in_place) else min(best, *map(bound, layouts[1:]), key=lambda binding: binding.copied_bytes)


def _with_axes(operand: Operand, axes: tuple[int, ...] | None) -> Operand:
    if not axes:
        return operand
    shape, strides = (tuple(each[axis] for axis in axes) for each in (operand.shape, operand.strides))
    return replace(operand, shape=shape, strides=strides)


def _broadcast(mask: Operand, problem: Attention, given: Layout) -> Operand:
    """The mask with the given array's axes, where those that it lacks have a stride of 0."""
    full = (problem.batch, problem.q_heads, problem.q_len, problem.kv_len)
    axes = list(zip("kqhb", given.shape[::-1], full[::-1], strict=False))
    if not 1 <= len(given.shape) <= 4 or any(
        side != whole and (axis == "k" or side != 1) for axis, side, whole in axes
    ):
        wanted = f"{mask.dtype.replace('u8', 'bool')} {list(full[2:])}, or broadcast against {list(full)}"
        raise InvalidInput(f"mask must be {wanted} with all its keys, not {given.dtype} {list(given.shape)}")
    strides = dict(zip(problem.mask_dims, mask.strides, strict=True))
    return replace(mask, shape=given.shape, strides=tuple(strides.get(axis, 0) for axis, _, _ in axes[::-1]))
