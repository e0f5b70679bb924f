"""C = A·B, row-major, over an optional batch."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field

from tilewright.kernels.dtypes import DType, canonical
from tilewright.kernels.problem import Operand, Problem, Size, lowercase

_LEADING = ("lda", "ldb", "ldc")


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
    lengths = ("m",)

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

    @property
    def sizes(self) -> tuple[str, ...]:
        return ("m", "n", "k", "batch") if self.batch > 1 else ("m", "n", "k")

    def resized(self, sizes: Mapping[str, int]) -> Self:
        """Padded rows keep their padding."""
        dense = self.model_validate({**self.model_dump(exclude=set(_LEADING)), **sizes})
        padded = {field: getattr(dense, field) + getattr(self, field) - self.follows(field) for field in _LEADING}
        return self.model_validate({**dense.model_dump(), **padded})
