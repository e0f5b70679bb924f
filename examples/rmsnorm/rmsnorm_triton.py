"""RMSNorm in Triton. Each program takes one row: it sums the squares, then scales."""

import triton
import triton.language as tl


@triton.jit
def rmsnorm(x, w, y, scale, cols, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    squares = tl.zeros((BLOCK,), tl.float32)
    for first in range(0, cols, BLOCK):
        columns = first + tl.arange(0, BLOCK)
        values = tl.load(x + row * cols + columns, columns < cols, 0.0).to(tl.float32)
        squares += values * values
    factor = tl.rsqrt(tl.sum(squares) / cols + eps)
    tl.store(scale + row, factor)
    for first in range(0, cols, BLOCK):
        columns = first + tl.arange(0, BLOCK)
        values = tl.load(x + row * cols + columns, columns < cols).to(tl.float32)
        weights = tl.load(w + columns, columns < cols).to(tl.float32)
        tl.store(y + row * cols + columns, values * factor * weights, columns < cols)
