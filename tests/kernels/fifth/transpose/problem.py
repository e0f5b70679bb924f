from typing import Literal

from tilewright.kernels.edges import edge_sizes
from tilewright.kernels.problem import Case, Expected, Operand, Problem, Size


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

    def cases(self):
        return (Case(),)

    def inputs(self, case, draws):
        return {"a": draws.normal((self.rows, self.columns), self.dtype)}

    def expected(self, case, inputs, xp):
        return Expected(inputs["a"].T, xp.zeros_like(inputs["a"].T))

    def probe_sizes(self, tiles):
        return edge_sizes(tiles, longest=64)
