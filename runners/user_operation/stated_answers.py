"""Checks a kernel that has no reference function: against stated values, or against the results of a stated config."""

import base64
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from tilewright.kernels.backends import BACKENDS
from tilewright.kernels.correctness import error_bounds
from tilewright.kernels.correctness.random_inputs import Draws
from tilewright.kernels.correctness.reference import Case, Expected
from tilewright.kernels.correctness.strided_view import view
from tilewright.kernels.dtypes import INTEGERS, Array, ArrayModule, decode, encode, storage_of
from tilewright.kernels.problem import Operand
from tilewright.kernels.user.families.languages import user_family
from tilewright.kernels.user.kernel_file.spec import KernelSpec
from tilewright.kernels.user.kernel_file.stated_answers import Answer, Fill, Stated
from tilewright.kernels.user.operation.problem import UserProblem
from tilewright.kernels.user.operation.reference import UserProblemReference
from tilewright.runners.backends.base import Backend, Call
from tilewright.runners.backends.transfers import to_host
from tilewright.runners.compile.in_process import binary_of
from tilewright.runners.compile.toolchains import link
from tilewright.runners.faults import Fault
from tilewright.runners.local_device import LocalDevice
from tilewright.runners.process.step_deadlines import REFERENCE, Step, nested_step
from tilewright.runners.user_operation.expected_outputs import Draw, empty_outputs
from tilewright.runners.user_operation.reference_runs import ReferenceRuns

_SLACK_BYTES = 2**16  # after each buffer, so that a small overrun by the stated config harms nothing
_COMPILE_S = 90.0


class StatedConfig:
    """Runs one config as if it were the reference function."""

    rounds_inputs = True

    def __init__(
        self, backend: Backend, local: LocalDevice, spec: KernelSpec, problem: UserProblem, config: Any
    ) -> None:
        self._backend, self._local, self._spec, self._problem, self._config = backend, local, spec, problem, config
        self._title = "the stated config " + " ".join(f"{name}={value}" for name, value in config.items())

    @cached_property
    def _bound(self) -> tuple[Call, dict[str, Array]]:
        backend, device, family = self._backend, self._local.device, user_family(self._spec, self._problem)
        build = family.build(self._problem, self._config, device)
        plan = family.launches(self._problem, self._config, device)
        sizes = {each.name: each.span_bytes for each in self._problem.operands()}
        sizes |= {each.name: each.size_bytes for each in plan.scratch}
        buffers = {name: backend.allocate(size + _SLACK_BYTES)[:size] for name, size in sizes.items()}
        with nested_step(Step(_COMPILE_S, REFERENCE, self._title)):
            binary = binary_of(self._local, build) if BACKENDS[device.backend].compiles_ahead else None
            program, plan = backend.load(build, binary), link(build, binary, plan)
        launches = tuple(each for each in plan.launches if all(each.groups))
        return backend.bind(program, replace(plan, launches=launches), buffers), buffers

    def __call__(self, arguments: Mapping[str, Any], where: str, deadline_s: float) -> tuple[Array, ...]:
        xp = self._backend.xp
        try:
            call, buffers = self._bound
            for each in self._problem.inputs():
                values = xp.asarray(np.asarray(arguments[each.name]).reshape(each.shape))
                view(xp, buffers[each.name], each)[...] = encode(xp, values, each.dtype)
            with nested_step(Step(deadline_s, REFERENCE, self._title)):
                call.run()
        except Fault as fault:
            self.blame(f"failed: {fault.message}\nState another with --reference-config.")
        outputs = self._problem.outputs()
        return tuple(to_host(decode(view(xp, buffers[each.name], each), each.dtype)) for each in outputs)

    def blame(self, what: str) -> NoReturn:
        raise Fault("crashed", f"{self._title} {what}", REFERENCE, taints=True)


class StatedReference(UserProblemReference):
    """The inputs are as the file states them, so there are no other ranges of values, and no other sizes."""

    def __init__(self, problem: UserProblem, stated: Stated, config: StatedConfig | None, deadline_s: float) -> None:
        super().__init__(problem)
        self._stated, self._config, self._deadline_s = stated, config, deadline_s

    def cases(self) -> tuple[Case, ...]:
        return (Case("agreement with a stated config (weaker)" if self._config else "stated values (weaker)"),)

    def long_probe_cases(self) -> tuple[Case, ...]:
        return ()

    def cases_without_short_probes(self) -> tuple[Case, ...]:
        return ()

    def free_inputs(self) -> tuple[str, ...]:
        return ()

    def inputs(self, case: Case, draws: Draws) -> Mapping[str, Array]:
        return {each.name: _filled(self._stated.inputs[each.name], each, draws) for each in self.problem.inputs()}

    def expected(self, case: Case, inputs: Mapping[str, Array], xp: ArrayModule) -> Mapping[str, Expected]:
        expected = {}
        if self._config:
            arrays = {name: np.array(to_host(values)) for name, values in inputs.items()}
            draw = Draw(ReferenceRuns(self.problem, self._config, arrays, frozenset(), "", self._deadline_s), True)
            if empty := empty_outputs(draw.prepare()):
                self._config.blame(f"gave no finite value in {empty[0]}, so nothing could be compared")
            expected = draw.expected(xp)
        outputs = (each for each in self.problem.outputs() if each.name in self._stated.answers)
        return expected | {each.name: _answer(self._stated.answers[each.name], each, xp) for each in outputs}


def _filled(fill: Fill, operand: Operand, draws: Draws) -> Array:
    if fill.kind == "normal":
        return draws.normal(operand.shape, operand.dtype)
    if fill.kind == "uniform":
        values = draws.uniform(operand.shape).astype("float64") * fill.value
        return draws.xp.floor(values) if operand.dtype in INTEGERS else values
    return draws.xp.asarray(_fixed(fill, operand))


def _fixed(fill: Fill, operand: Operand) -> Array:
    if fill.kind == "constant":
        stored = encode(np, np.full(operand.shape, fill.value), operand.dtype)
    else:
        stored = np.frombuffer(base64.b64decode(fill.data), storage_of(operand.dtype)).reshape(operand.shape)
    return decode(stored, operand.dtype)


def _answer(answer: Answer, operand: Operand, xp: ArrayModule) -> Expected:
    values = xp.asarray(_fixed(answer, operand))
    if operand.dtype in INTEGERS:
        return Expected(values, xp.zeros(()))
    threshold = answer.threshold * (xp.abs(values) if answer.relative else 1.0)
    return Expected(values, threshold + error_bounds.storing(xp, values, operand.dtype))
