"""A GEMM's test inputs, its float64 reference and the bound on its error."""

from collections.abc import Iterator, Mapping, Sequence

from tilewright.kernels import bounds
from tilewright.kernels.draws import Draws
from tilewright.kernels.dtypes import FORMATS, Array, ArrayModule
from tilewright.kernels.edges import edge_sizes
from tilewright.kernels.gemm.problem import Gemm
from tilewright.kernels.reference import Case, Expected, Reference

_PROBES = (
    (1, 1, 1), (2, 3, 5), (1, 67, 131), (67, 1, 37), (131, 37, 1), (37, 61, 97), (33, 33, 33), (64, 64, 64),
    (31, 65, 127), (129, 63, 257), (128, 256, 192), (263, 521, 71), (19, 23, 2053), (9, 11, 8209),
)  # fmt: skip


class GemmReference(Reference[Gemm]):
    def cases(self) -> tuple[Case, ...]:
        return Case(), Case("exact"), Case("tiny"), Case("exact", 1), Case("exact", 2)

    def inputs(self, case: Case, draws: Draws) -> Mapping[str, Array]:
        problem = self.problem
        shapes = {operand.name: operand.shape for operand in problem.operands() if not operand.output}
        if case.kind == "exact":
            largest = bounds.exact_magnitude(problem.k, problem.dtype)
            values = {name: draws.integers(shape, largest) for name, shape in shapes.items()}
            if case.draw == 1:  # zeros among them
                return {name: each * (draws.uniform(each.shape) < 0.75) for name, each in values.items()}
            if case.draw == 2 and problem.compute != "f16":  # sums beyond the range of f16
                return {name: each * 2.0**10 for name, each in values.items()}
            return values
        scale = bounds.tiny_scale(problem.compute) if case.kind == "tiny" else 1.0
        return {name: draws.normal(shape, problem.dtype) * scale for name, shape in shapes.items()}

    def expected(self, case: Case, inputs: Mapping[str, Array], xp: ArrayModule) -> Mapping[str, Expected]:
        problem = self.problem
        a, b = inputs["a"], inputs["b"]
        c = a @ b
        if case.kind == "exact":
            return {"c": Expected(c, bounds.exactly(xp, c, problem.dtype))}
        share = bounds.summation(problem.k, problem.dtype, matrix_unit=problem.compute not in ("f32", "f64"))
        if problem.compute != problem.dtype:
            # Both factors are cut to 11 bits. Below f16's smallest normal number that error stops shrinking.
            share += 2 * bounds.MARGIN * FORMATS["f16"].roundoff
            a, b = (xp.maximum(xp.abs(factor), 2.0 ** FORMATS["f16"].min_exponent) for factor in (a, b))
        terms = xp.sqrt((a * a) @ (b * b))
        return {"c": Expected(c, (terms + xp.abs(c)) * share + bounds.storing(xp, c, problem.dtype))}

    def probe_sizes(self, tiles: Mapping[str, Sequence[int]]) -> Iterator[Mapping[str, int]]:
        problem = self.problem
        fixed = (dict(zip("mnk", sizes, strict=True)) for sizes in _PROBES)
        edges = edge_sizes({name: tiles[name] for name in "mnk"}, longest=1100)
        for index, sizes in enumerate((*fixed, *edges)):
            yield {**sizes, "batch": (2, 3, 1)[index % 3]} if problem.batch > 1 else sizes
