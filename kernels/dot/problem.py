"""The sum of x[i]·y[i]."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Literal

from pydantic import Field

from tilewright.kernels import bounds
from tilewright.kernels.draws import Draws
from tilewright.kernels.dtypes import Array, ArrayModule, DType
from tilewright.kernels.edges import edge_sizes
from tilewright.kernels.masks import count_true
from tilewright.kernels.problem import MAX_SIZE, Case, Expected, Operand, Problem, Size

Increment = Annotated[int, Field(ge=-MAX_SIZE, le=MAX_SIZE)]

_PROBES = (1, 2, 3, 7, 31, 97, 255, 257, 1021, 1024, 4099, 12288, 65536, 100_003, 2**20)
_FEW_TERMS = 16
_LONG_BYTES = 2**25


class Dot(Problem):
    """As in BLAS, a negative increment starts at the far end: element i lies at (n − 1 − i)·|inc|."""

    op: Literal["dot"] = "dot"
    n: Size
    dtype: DType = "f32"
    incx: Increment = 1
    incy: Increment = 1

    @property
    def out_dtype(self) -> Literal["f32", "f64"]:
        return "f64" if self.dtype == "f64" else "f32"

    @property
    def arithmetic(self) -> str:
        return self.out_dtype

    def verify(self) -> None:
        if not (self.incx and self.incy):
            raise ValueError("incx and incy must not be 0")

    @property
    def flops(self) -> int:
        return 2 * self.n

    def operands(self) -> tuple[Operand, ...]:
        return (
            Operand("x", self.dtype, (self.n,), (self.incx,)),
            Operand("y", self.dtype, (self.n,), (self.incy,)),
            Operand("out", self.out_dtype, (1,), (1,), output=True),
        )

    def cases(self) -> tuple[Case, ...]:
        """One number comes out of each, so it takes several draws before errors cannot cancel by luck."""
        return Case(), Case("exact count"), Case("exact"), Case("few tiny terms"), Case("exact", 1), Case("exact", 2)

    def error_cases(self) -> tuple[Case, ...]:
        """The error of one number is small by luck now and then, but seldom in several draws."""
        return tuple(Case("random", draw) for draw in range(8 if self.span_bytes <= _LONG_BYTES else 3))

    def inputs(self, case: Case, draws: Draws) -> Mapping[str, Array]:
        shape = (self.n,)
        if case.kind == "exact":
            largest = bounds.exact_magnitude(self.n, self.out_dtype)
            return {"x": draws.integers(shape, largest), "y": draws.integers(shape, largest)}
        if case.kind == "exact count":
            # Every product is +1, so terms dropped or doubled cannot cancel. Sparse where f32 could not count them.
            signs = draws.integers(shape, 1)
            dense = self.dtype == "f64" or self.n <= 2**23
            return {"x": signs, "y": signs if dense else signs * (draws.uniform(shape) < 2**23 / self.n)}
        x, y = draws.normal(shape, self.dtype), draws.normal(shape, self.dtype)
        if case.kind == "few tiny terms":
            # Adding zeros is exact, so the bound stays tight at any length, and lost precision shows.
            scale = bounds.tiny_scale(self.dtype)
            return {"x": x * scale, "y": y * scale * (draws.uniform(shape) < _FEW_TERMS / self.n)}
        return {"x": x, "y": y}

    def expected(self, case: Case, inputs: Mapping[str, Array], xp: ArrayModule) -> Expected:
        terms = inputs["x"] * inputs["y"]
        if case.kind.startswith("exact"):
            total = terms.sum(keepdims=True)
            return Expected(total, bounds.exactly(xp, total, self.out_dtype))
        count = count_true(terms != 0)
        share = bounds.summation(count, self.dtype, matrix_unit=self.dtype != self.out_dtype)
        scale = math.sqrt(float((terms * terms).sum()))
        total = _sum_in_two_parts(terms, scale) if self.dtype == "f64" else terms.sum(keepdims=True)
        return Expected(total, share * (scale + xp.abs(total)) + bounds.storing(xp, total, self.out_dtype), scale)

    @property
    def sizes(self) -> tuple[str, ...]:
        return ("n",)

    def probe_sizes(self, tiles: Mapping[str, Sequence[int]]) -> Iterator[Mapping[str, int]]:
        yield from ({"n": n} for n in _PROBES)
        yield from edge_sizes(tiles, longest=2**24)


def _sum_in_two_parts(terms: Array, root_sum_of_squares: float) -> Array:
    """A plain float64 sum errs as much as the f64 kernels whose error it is to measure.

    So the terms are rounded to a grid so coarse that no sum of them rounds, and their tiny remainders summed apart.
    """
    above_any_sum = 4 * root_sum_of_squares * math.sqrt(terms.size)
    coarse = terms + above_any_sum
    coarse -= above_any_sum
    return coarse.sum(keepdims=True) + (terms - coarse).sum(keepdims=True)
