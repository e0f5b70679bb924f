from tilewright.kernels.edges import edge_sizes
from tilewright.kernels.reference import Case, Expected, Reference


class TransposeReference(Reference):
    def cases(self):
        return (Case(),)

    def inputs(self, case, draws):
        return {"a": draws.normal((self.problem.rows, self.problem.columns), self.problem.dtype)}

    def expected(self, case, inputs, xp):
        return {"out": Expected(inputs["a"].T, xp.zeros_like(inputs["a"].T))}

    def probe_sizes(self, tiles):
        return edge_sizes(tiles, longest=64)
