from typing import Literal

from tilewright.kernels.problem import Operand, Problem, Size


class Transpose(Problem):
    op: Literal["transpose"] = "transpose"
    rows: Size
    columns: Size
    dtype: Literal["f32"] = "f32"

    @property
    def flops(self):
        return 0

    @property
    def sizes(self):
        return "rows", "columns"

    def operands(self):
        return (
            Operand("a", self.dtype, (self.rows, self.columns), (self.columns, 1)),
            Operand("out", self.dtype, (self.columns, self.rows), (self.rows, 1), output=True),
        )
