"""An elementwise expression's test inputs, its reference and the sizes at which it is probed."""

import math
from collections.abc import Iterator, Mapping, Sequence

from tilewright.kernels import bounds
from tilewright.kernels.draws import Draws
from tilewright.kernels.dtypes import INTEGERS, Array, ArrayModule
from tilewright.kernels.edges import edge_sizes
from tilewright.kernels.elementwise import evaluation
from tilewright.kernels.elementwise.problem import Elementwise
from tilewright.kernels.reference import Case, Expected, Reference

_LENGTHS = (1, 2, 3, 7, 31, 97, 255, 257, 1021, 1024, 4099, 65536, 100_003)
_OUTER_SIDES = (1, 2, 3, 5, 2, 7)
_LARGEST_PROBE = 2**22


class ElementwiseReference(Reference[Elementwise]):
    def cases(self) -> tuple[Case, ...]:
        problem = self.problem
        other = Case("small integers" if problem.dtype in INTEGERS else "tiny")
        return Case("random integers" if problem.dtype in INTEGERS else "random"), other

    def inputs(self, case: Case, draws: Draws) -> Mapping[str, Array]:
        problem = self.problem

        def values(shape: tuple[int, ...]) -> Array:
            if case.kind == "small integers":  # with zeros, ties and quotients, which the whole range seldom has
                return draws.xp.floor(draws.uniform(shape) * 24).astype("int8") - 8
            if problem.dtype in INTEGERS:
                return draws.bits(shape, problem.dtype)
            return draws.normal(shape, problem.dtype) * (bounds.tiny_scale(problem.dtype) if case.kind == "tiny" else 1)

        return {each.name: values(each.shape) for each in problem.operands() if each.name in problem.formula.inputs}

    def expected(self, case: Case, inputs: Mapping[str, Array], xp: ArrayModule) -> Mapping[str, Expected]:
        problem = self.problem
        (output,) = problem.outputs()
        return {output.name: evaluation.expected(problem.formula.term, inputs, output.shape, problem.dtype, xp)}

    def probe_sizes(self, tiles: Mapping[str, Sequence[int]]) -> Iterator[Mapping[str, int]]:
        """The edges of each side in turn, with the others short. Sides that a view pins stay as they are."""
        problem = self.problem
        free = [name for name in problem.sizes if problem.takes(name, 2 * getattr(problem, name))] or problem.sizes
        for name in free:
            edges = (each[name] for each in edge_sizes({name: tiles[name]}, _LARGEST_PROBE))
            for turn, side in enumerate((*_LENGTHS[:: 1 if name == free[-1] else 4], *edges)):
                short = {each: _OUTER_SIDES[(turn + at) % len(_OUTER_SIDES)] for at, each in enumerate(free)}
                others = math.prod(short.get(each) or getattr(problem, each) for each in problem.sizes if each != name)
                if side * others <= max(_LARGEST_PROBE, math.prod(problem.shape)):
                    yield short | {name: side}
