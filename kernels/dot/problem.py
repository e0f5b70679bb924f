"""The sum of x[i]·y[i]."""

from typing import Annotated, Literal

from pydantic import Field

from tilewright.kernels.dtypes import DType
from tilewright.kernels.problem import MAX_SIZE, Operand, Problem, Size

Increment = Annotated[int, Field(ge=-MAX_SIZE, le=MAX_SIZE)]


class Dot(Problem):
    """The dot product of two strided vectors.

    As in BLAS, a negative increment starts at the far end: element i lies at (n − 1 − i)·|inc|.
    """

    op: Literal["dot"] = "dot"
    n: Size
    dtype: DType = "f32"
    incx: Increment = 1
    incy: Increment = 1

    lengths = ("n",)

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

    @property
    def sizes(self) -> tuple[str, ...]:
        return ("n",)
