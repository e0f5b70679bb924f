"""C = A·B, row-major, over an optional batch."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field

from tilewright.kernels import bounds
from tilewright.kernels.draws import Draws
from tilewright.kernels.dtypes import FORMATS, Array, ArrayModule, DType, canonical
from tilewright.kernels.edges import edge_sizes
from tilewright.kernels.problem import Case, Expected, Operand, Problem, Size, lowercase

_LEADING = ("lda", "ldb", "ldc")
_PROBES = (
    (1, 1, 1), (2, 3, 5), (1, 67, 131), (67, 1, 37), (131, 37, 1), (37, 61, 97), (33, 33, 33), (64, 64, 64),
    (31, 65, 127), (129, 63, 257), (128, 256, 192), (263, 521, 71), (19, 23, 2053), (9, 11, 8209),
)  # fmt: skip


class Gemm(Problem):
    """The matrices of a batch follow each other, `rows × leading dimension` elements apart."""

    op: Literal["gemm"] = "gemm"
    m: Size
    n: Size
    k: Size
    dtype: DType = "f32"
    layout: Annotated[Literal["nn", "nt", "tn", "tt"], BeforeValidator(lowercase)] = Field(
        "nn", description="Whether A and B are stored transposed: `nt` is A[m,k] times B[n,k] transposed."
    )
    batch: Size = 1
    compute: Annotated[Literal["f16", "bf16", "tf32", "f32", "f64"], BeforeValidator(canonical)] = Field(
        "f32", description="As `dtype` by default; `tf32` or `f16` lets f32 data use tensor cores."
    )
    lda: Size = Field(default_factory=int, description="Elements between rows of A as stored; dense by default.")
    ldb: Size = Field(default_factory=int, description="Likewise for B.")
    ldc: Size = Field(default_factory=int, description="Likewise for C.")

    derived = ("compute", *_LEADING)

    @property
    def arithmetic(self) -> str:
        return self.compute

    @property
    def trans_a(self) -> bool:
        """A is stored as [k, m]."""
        return self.layout[0] == "t"

    @property
    def trans_b(self) -> bool:
        """B is stored as [n, k]."""
        return self.layout[1] == "t"

    @property
    def batch_strides(self) -> tuple[int, int, int]:
        """Elements from one matrix to the next in A, B and C."""
        rows_a, rows_b = self.k if self.trans_a else self.m, self.n if self.trans_b else self.k
        return rows_a * self.lda, rows_b * self.ldb, self.m * self.ldc

    def follows(self, field: str) -> Any:
        lda, ldb = self.m if self.trans_a else self.k, self.k if self.trans_b else self.n
        return {"compute": self.dtype, "lda": lda, "ldb": ldb, "ldc": self.n}[field]

    def verify(self) -> None:
        if self.compute != self.dtype and (self.dtype != "f32" or self.compute not in ("tf32", "f16")):
            raise ValueError(f"compute={self.compute} does not go with dtype={self.dtype}: only f32 takes tf32 or f16")
        for field in _LEADING:
            if getattr(self, field) < self.follows(field):
                raise ValueError(f"{field}={getattr(self, field)} is shorter than a row of {self.follows(field)}")

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.m * self.n * self.k

    def operands(self) -> tuple[Operand, ...]:
        step_a, step_b, step_c = self.batch_strides
        a = (step_a, 1, self.lda) if self.trans_a else (step_a, self.lda, 1)
        b = (step_b, 1, self.ldb) if self.trans_b else (step_b, self.ldb, 1)
        return (
            Operand("a", self.dtype, (self.batch, self.m, self.k), a),
            Operand("b", self.dtype, (self.batch, self.k, self.n), b),
            Operand("c", self.dtype, (self.batch, self.m, self.n), (step_c, self.ldc, 1), output=True),
        )

    def cases(self) -> tuple[Case, ...]:
        return Case(), Case("exact"), Case("tiny"), Case("exact", 1), Case("exact", 2)

    def inputs(self, case: Case, draws: Draws) -> Mapping[str, Array]:
        shapes = {operand.name: operand.shape for operand in self.operands() if not operand.output}
        if case.kind == "exact":
            largest = bounds.exact_magnitude(self.k, self.dtype)
            values = {name: draws.integers(shape, largest) for name, shape in shapes.items()}
            if case.draw == 1:  # zeros among them
                return {name: each * (draws.uniform(each.shape) < 0.75) for name, each in values.items()}
            if case.draw == 2 and self.compute != "f16":  # sums beyond the range of f16
                return {name: each * 2.0**10 for name, each in values.items()}
            return values
        scale = bounds.tiny_scale(self.compute) if case.kind == "tiny" else 1.0
        return {name: draws.normal(shape, self.dtype) * scale for name, shape in shapes.items()}

    def expected(self, case: Case, inputs: Mapping[str, Array], xp: ArrayModule) -> Expected:
        a, b = inputs["a"], inputs["b"]
        c = a @ b
        if case.kind == "exact":
            return Expected(c, bounds.exactly(xp, c, self.dtype))
        share = bounds.summation(self.k, self.dtype, matrix_unit=self.compute not in ("f32", "f64"))
        if self.compute != self.dtype:
            # Both factors are cut to 11 bits. Below f16's smallest normal number that error stops shrinking.
            share += 2 * bounds.MARGIN * FORMATS["f16"].roundoff
            a, b = (xp.maximum(xp.abs(factor), 2.0 ** FORMATS["f16"].min_exponent) for factor in (a, b))
        terms = xp.sqrt((a * a) @ (b * b))
        return Expected(c, (terms + xp.abs(c)) * share + bounds.storing(xp, c, self.dtype))

    @property
    def sizes(self) -> tuple[str, ...]:
        return ("m", "n", "k", "batch") if self.batch > 1 else ("m", "n", "k")

    def probe_sizes(self, tiles: Mapping[str, Sequence[int]]) -> Iterator[Mapping[str, int]]:
        fixed = (dict(zip("mnk", sizes, strict=True)) for sizes in _PROBES)
        edges = edge_sizes({name: tiles[name] for name in "mnk"}, longest=1100)
        for index, sizes in enumerate((*fixed, *edges)):
            yield {**sizes, "batch": (2, 3, 1)[index % 3]} if self.batch > 1 else sizes

    def resized(self, sizes: Mapping[str, int]) -> Self:
        """Padded rows keep their padding."""
        dense = self.model_validate({**self.model_dump(exclude=set(_LEADING)), **sizes})
        padded = {field: getattr(dense, field) + getattr(self, field) - self.follows(field) for field in _LEADING}
        return self.model_validate({**dense.model_dump(), **padded})
