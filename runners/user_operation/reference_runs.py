"""Runs a reference on one draw of inputs: as they are, perturbed, or in f32."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NoReturn, Protocol

import numpy as np

from tilewright.kernels.dtypes import INTEGERS, Array
from tilewright.kernels.user.operation.problem import UserProblem
from tilewright.runners.faults import Fault
from tilewright.runners.user_operation.perturbation import Perturbation, input_perturbation
from tilewright.runners.user_operation.returned_values import Mismatch, outputs_of

_PERTURBED_SLOWDOWN = 10
_ROUND_FRACTION = 2.0**-8
_OTHER_ROUNDINGS = 2.0**-8  # inputs that differ by so much meet other rounding errors of the same size

Arguments = dict[str, Any]
Outputs = dict[str, Array]


class Evaluator(Protocol):
    """What computes the outputs: a user's function, or a config that stands in for one."""

    rounds_inputs: bool  # to the arrays' own types, so that it cannot see a very small perturbation

    def __call__(self, arguments: Mapping[str, Any], where: str, deadline_s: float, /) -> Any: ...

    def blame(self, what: str) -> NoReturn: ...


class ReferenceRuns:
    """The reference's exact outputs, and further runs. One of those gives nothing if the reference cannot take it."""

    def __init__(
        self,
        problem: UserProblem,
        reference: Evaluator,
        arguments: Arguments,
        exact_inputs: frozenset[str],
        where: str,
        deadline_s: float,
    ) -> None:
        """Run the reference once. `exact_inputs` are never perturbed."""
        self.problem, self.reference, self._deadline_s = problem, reference, deadline_s
        self.arguments, self.where, self._plain_arrays = arguments, where, reference.rounds_inputs
        floats = (each.name for each in problem.inputs() if each.dtype not in INTEGERS)
        self.floats = [name for name in floats if name not in exact_inputs]
        self._scalars = [name for name, value in arguments.items() if _inexact(value)]
        self.scalar_share = 1.0  # of a perturbation: a scalar is rounded once, however long the sums are
        try:
            self.exact = outputs_of(problem, reference(self.copies(), where, deadline_s))
        except Mismatch as mismatch:
            reference.blame(f"{mismatch}, {where}")

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what `resume` gives back."""
        return {name: each for name, each in vars(self).items() if name not in ("problem", "reference")}

    def resume(self, problem: UserProblem, reference: Evaluator, deadline_s: float) -> None:
        self.problem, self.reference, self._deadline_s = problem, reference, deadline_s

    def copies(self, change: Callable[[Array], Array] | None = None) -> Arguments:
        """Return arguments that the reference may overwrite, with `change` applied to the floats."""
        arrays = {name: value for name, value in self.arguments.items() if isinstance(value, np.ndarray)}
        copies = self.arguments | {
            name: np.asarray(change(value)) if change and name in self.floats else value.copy()
            for name, value in arrays.items()
        }
        if change:
            for name in self._scalars:
                copies[name] += self.scalar_share * (change(np.array([copies[name]])).item() - copies[name])
        return copies

    def changed(self, change: Callable[[Array], Array] | None = None) -> Outputs:
        """Run on inputs with `change` applied to the floats."""
        return self.attempt(self.copies(change))

    def perturbed(self, size: float, seed: int | None) -> Outputs:
        """Run with the inputs perturbed, and the arithmetic too if the reference allows it."""
        if not self._plain_arrays:
            perturbation, of_scalars = Perturbation(size, seed), Perturbation(size * self.scalar_share, seed)
            with perturbation.arithmetic() as wrap:
                arguments = {name: wrap(value) for name, value in self.copies(perturbation.of).items()}
                arguments |= {name: of_scalars.number(arguments[name]) for name in self._scalars}
                if run := self.attempt(arguments):
                    return run
        run = self.changed(Perturbation(size, seed).of)
        self._plain_arrays |= bool(run)  # this reference does not take a subclass of ndarray
        return run

    def errors_in_f32(self, seed: int) -> Outputs:
        """Return the errors that the reference itself makes when it is given f32 arrays, on nearby inputs."""
        change = input_perturbation(_OTHER_ROUNDINGS, seed)
        narrow = {name: np.asarray(change(self.arguments[name]), "float32") for name in self.floats}
        right = self.attempt(self.copies() | {name: values.astype("float64") for name, values in narrow.items()})
        rounded = self.attempt(self.copies() | narrow)
        return {name: np.abs(rounded[name] - right[name]) for name in rounded.keys() & right.keys()}

    def attempt(self, arguments: Arguments) -> Outputs:
        """Run the reference on inputs that it need not be able to take."""
        try:
            returned = self.reference(arguments, self.where, self._deadline_s * _PERTURBED_SLOWDOWN)
            outputs = outputs_of(self.problem, returned)
        except (Fault, Mismatch):
            return {}
        return {
            name: each.values
            if each.undefined is None
            else np.where(each.undefined, self.exact[name].values, each.values)
            for name, each in outputs.items()
        }


def _inexact(value: Any) -> bool:
    """Return whether a scalar is a fraction such as 0.999, which a kernel gets rounded, and not one such as 0.5."""
    return isinstance(value, float) and math.isfinite(value) and value % _ROUND_FRACTION != 0
