"""The checks that only a finalist gets: repeated runs, every kind of input, changes in place, and other sizes."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tilewright.kernels.correctness.reference import Case
from tilewright.runners.faults import Fault
from tilewright.runners.process.step_deadlines import Step, begin_step
from tilewright.runners.worker.bound_kernel import TIMED, BoundKernel
from tilewright.runners.worker.guarded_buffers import FINITE
from tilewright.runners.worker.input_changes import Change
from tilewright.runners.worker.output_comparison import Errors, worst_of
from tilewright.runners.worker.probes import Probe, long_only

REPEATED = "repeated runs"
NEW_INPUTS = "time on new inputs"

_REPEATS = 3
_EARLY_PROBES = 4  # most faults show on the smallest, before the tuned size's other references have to be computed
_ENOUGH_VALUES, _MOST_DRAWS = 2**13, 32
# A CPU that has learnt a kernel's branches can run it twice as fast, so only a greater gain counts as remembering.
_REMEMBERING = 3.0
_PAIRS, _EXCEPTIONS = 16, 2


@dataclass(frozen=True)
class Verified:
    """What the full checks found out about a config that passed them."""

    checks: list[str]
    repeatable: bool
    max_error: float | None = None

    @property
    def trial_fields(self) -> dict[str, Any]:
        checks = list(dict.fromkeys([*self.checks, TIMED]))  # a trial has samples, and each of those was judged
        return {"checks": checks, "repeatable": self.repeatable, "max_error": self.max_error}


def verify(tuned: BoundKernel, probes: Sequence[Probe], bind: Callable[[Probe], BoundKernel]) -> Verified:
    """Run all the checks, and return the names of those that ran. Raises Fault at the first that fails."""
    first, *others = tuned.operands.reference.cases()
    outputs, repeatable, repeated_us = tuned.run(first, REPEATED), not tuned.unordered, math.inf
    for _ in range(_REPEATS):
        repeatable &= tuned.operands.identical(tuned.run(first, REPEATED, FINITE, timed=True), outputs)
        repeated_us = min(repeated_us, tuned.time_us)
    errors = tuned.operands.errors(outputs)
    del outputs
    probed = _run_probes(tuned, probes[:_EARLY_PROBES], bind)
    _change_every_input(tuned)
    unseen_us = []
    for case in others:
        tuned.run(case, timed=True)
        unseen_us.append(tuned.time_us)
    errors = worst_errors(tuned, errors)
    if min(unseen_us, default=math.inf) > _REMEMBERING * repeated_us:
        time_on_new_inputs(tuned)
    probed += _run_probes(tuned, probes[_EARLY_PROBES:], bind)
    if long_only([tuned.operands.problem, *(probe.problem for probe in probed)]):
        for case in tuned.operands.reference.cases_without_short_probes():
            if case not in others:
                tuned.run(case)
    if not any(probe.changes for probe in probed):
        _change_each_input(tuned)
    _draw_more_values(tuned, others, probed)
    sizes = [f"{len(probed)} other sizes"] if probed else []
    return Verified([*tuned.checks(), *sizes], repeatable, errors.relative if errors else None)


def worst_errors(bound: BoundKernel, first: Errors | None) -> Errors | None:
    """Return the largest errors over all the draws that measure them, given those of the first."""
    others = (bound.operands.errors(bound.run(case)) for case in bound.operands.reference.error_cases()[1:])
    return worst_of(filter(None, [first, *others]))


def time_on_new_inputs(bound: BoundKernel) -> None:
    """Raise Fault if the kernel is nearly always much slower on new inputs than on the same ones again.

    Such a kernel may be right, if it compares all its inputs with those that it has kept, but its time is not.
    """
    operands, first, slower, exceptions = bound.operands, bound.operands.reference.timed_case(), [], 0
    for _ in range(_PAIRS):
        begin_step(Step())
        operands.load_unjudged(first)
        times_us = []
        for _ in range(2):
            bound.launch(NEW_INPUTS, cold=True)
            times_us.append(bound.time_us)
        if times_us[0] > _REMEMBERING * times_us[1]:
            slower.append(times_us)
        elif (exceptions := exceptions + 1) > _EXCEPTIONS:
            bound.passed[NEW_INPUTS] = None
            return
    new_us, again_us = (min(each) for each in zip(*slower, strict=True))
    message = f"takes {new_us:.3g} µs on new inputs and {again_us:.3g} µs on the same again, so it remembers answers"
    raise Fault("wrong", message, NEW_INPUTS)


def _run_probes(tuned: BoundKernel, probes: Sequence[Probe], bind: Callable[[Probe], BoundKernel]) -> list[Probe]:
    """Run the probes whose reference is affordable, and return them."""
    probed = []
    for probe in probes:
        if not (bound := bind(probe)).operands.reference.affordable():
            continue
        probed.append(probe)
        for case in probe.cases(bound.operands.reference):
            bound.run(case)
        if probe.changes:
            _change_each_input(bound)
        tuned.passed |= bound.passed
    return probed


def _change_every_input(tuned: BoundKernel) -> None:
    """Change an element of every input at the tuned size: all at once, then with each input as the only change.

    In a long sum one element may not show through the bound. Then the sharpest case is changed instead.
    """
    _, change = tuned.operands.timed_inputs
    tuned.run(change)
    sharpest = tuned.operands.reference.sharpest_case()
    if sharpest != change.case and not tuned.operands.tells_apart(change):
        change = replace(change, case=sharpest)
        _run_changes(tuned, [change])
    for name in change.names if len(change.names) > 1 else ():
        tuned.run(change.case)
        tuned.run_partly_changed(change, name)
        tuned.run_on_used_scratch(change)


def _change_each_input(bound: BoundKernel) -> None:
    """Change one element of each input in turn, and then swap two, which keeps any checksum."""
    reference = bound.operands.reference
    names, case = reference.free_inputs(), reference.sharpest_case()
    _run_changes(bound, (Change(case, (name,), swap) for name in names for swap in (False, True)))


def _run_changes(bound: BoundKernel, changes: Iterable[Change]) -> None:
    for change in changes:
        bound.run(change.case)
        bound.run_on_used_scratch(change)


def _draw_more_values(tuned: BoundKernel, cases: Sequence[Case], probes: Sequence[Probe]) -> None:
    """Run further draws if the kernel claims only small sizes, and so has met few values."""
    problems = [tuned.operands.problem, *(probe.problem for probe in probes)]
    values = sum(math.prod(each.shape) for problem in problems for each in problem.inputs())
    for draw in range(1, min(_ENOUGH_VALUES // max(1, values), _MOST_DRAWS)):
        for case in cases:
            tuned.run(replace(case, draw=case.draw + draw * len(cases)))
