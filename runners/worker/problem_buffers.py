"""One problem on the device: its guarded buffers, the inputs of each case, and the verdict on a run."""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from tilewright.kernels.correctness.boolean_reductions import anywhere
from tilewright.kernels.correctness.random_inputs import Draws
from tilewright.kernels.correctness.reference import Case, Expected, Reference
from tilewright.kernels.dtypes import INTEGERS, Array
from tilewright.runners.backends.base import Backend
from tilewright.runners.faults import Fault
from tilewright.runners.worker.guarded_buffers import GuardedOperand, GuardedScratch
from tilewright.runners.worker.input_changes import Change, Edit, apply, edits_of
from tilewright.runners.worker.output_comparison import Comparison, Errors, Outputs, number, place, worst_of

Inputs = Case | Change

_OTHER_DRAW = 1000


@dataclass(frozen=True)
class _Prepared:
    images: Mapping[str, Array]
    comparisons: Mapping[str, Comparison]
    edits: Sequence[tuple[Edit, Array, Array]] = ()  # each with the stored element before and after


class ProblemBuffers:
    """Every case goes through the same buffers, so a kernel cannot pass on what it remembers of an address."""

    def __init__(self, backend: Backend, reference: Reference[Any], draws: Draws) -> None:
        problem = reference.problem
        self.problem, self.reference, self._xp, self._draws = problem, reference, backend.xp, draws
        self._guarded = {operand.name: GuardedOperand(backend, operand) for operand in problem.operands()}
        self._outputs = {name: each for name, each in self._guarded.items() if each.operand.output}
        self._inputs = {
            name: each for name, each in self._guarded.items() if each.operand.updated or name not in self._outputs
        }
        self.buffers = {name: each.data for name, each in self._guarded.items()}
        self._blanks = {
            name: each.image(None)
            for name, each in self._outputs.items()
            if not each.operand.updated and each.operand.dtype not in INTEGERS
        }
        self._arrays = backend.arrays
        self._prepared: dict[Inputs, _Prepared] = {}
        self._current = _Prepared({}, {})
        self._partly_changed: dict[Hashable, Mapping[str, Comparison]] = {}
        self.loaded: Inputs | None = None
        self.rejected: Outputs = {}  # the outputs of the last run that was judged wrong

    @property
    def held_bytes(self) -> int:
        arrays: dict[int, Array] = {}
        for case in (*self._prepared.values(), *(_Prepared({}, each) for each in self._partly_changed.values())):
            expected = [each.expected for each in case.comparisons.values()]
            references = [array for each in expected for array in (each.values, each.bound)]
            arrays |= {id(array): array for array in (*case.images.values(), *references)}
        buffers_bytes = sum(each.size_bytes for each in self._guarded.values())
        return buffers_bytes + sum(int(array.nbytes) for array in arrays.values())

    @property
    def timed_inputs(self) -> tuple[Case, Change]:
        """The two sets of inputs that timed runs take in turn."""
        case = self.reference.timed_case()
        return case, Change(case, self.reference.free_inputs())

    def holds(self, inputs: Inputs) -> bool:
        """Return whether these inputs and their reference are ready to be loaded."""
        return inputs in self._prepared

    def load(self, inputs: Inputs) -> None:
        """Put these inputs into the buffers. Going from a case to a change of it writes the changed elements only."""
        intact = self._current.images if self.loaded else None
        for edit, before, _ in self._current.edits:
            self._guarded[edit.name].put(edit.target, before)
        self.loaded, self._current = None, replace(self._current, edits=())
        prepared = self._prepare(inputs)
        if prepared.images is not intact:
            for name, each in self._guarded.items():
                each.load(prepared.images[name])
        for edit, _, after in prepared.edits:
            self._guarded[edit.name].put(edit.target, after)
        self.loaded, self._current = inputs, prepared

    def load_unjudged(self, case: Case) -> None:
        """Load new inputs without computing their reference, for a run that is only timed."""
        self.load(self.reference.timed_case())
        self.loaded = None
        for name, image in self._images(dict(self.reference.inputs(case, self._draws))).items():
            self._guarded[name].load(image)

    @contextmanager
    def unchanged(self, names: Sequence[str]) -> Iterator[None]:
        """Take back, for a while, what the loaded change does to these inputs."""
        edits = [each for each in self._current.edits if each[0].name in names]
        for edit, before, _ in edits:
            self._guarded[edit.name].put(edit.target, before)
        try:
            yield
        finally:
            for edit, _, after in edits:
                self._guarded[edit.name].put(edit.target, after)

    def forget(self) -> None:
        """Free all inputs but those on which kernels are screened and timed."""
        kept = (self.reference.cases()[0], *self.timed_inputs)
        self._prepared = {inputs: held for inputs, held in self._prepared.items() if inputs in kept}
        self._partly_changed.clear()

    def poison(self, byte: int) -> None:
        """Make the outputs ready for a run."""
        for each in self._outputs.values():
            each.poison(byte)

    def tells_apart(self, change: Change) -> bool:
        """Return whether the answer to the unchanged inputs is wrong for the changed ones."""
        changed, plain = self._prepare(change).comparisons, self._prepare(change.case).comparisons
        return any(each.excludes(plain[name]) for name, each in changed.items())

    def _prepare(self, inputs: Inputs) -> _Prepared:
        if inputs not in self._prepared:
            self._prepared[inputs] = self._drawn(inputs) if isinstance(inputs, Case) else self._changed(inputs)
        return self._prepared[inputs]

    def _images(self, inputs: dict[str, Array]) -> dict[str, Array]:
        return {name: each.image(inputs.pop(name)) for name, each in self._inputs.items()}  # which frees each at once

    def _values(self, images: Mapping[str, Array]) -> dict[str, Array]:
        return {name: each.values_in(images[name]) for name, each in self._inputs.items()}

    def _drawn(self, case: Case) -> _Prepared:
        reference = self.reference
        images = self._images(dict(reference.saved_inputs(case, self._xp) or reference.inputs(case, self._draws)))
        saved = reference.saved_expected(case, (), self._xp)
        comparisons = self._comparisons(saved or reference.expected(case, self._values(images), self._xp))
        for name, each in self._outputs.items():
            if name not in images and name not in self._blanks:  # integers start as the opposite of the answer
                images[name] = each.image(~comparisons[name].expected.values)
        return _Prepared(images | self._blanks, comparisons)

    def _changed(self, change: Change) -> _Prepared:
        """Prepare a case with its edits. Where no element can be changed alone, all the inputs are drawn anew."""
        images, case = self._prepare(change.case).images, change.case
        values = self._values(images)
        if not (edits := edits_of(change, self.problem, values, self._draws.seed)):
            return self._drawn(replace(case, draw=case.draw + _OTHER_DRAW))
        stored = []
        for edit in edits:
            before, after = (self._inputs[edit.name].stored(images[edit.name], at) for at in (edit.target, edit.source))
            stored.append((edit, before, after))
        if not (expected := self.reference.saved_expected(case, edits, self._xp)):
            apply(edits, values)
            expected = self.reference.expected(case, values, self._xp)
        return _Prepared(images, self._comparisons(expected), stored)

    def _comparisons(self, expected: Mapping[str, Expected]) -> dict[str, Comparison]:
        return {name: Comparison(self._arrays, each.operand, expected[name]) for name, each in self._outputs.items()}

    def take(self) -> Outputs:
        """Return the last run's outputs without judging them."""
        return {name: each.take() for name, each in self._outputs.items()}

    @contextmanager
    def expecting_present_inputs(self, case: Case, key: Hashable) -> Iterator[None]:
        """Within `unchanged`, judge by a reference for the inputs as they are, which is kept under the key."""
        before = self._current
        if key not in self._partly_changed:
            expected = self.reference.expected(case, self._values(before.images), self._xp)
            self._partly_changed[key] = self._comparisons(expected)
        self._current = replace(before, comparisons=self._partly_changed[key])
        try:
            yield
        finally:
            self._current = before

    def judge(self, scratch: Collection[GuardedScratch], slack: float = 1.0, taken: Outputs | None = None) -> Outputs:
        """Return the last run's outputs, or those `taken` before, if they and all guards are right. Raises Fault."""
        comparisons = self._current.comparisons
        got = {name: comparisons[name].comparable(values) for name, values in (taken or self.take()).items()}
        guarded: list[GuardedOperand | GuardedScratch] = [*scratch, *self._guarded.values()]
        guards = [(each, pair) for each in guarded for pair in each.guards()]
        wanted = [comparisons[name].wanted(values, slack) for name, values in got.items()]
        equal = [*(pair for _, pair in guards), *(each for each in wanted if len(each) == 2)]
        if self._arrays.plainly_right(equal, (each for each in wanted if len(each) == 3)):
            return got
        for each, (held, right) in guards:
            if not self._arrays.plainly_right([(held, right)], ()) and anywhere(held != right):
                self.loaded = None
                each.blame()
        wrong = {name: comparisons[name].marked(values, slack) for name, values in got.items()}
        if not any(map(anywhere, wrong.values())):
            return got
        for name in got:
            got[name], wrong[name] = comparisons[name].review(got[name], wrong[name])
        self.rejected = got
        for name, values in got.items():
            if anywhere(wrong[name]):
                raise Fault("wrong", self._describe(name, values, wrong[name]))
        return got

    def _describe(self, name: str, got: Array, wrong: Array) -> str:
        pointwise = self._inputs if self.reference.pointwise else {}
        inputs = {own: each.values_in(self._current.images[own]) for own, each in pointwise.items()}
        message = self._current.comparisons[name].describe(got, wrong, inputs)
        if not (edits := [edit for edit, _, _ in self._current.edits]):
            return message
        changes = " and ".join(
            f"{place(self._inputs[edit.name].operand, edit.target)} from {number(edit.before)} to {number(edit.after)}"
            for edit in edits
        )
        return f"{message}\nThis was after a change in place of {changes}. Does the kernel keep anything between calls?"

    def errors(self, got: Outputs) -> Errors | None:
        """Return the largest errors of the given outputs, or None if no number can say how wrong one of them is."""
        comparisons = self._current.comparisons
        errors = [comparisons[name].errors(values) for name, values in got.items()]
        return worst_of(filter(None, errors)) if all(errors) else None

    def identical(self, first: Outputs, second: Outputs) -> bool:
        """Return whether two runs gave the same values in every output."""
        pairs = [(values, second[name]) for name, values in first.items()]
        return self._arrays.plainly_right(pairs, ()) or not any(anywhere(one != other) for one, other in pairs)
