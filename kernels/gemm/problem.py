"""C = activation(scales·A·B + bias) + residual, row-major, over an optional batch."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field

from tilewright.kernels.dtypes import canonical
from tilewright.kernels.gemm import scales
from tilewright.kernels.problem import Flag, Operand, Problem, Size, lowercase

_LEADING = ("lda", "ldb", "ldc")

Compute = Annotated[Literal["f16", "bf16", "tf32", "f32", "f64", "e4m3", "e5m2"], BeforeValidator(canonical)]
Activation = Annotated[Literal["none", "relu", "gelu", "gelu_tanh", "silu", "swiglu"], BeforeValidator(lowercase)]


class Gemm(Problem):
    """The matrices of a batch follow each other, `rows × leading dimension` elements apart."""

    op: Literal["gemm"] = "gemm"
    m: Size
    n: Size
    k: Size
    dtype: scales.InputType = "f32"
    layout: Annotated[Literal["nn", "nt", "tn", "tt"], BeforeValidator(lowercase)] = Field(
        "nn", description="Whether A and B are stored transposed: `nt` is A[m,k] times B[n,k] transposed."
    )
    batch: Size = 1
    compute: Compute = Field(
        "f32", description="As `dtype` by default; `tf32` or `f16` lets f32 data use tensor cores."
    )
    lda: Size = Field(default_factory=int, description="Elements between rows of A as stored; dense by default.")
    ldb: Size = Field(default_factory=int, description="Likewise for B.")
    ldc: Size = Field(default_factory=int, description="Likewise for C and the residual.")
    out_dtype: scales.OutputType = Field(default_factory=scales.unset)
    scale: scales.Scale = Field(default_factory=scales.unset)
    bias: Flag = Field(0, description="Whether a vector of n, in `out_dtype`, is added to every row.")
    activation: Activation = Field(
        "none", description="`swiglu` gives n/2 columns: silu of the first n/2 times the last n/2."
    )
    residual: Flag = Field(0, description="Whether a matrix like C is added after the activation.")
    residual_op: Annotated[Literal["add", "mul"], BeforeValidator(lowercase)] = Field(
        "add", description="`mul` multiplies by the residual instead, as a gated MLP does with its other projection."
    )

    derived = ("compute", *_LEADING, "out_dtype", "scale")
    lengths = ("m",)
    groups: ClassVar[int] = 0  # the kernels serve `GroupedGemm` too

    @property
    def gated(self) -> bool:
        """Two columns of the product make one of C."""
        return self.activation == "swiglu"

    @property
    def out_n(self) -> int:
        """The columns of C."""
        return self.n // 2 if self.gated else self.n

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
        match field:
            case "lda":
                return self.m if self.trans_a else self.k
            case "ldb":
                return self.k if self.trans_b else self.n
            case "ldc":
                return self.out_n
        return self.dtype if field == "compute" else scales.default_types(self.dtype)[field]

    def verify(self) -> None:
        if self.compute != self.dtype and (self.dtype != "f32" or self.compute not in ("tf32", "f16")):
            raise ValueError(f"compute={self.compute} does not go with dtype={self.dtype}: only f32 takes tf32 or f16")
        scales.verify_types(self.dtype, self.out_dtype, self.scale)
        if self.gated and self.n % 2:
            raise ValueError(f"activation=swiglu needs an even n, for its two halves, not n={self.n}")
        if self.residual_op != "add" and not self.residual:
            raise ValueError(f"residual_op={self.residual_op} needs residual=1")
        for field in _LEADING:
            if getattr(self, field) < self.follows(field):
                raise ValueError(f"{field}={getattr(self, field)} is shorter than a row of {self.follows(field)}")

    @property
    def _rough_bytes(self) -> float:
        return 7 * 8 * self.batch * max(self.m, self.n, self.k, self.lda, self.ldb, self.ldc) ** 2  # 7 operands of f64

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.m * self.n * self.k

    def operands(self) -> tuple[Operand, ...]:
        step_a, step_b, step_c = self.batch_strides
        a = (step_a, 1, self.lda) if self.trans_a else (step_a, self.lda, 1)
        b = (step_b, 1, self.ldb) if self.trans_b else (step_b, self.ldb, 1)
        shape_a, shape_b = (self.batch, self.m, self.k), (self.batch, self.k, self.n)
        c = (self.out_dtype, (self.batch, self.m, self.out_n), (step_c, self.ldc, 1))
        return (
            Operand("a", self.dtype, shape_a, a),
            Operand("b", self.dtype, shape_b, b),
            *scales.scale_operands(self.scale, shape_a, shape_b),
            *([Operand("bias", self.out_dtype, (self.n,), (1,))] if self.bias else []),
            *([Operand("residual", *c)] if self.residual else []),
            Operand("c", *c, output=True),
        )

    @property
    def sizes(self) -> tuple[str, ...]:
        return ("m", "n", "k", "batch") if self.batch > 1 else ("m", "n", "k")

    def resized(self, sizes: Mapping[str, int]) -> Self:
        """Padded rows keep their padding."""
        dense = self.model_validate({**self.model_dump(exclude=set(_LEADING)), **sizes})
        padded = {field: getattr(dense, field) + getattr(self, field) - self.follows(field) for field in _LEADING}
        return self.model_validate({**dense.model_dump(), **padded})
