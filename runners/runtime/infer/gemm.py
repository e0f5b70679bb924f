"""Infers a GEMM from its arrays. Their strides decide the layout and the leading dimensions."""

import math
from dataclasses import replace

from tilewright.kernels.errors import InvalidInput
from tilewright.kernels.problem import Operand
from tilewright.runners.runtime.binding import Binding, Layouts, bind, problem_of, shapes


def gemm(arrays: Layouts, compute: str | None = None) -> Binding:
    a, b = arrays["a"], arrays["b"]
    batched = len(b.shape) == 3 == len(a.shape) and a.shape[0] == b.shape[0]
    if not (batched or (a.shape and len(b.shape) == 2)) or a.shape[-1] != b.shape[-2]:
        raise InvalidInput(
            f"gemm takes [..., m, k] and [k, n], or [batch, m, k] and [batch, k, n], not {shapes(arrays)}"
        )
    rows = a.shape[-2:-1] if batched else a.shape[:-1]
    m, (k, n) = math.prod(rows), b.shape[-2:]
    # The leading dimensions of a linear layer's input are one long m, if they are evenly spaced.
    row_stride = next((stride for side, stride in zip(a.shape[-2::-1], a.strides[-2::-1], strict=True) if side > 1), k)
    (trans_a, lda), (trans_b, ldb) = _matrix(m, k, row_stride, a.strides[-1]), _matrix(k, n, *b.strides[-2:])
    fields = {"op": "gemm", "m": m, "n": n, "k": k, "batch": a.shape[0] if batched else 1, "dtype": a.dtype}
    problem = problem_of(
        fields | {"layout": trans_a + trans_b, "lda": lda, "ldb": ldb} | ({"compute": compute} if compute else {})
    )
    x, y, z = problem.operands()
    return bind(problem, arrays, None if batched else (_unfolded(x, rows), _unfolded(y, (k,)), _unfolded(z, rows)))


def _matrix(rows: int, columns: int, row_stride: int, column_stride: int) -> tuple[str, int]:
    """Whether a matrix is stored transposed, and its leading dimension. One that is neither is copied into rows."""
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
