"""An operation as a function on arrays. Each of its three caches spares a call the work of the one below.

a call that was seen before    one dictionary lookup, then the launch
new lengths                    two traced formulas: arrays to lengths, and lengths to launch arguments
a new kind of call             inference, lookup, checks and compiling
"""

import importlib.util
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from typing import Any

from tilewright._dispatch.chooser import Chooser
from tilewright._dispatch.plans import Plans, preparing
from tilewright._dispatch.table import lengths_of
from tilewright.kernels.dtypes import Array
from tilewright.kernels.errors import InvalidInput
from tilewright.kernels.family import Family
from tilewright.kernels.problem import Problem
from tilewright.runners.runtime.arrays import Extent, Library, Signature, library_of
from tilewright.runners.runtime.base import Launch, Runtime
from tilewright.runners.runtime.binding import Binding, Layouts, with_lengths
from tilewright.runners.runtime.symbolic import Formula, Symbol, Trace, example

Names = tuple[str, ...]
Options = tuple[Hashable, ...]
Call = Callable[[Sequence[Array]], Any]

MOST_CALLS = 4096
_MOST_INFERENCES = 64  # for arrays that agree in every pinned number
_libraries: dict[type, Library] = {}


@dataclass(frozen=True)
class Inference:
    """Calls whose arrays differ only in their lengths."""

    # From the arrays' shapes and strides to the lengths, the operands' extents and the time of copying; or None.
    formula: Formula
    plans: Plans
    launch: Launch


class Operation:
    """Runs an operation's tuned kernels on PyTorch, CuPy or NumPy arrays.

    Args:
        infer: takes the arrays' layouts by name, then the options, and returns a `Binding`; see `runtime/infer`.
        family_for: gives a user's kernel for a problem. It is then chosen and checked for each problem, and `infer`
            gets plain numbers. By default the built-in kernels run.
    """

    def __init__(
        self, infer: Callable[..., Binding], family_for: Callable[[Problem], Family[Any]] | None = None
    ) -> None:
        self._infer, self._family_for = infer, family_for
        self._calls: dict[Hashable, Call] = {}
        # By types and ranks, then by which numbers are pinned, then by those numbers.
        self._inferences: dict[Hashable, dict[tuple[int, ...], dict[tuple[int, ...], list[Inference]]]] = {}
        self._plans: dict[Hashable, Plans] = {}

    def forget(self) -> None:
        """Drop every choice, so that the next calls see what was tuned since."""
        with preparing:
            self._calls, self._inferences, self._plans = {}, {}, {}

    def run(self, names: Names, arrays: tuple[Array, ...], options: Options = (), **optional: Array | None) -> Any:
        """Run on arrays that are named as the problem's operands. Return the output, or a tuple of several.

        Those of `optional` that are not None are further operands. An output among them is written in place.
        """
        for name, array in optional.items():
            if array is not None:
                names, arrays = (*names, name), (*arrays, array)
        try:
            key = (names, options, *map(_libraries[type(arrays[0])].signature, arrays))
            call = self._calls.get(key)
        except (KeyError, AttributeError, TypeError):  # the first array of its type, or a mistaken call
            key, call = _checked_key(names, arrays, options), None
        if call is None:
            call = self._call(names, arrays, options, key[2:])
            if len(self._calls) >= MOST_CALLS:
                self._calls = {}
            self._calls[key] = call
        return call(arrays)

    def _call(self, names: Names, arrays: Sequence[Array], options: Options, signatures: Sequence[Signature]) -> Call:
        try:
            inference, (lengths, extents, _) = self.infer(names, arrays, options, signatures)
        except InvalidInput:
            if call := self._empty_call(names, arrays, options):
                return call
            raise
        return partial(inference.launch, inference.plans.best(lengths), extents)

    def infer(
        self, names: Names, arrays: Sequence[Array], options: Options, signatures: Sequence[Signature]
    ) -> tuple[Inference, Any]:
        """Find or make the inference that holds for a call, with what its formula gives. Raises InvalidInput."""
        numbers: list[int] = []
        kind: list[Hashable] = [names, options]
        for signature in signatures:
            numbers += signature[0]
            numbers += signature[1]
            kind.append((len(signature[0]), signature[2:]))
        for pinned, groups in self._inferences.get(tuple(kind), {}).items():
            for inference in groups.get(tuple([numbers[at] for at in pinned]), ()):
                if found := inference.formula(*numbers):
                    return inference, found
        with preparing:
            trace = Trace(numbers)
            inference = self._trace(names, arrays, options, trace)
            pinned = tuple(at for at, symbol in enumerate(trace.inputs) if symbol.pinned)
            # Other threads may be reading the dictionary, so it is replaced and never grown.
            known = self._inferences[tuple(kind)] = {pinned: {}} | self._inferences.get(tuple(kind), {})
            values = tuple(numbers[at] for at in pinned)
            known[pinned][values] = [inference, *known[pinned].get(values, ())][:_MOST_INFERENCES]
        return inference, inference.formula(*numbers)

    def _trace(self, names: Names, arrays: Sequence[Array], options: Options, trace: Trace) -> Inference:
        library = library_of(arrays, names)
        numbers = map(Symbol.pin, trace.inputs) if self._family_for else iter(trace.inputs)
        extents = (Extent(*(tuple(islice(numbers, array.ndim)) for _ in range(2))) for array in arrays)
        layouts = dict(zip(names, map(library.layout, arrays, extents), strict=True))
        runtime, binding = _runtime_of(layouts), self._infer(layouts, *options)
        lengths = () if self._family_for else lengths_of(binding.problem)
        binding.problem.fixed_fields()  # its comparisons keep the formula to one kind
        shapes = tuple((operand.shape, operand.strides) for operand in binding.operands)
        formula = trace.formula((lengths, shapes, runtime.copying_us(binding)))
        problem = with_lengths(binding.problem, [*map(example, lengths)]) if lengths else binding.problem
        plans = self._plans_for(problem, runtime, tuple(operand.name for operand in binding.operands))
        return Inference(formula, plans, runtime.launcher(binding, library))

    def _plans_for(self, problem: Problem, runtime: Runtime, buffers: Names) -> Plans:
        varying = () if self._family_for else problem.lengths
        own = {name: value for name, value in problem.own_fields().items() if name not in varying}
        key = (runtime, repr([own, problem.fixed_fields()]), buffers)
        if key not in self._plans:
            chooser = Chooser(problem, runtime, self._family_for and self._family_for(problem))
            self._plans[key] = Plans(chooser, runtime, buffers)
        return self._plans[key]

    def _empty_call(self, names: Names, arrays: Sequence[Array], options: Options) -> Call | None:
        """Serve a call whose outputs have no elements. An output's side is 0 if it follows an input's that is."""
        library = library_of(arrays, names)
        layouts = dict(zip(names, map(library.layout, arrays), strict=True))
        if all(all(layout.shape) for layout in layouts.values()):
            return None
        short, long = (
            self._infer({name: layout.filled(side) for name, layout in layouts.items()}, *options) for side in (1, 2)
        )
        makers = []
        for at in short.returned:
            sides = zip(short.operands[at].shape, long.operands[at].shape, strict=True)
            if all(shape := tuple(one if one == other else 0 for one, other in sides)):
                return None
            makers.append(partial(library.empty, arrays[0], short.operands[at].dtype, shape))

        def call(given: Sequence[Array]) -> Any:
            outputs = [
                given[at] if at < len(given) else make() for at, make in zip(short.returned, makers, strict=True)
            ]
            return outputs[0] if len(outputs) == 1 else tuple(outputs)

        return call


def _checked_key(names: Names, arrays: Sequence[Array], options: Options) -> tuple[Any, ...]:
    library = _libraries[type(arrays[0])] = library_of(arrays, names)
    try:
        hash(options)
    except TypeError:
        raise InvalidInput(f"options must be numbers or words, not {options}") from None
    return (names, options, *map(library.signature, arrays))


def _runtime_of(layouts: Layouts) -> Runtime:
    if len(gpus := {layout.gpu for layout in layouts.values()}) > 1:
        raise InvalidInput(f"{', '.join(layouts)} must all be on one device")
    return runtime_for(gpus.pop())


@cache
def runtime_for(gpu: int | None) -> Runtime:
    """The runtime of a CUDA device or, for None, that for arrays in host memory."""
    module, extra = ("dpctl", "sycl") if gpu is None else ("cuda", "cuda13 or cuda12")
    if not importlib.util.find_spec(module):
        raise InvalidInput(f"these arrays need Tilewright installed with the extra {extra}")
    if gpu is None:
        from tilewright.runners.runtime.sycl import SyclRuntime

        return SyclRuntime()
    from tilewright.runners.runtime.cuda.runtime import CudaRuntime

    return CudaRuntime(gpu)
