"""Four kernels in the manner of Triton's tutorials, each with 48 configs and two shapes."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
import triton
import triton.language as tl


@triton.jit
def matmul(
    a, b, c, M, N, K, a_row, a_col, b_row, b_col, c_row, c_col, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    tiles_n = tl.cdiv(N, BN)
    tile = tl.program_id(0)
    tile_m, tile_n = tl.swizzle2d(tile // tiles_n, tile % tiles_n, tl.cdiv(M, BM), tiles_n, 8)
    rows, columns, steps = tile_m * BM + tl.arange(0, BM), tile_n * BN + tl.arange(0, BN), tl.arange(0, BK)
    left = a + (rows % M)[:, None] * a_row + steps[None, :] * a_col
    right = b + steps[:, None] * b_row + (columns % N)[None, :] * b_col
    total = tl.zeros((BM, BN), tl.float32)
    for done in range(0, K, BK):
        total = tl.dot(
            tl.load(left, steps[None, :] < K - done, 0.0), tl.load(right, steps[:, None] < K - done, 0.0), total
        )
        left, right = left + BK * a_col, right + BK * b_row
    tl.store(c + rows[:, None] * c_row + columns[None, :] * c_col, total, (rows[:, None] < M) & (columns[None, :] < N))


@triton.jit
def layer_norm(x, y, weight, bias, means, scales, M, N, eps, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    starts, there = rows[:, None] * N, rows[:, None] < M
    sums, squares = tl.zeros((ROWS, BLOCK), tl.float32), tl.zeros((ROWS, BLOCK), tl.float32)
    for first in range(0, N, BLOCK):
        columns = first + tl.arange(0, BLOCK)[None, :]
        values = tl.load(x + starts + columns, there & (columns < N), 0.0).to(tl.float32)
        sums, squares = sums + values, squares + values * values
    mean = tl.sum(sums, 1) / N
    scale = tl.rsqrt(tl.sum(squares, 1) / N - mean * mean + eps)
    tl.store(means + rows, mean, rows < M)
    tl.store(scales + rows, scale, rows < M)
    for first in range(0, N, BLOCK):
        columns = first + tl.arange(0, BLOCK)[None, :]
        normal = (tl.load(x + starts + columns, there & (columns < N)).to(tl.float32) - mean[:, None]) * scale[:, None]
        shifted = normal * tl.load(weight + columns, columns < N) + tl.load(bias + columns, columns < N)
        tl.store(y + starts + columns, shifted, there & (columns < N))


@triton.jit
def _attend(state, query, k, v, rows, start, end, scale, D: tl.constexpr, BN: tl.constexpr, DIAGONAL: tl.constexpr):
    top, weight, total = state
    for first in range(start, end, BN):
        keys = first + tl.arange(0, BN)
        places = keys[:, None] * D + tl.arange(0, D)[None, :]
        scores = tl.dot(query, tl.load(k + places).T) * scale
        if DIAGONAL:
            scores = tl.where(rows[:, None] >= keys[None, :], scores, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        shares, decay = tl.exp2(scores - new_top[:, None]), tl.exp2(top - new_top)
        total = tl.dot(shares.to(query.dtype), tl.load(v + places), total * decay[:, None])
        top, weight = new_top, weight * decay + tl.sum(shares, 1)
    return top, weight, total


@triton.jit
def attention(q, k, v, out, tokens, scale, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    """Causal, for a number of tokens that the tiles divide."""
    head, first = tl.program_id(1) * tokens * D, tl.program_id(0) * BM
    rows = first + tl.arange(0, BM)
    places = head + rows[:, None] * D + tl.arange(0, D)[None, :]
    query, below = tl.load(q + places), first // BN * BN
    state = tl.full((BM,), float("-inf"), tl.float32), tl.zeros((BM,), tl.float32), tl.zeros((BM, D), tl.float32)
    state = _attend(state, query, k + head, v + head, rows, 0, below, scale * 1.44269504, D, BN, False)
    state = _attend(state, query, k + head, v + head, rows, below, first + BM, scale * 1.44269504, D, BN, True)
    tl.store(out + places, state[2] / state[1][:, None])


@triton.jit
def column_sums(x, sums, M, N, BM: tl.constexpr, BN: tl.constexpr):
    rows = tl.program_id(1) * BM + tl.arange(0, BM)[:, None]
    columns = tl.program_id(0) * BN + tl.arange(0, BN)
    tile = tl.load(x + rows * N + columns[None, :], (rows < M) & (columns[None, :] < N), 0.0)
    tl.atomic_add(sums + columns, tl.sum(tile.to(tl.float32), 0), columns < N, sem="relaxed")


@dataclass(frozen=True)
class Call:
    grid: Callable[[Any], tuple[int, ...]]
    args: tuple[Any, ...]
    out: Any
    expected: Callable[[], Any]


@dataclass(frozen=True)
class Case:
    kernel: Any
    configs: list[Any]
    key: list[str]
    call: Callable[..., Call]
    shapes: tuple[tuple[int, ...], ...]
    options: dict[str, Any] = field(default_factory=dict)


def product(**values: tuple[int, ...]) -> list[Any]:
    points = (dict(zip(values, point, strict=True)) for point in itertools.product(*values.values()))
    return [triton.Config(each, each.pop("num_warps", 4), each.pop("num_stages", 3)) for each in points]


def normal(*shape: int) -> Any:
    return torch.randn(shape, device="cuda", dtype=torch.float16)


def call_matmul(m: int, n: int, k: int) -> Call:
    a, b, c = normal(m, k), normal(k, n), normal(m, n)
    args = (a, b, c, m, n, k, *a.stride(), *b.stride(), *c.stride())
    return Call(lambda meta: (triton.cdiv(m, meta["BM"]) * triton.cdiv(n, meta["BN"]),), args, c, lambda: a @ b)


def call_layer_norm(m: int, n: int) -> Call:
    x, y, weight, bias = normal(m, n), normal(m, n), normal(n), normal(n)
    args = (x, y, weight, bias, normal(m).float(), normal(m).float(), m, n, 1e-5)
    return Call(lambda meta: (triton.cdiv(m, meta["ROWS"]),), args, y, lambda: torch.layer_norm(x, (n,), weight, bias))


def call_attention(heads: int, tokens: int, width: int) -> Call:
    q, k, v, out = (normal(1, heads, tokens, width) for _ in range(4))
    return Call(
        lambda meta: (triton.cdiv(tokens, meta["BM"]), heads),
        (q, k, v, out, tokens, width**-0.5, width),
        out,
        lambda: torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True),
    )


def call_column_sums(m: int, n: int) -> Call:
    x, sums = normal(m, n), normal(n).float()
    return Call(
        lambda meta: (triton.cdiv(n, meta["BN"]), triton.cdiv(m, meta["BM"])),
        (x, sums, m, n),
        sums,
        lambda: x.float().sum(0),
    )


CASES = {
    "matmul": Case(
        matmul,
        product(BM=(64, 128), BN=(64, 128, 256), BK=(32, 64), num_warps=(4, 8), num_stages=(3, 4)),
        ["M", "N", "K"],
        call_matmul,
        ((4096, 4096, 4096), (2048, 6144, 2048)),
    ),
    "layer_norm": Case(
        layer_norm,
        product(ROWS=(1, 2, 4), BLOCK=(512, 1024, 2048, 4096), num_warps=(2, 4, 8, 16)),
        ["M", "N"],
        call_layer_norm,
        ((4096, 4096), (2048, 8192)),
    ),
    "attention": Case(
        attention,
        product(BM=(64, 128), BN=(32, 64, 128), num_warps=(4, 8), num_stages=(1, 2, 3, 4)),
        ["tokens", "D"],
        call_attention,
        ((32, 4096, 64), (32, 2048, 64)),
    ),
    "column_sums": Case(
        column_sums,
        product(BM=(16, 32, 64, 128), BN=(32, 64, 128, 256), num_warps=(2, 4, 8)),
        ["M", "N"],
        call_column_sums,
        ((8192, 4096), (16384, 1024)),
        {"reset_to_zero": ["sums"]},
    ),
}
