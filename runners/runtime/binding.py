"""From the layouts of a call's arrays to a problem, chosen so that the arrays can be used where they lie."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tilewright.kernels.catalog import AnyProblem, parse_problem
from tilewright.kernels.errors import InvalidInput
from tilewright.kernels.problem import Operand
from tilewright.runners.runtime.arrays import Layout


@dataclass(frozen=True)
class Binding:
    problem: AnyProblem
    operands: tuple[Operand, ...]  # the problem's, in the shapes that the caller sees
    in_place: tuple[bool, ...]  # for each input, whether its strides are the operand's


def gemm(arrays: Mapping[str, Layout], compute: str | None) -> Binding:
    a, b = arrays["a"], arrays["b"]
    batched = len(b.shape) == 3 == len(a.shape) and a.shape[0] == b.shape[0]
    if not (batched or len(a.shape) >= 2 == len(b.shape)) or a.shape[-1] != b.shape[-2]:
        raise InvalidInput(
            f"gemm takes [..., m, k] and [k, n], or [batch, m, k] and [batch, k, n], not {_shapes(arrays)}"
        )
    rows = a.shape[-2:-1] if batched else a.shape[:-1]
    m, (k, n) = math.prod(rows), b.shape[-2:]
    # The leading dimensions of a linear layer's input are one long m, if they are evenly spaced.
    row_stride = next((stride for side, stride in zip(a.shape[-2::-1], a.strides[-2::-1], strict=True) if side > 1), k)
    (trans_a, lda), (trans_b, ldb) = _matrix(m, k, row_stride, a.strides[-1]), _matrix(k, n, *b.strides[-2:])
    fields = {"op": "gemm", "m": m, "n": n, "k": k, "batch": a.shape[0] if batched else 1, "dtype": a.dtype}
    problem = parse_problem(
        fields | {"layout": trans_a + trans_b, "lda": lda, "ldb": ldb} | ({"compute": compute} if compute else {})
    )
    x, y, z = problem.operands()
    return _bind(
        problem, (x, y, z) if batched else (_unfolded(x, rows), _unfolded(y, (k,)), _unfolded(z, rows)), arrays
    )


def _matrix(rows: int, columns: int, row_stride: int, column_stride: int) -> tuple[str, int]:
    """Whether it is stored transposed, and its leading dimension. One that is neither is copied into rows."""
    if column_stride == 1 and (rows == 1 or row_stride >= columns):
        return "n", columns if rows == 1 else row_stride
    if row_stride == 1 and (columns == 1 or column_stride >= rows):
        return "t", rows if columns == 1 else column_stride
    return "n", columns


def _unfolded(matrix: Operand, rows: tuple[int, ...]) -> Operand:
    """The only matrix of a batch, with its rows spread over several dimensions."""
    _, row_stride, column_stride = matrix.strides
    strides = (row_stride * math.prod(rows[axis + 1 :]) for axis in range(len(rows)))
    return replace(matrix, shape=(*rows, matrix.shape[-1]), strides=(*strides, column_stride))


def attention(arrays: Mapping[str, Layout], causal: bool, max_bias: float, softcap: float) -> Binding:
    q, k, v = (arrays[name].shape for name in "qkv")
    if not len(q) == len(k) == len(v) == 4:
        raise InvalidInput(f"attention takes q, k and v as [batch, heads, length, width], not {_shapes(arrays)}")
    fields: dict[str, Any] = {
        **dict(zip(("batch", "q_heads", "q_len", "head_dim"), q, strict=True)),
        **{"op": "attention", "kv_heads": k[1], "kv_len": k[2], "v_dim": v[3], "dtype": arrays["q"].dtype},
        **{"mask": int("mask" in arrays), "sinks": int("sinks" in arrays)},
        **{"causal": causal, "max_bias": max_bias, "softcap": softcap},
    }
    problems = (parse_problem(fields | {"layout": layout}) for layout in ("bhsd", "bshd"))
    return min((_bind(problem, problem.operands(), arrays) for problem in problems), key=_copied_bytes)


def _copied_bytes(binding: Binding) -> int:
    return sum(each.size_bytes for each, stays in zip(binding.operands, binding.in_place, strict=False) if not stays)


def dot(arrays: Mapping[str, Layout]) -> Binding:
    x, y = arrays["x"], arrays["y"]
    if len(x.shape) != 1 or x.shape != y.shape:
        raise InvalidInput(f"dot takes two vectors of one length, not {_shapes(arrays)}")
    incx, incy = (max(1, each.strides[0]) if x.shape[0] > 1 else 1 for each in (x, y))
    problem = parse_problem({"op": "dot", "n": x.shape[0], "dtype": x.dtype, "incx": incx, "incy": incy})
    *inputs, out = problem.operands()
    return _bind(problem, (*inputs, replace(out, shape=(), strides=())), arrays)


def _bind(problem: AnyProblem, operands: tuple[Operand, ...], arrays: Mapping[str, Layout]) -> Binding:
    in_place = []
    for operand in operands[:-1]:
        given = arrays[operand.name]
        if (given.shape, given.dtype) != (operand.shape, operand.dtype):
            wanted = f"{operand.dtype} {list(operand.shape)}"
            raise InvalidInput(
                f"{operand.name} must be {wanted} to go with the others, not {given.dtype} {list(given.shape)}"
            )
        strides = zip(given.shape, given.strides, operand.strides, strict=True)
        in_place.append(all(side == 1 or has == needs for side, has, needs in strides))
    return Binding(problem, operands, tuple(in_place))


def _shapes(arrays: Mapping[str, Layout]) -> str:
    return ", ".join(f"{name} {list(layout.shape)}" for name, layout in arrays.items())
