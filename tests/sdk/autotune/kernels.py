"""Triton kernels with faults to choose from.

Loops are `while`s, which Triton's interpreter runs under any NumPy. They call nothing like `tl.sum`, which is
interpreted only if TRITON_INTERPRET was set before Triton was imported.
"""

import enum

import triton
import triton.language as tl

WRONG, STRAY_READ, STRAY_WRITE, CRASH, HANG, IDLE, SCRIBBLE, REFUSED = range(1, 9)
FACTOR = tl.constexpr(2.0)


@triton.jit
def scaled(values):
    return values * FACTOR


@triton.jit
def double(x, y, n, BLOCK: tl.constexpr, FAULT: tl.constexpr = 0):
    tl.static_assert(FAULT != 8, "refused on purpose")
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + index + (1 << 44 if FAULT == 4 else 0), index < n)
    if FAULT == 2:
        values += tl.load(x + n)
    if FAULT == 5:
        while tl.load(x, volatile=True) < 1e30:
            values += 1
    if FAULT == 7:
        tl.store(x + index, 0.0, index < n)
    if FAULT != 6:
        tl.store(y + index, scaled(values) * (1.001 if FAULT == 1 else 1), index < (n + 1 if FAULT == 3 else n))


@triton.jit
def total(x, out, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + index) if EVEN else tl.load(x + index, index < n, 0.0)
    tl.atomic_add(out + 0 * index, values)


@triton.jit
def increment(x, shape, step, ROWS: tl.constexpr):
    """Adds to a strided matrix in place. `shape` is a tuple of rows and the stride between them."""
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    places = x + rows * shape[1] + tl.arange(0, 8)[None, :]
    tl.store(places, tl.load(places, rows < shape[0]) + step, rows < shape[0])


class Sign(enum.Enum):
    PLUS, MINUS = 1, -1


MINUS = tl.constexpr(Sign.MINUS)


@triton.jit
def signed(x, SIGN: tl.constexpr):
    if SIGN == MINUS:
        tl.store(x, -tl.load(x))


@triton.jit
def copy_tiles(source, target, ROWS: tl.constexpr):
    target.store([tl.program_id(0) * ROWS, 0], source.load([tl.program_id(0) * ROWS, 0]) + 1)


@triton.jit
def copy_own_tiles(x, y, rows, ROWS: tl.constexpr):
    source = tl.make_tensor_descriptor(x, [rows, 64], [64, 1], [ROWS, 64])
    target = tl.make_tensor_descriptor(y, [rows, 64], [64, 1], [ROWS, 64])
    target.store([tl.program_id(0) * ROWS, 0], source.load([tl.program_id(0) * ROWS, 0]) + 1)
