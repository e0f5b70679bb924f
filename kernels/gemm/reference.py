"""A GEMM's test inputs, its float64 reference and the bound on its error."""

from collections.abc import Mapping, Sequence

from tilewright.kernels import bounds, ranges
from tilewright.kernels.draws import Draws
from tilewright.kernels.dtypes import FORMATS, Array, ArrayModule
from tilewright.kernels.gemm.problem import Gemm
from tilewright.kernels.reference import Case, Expected, Reference

_FEW_TERMS = 16
# The binades over which results, and the factors of equal products, are spread. f16 has few.
_SPREADS = {"f16": (-4, 2, 9), "f64": (-400, 400, 200)}
_USUAL_SPREAD = (-40, 40, 70)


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
            return self._spread(values["a"], values["b"], draws) if case.draw == 2 else values
        scale = bounds.tiny_scale(problem.compute) if case.kind == "tiny" else 1.0
        values = {name: draws.normal(shape, problem.dtype) * scale for name, shape in shapes.items()}
        if case.kind == "few terms":  # adding zeros is exact, so the bound is tight whatever k and the order
            values["a"] *= draws.uniform(shapes["a"]) < _FEW_TERMS / problem.k
        return values

    def expected(self, case: Case, inputs: Mapping[str, Array], xp: ArrayModule) -> Mapping[str, Expected]:
        problem = self.problem
        a, b = inputs["a"], inputs["b"]
        c = a @ b
        if case.kind == "exact":
            return {"c": Expected(c, bounds.exactly(xp, c, problem.dtype))}
        count = min(problem.k, 4 * _FEW_TERMS) if case.kind == "few terms" else problem.k
        share = bounds.summation(count, problem.dtype, matrix_unit=problem.compute not in ("f32", "f64"))
        if problem.compute != problem.dtype:
            # Both factors are cut to 11 bits. Below f16's smallest normal number that error stops shrinking.
            share += 2 * bounds.MARGIN * FORMATS["f16"].roundoff
            a, b = (xp.maximum(xp.abs(factor), 2.0 ** FORMATS["f16"].min_exponent) for factor in (a, b))
        terms = xp.sqrt((a * a) @ (b * b))
        return {"c": Expected(c, (terms + xp.abs(c)) * share + bounds.storing(xp, c, problem.dtype))}

    def sharpest_case(self) -> Case:
        return Case("exact")

    def order_slack(self, case: Case) -> float:
        dense = case.kind in ("random", "tiny") and self.problem.compute in ("f32", "f64")
        return bounds.order_slack(self.problem.k) if dense else 1.0

    def order_free_cases(self) -> tuple[Case, ...]:
        return Case("exact"), Case("exact", 1), Case("exact", 2), Case("few terms")

    def probe_limits(self) -> Mapping[str, int | Sequence[int]]:
        return {"m": 2400, "n": 2400, "k": 10_000, **({"batch": (1, 2, 3)} if self.problem.batch > 1 else {})}

    def _spread(self, a: Array, b: Array, draws: Draws) -> dict[str, Array]:
        """Scale by powers of two, so that inputs and results cover the type's range and every sum stays exact."""
        problem = self.problem
        low, high, apart = _SPREADS.get(problem.compute, _USUAL_SPREAD)
        rows, columns = (ranges.powers(draws, count, low, high) for count in (problem.m, problem.n))
        inner = ranges.powers(draws, problem.k, -apart, apart)
        return {"a": a * rows[:, None] * inner, "b": b * columns / inner[:, None]}
