"""Runs the checks of a user's operation, and its baseline, on a tiny problem, so that CuPy compiles their kernels."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from tilewright.kernels.correctness.random_inputs import Draws
from tilewright.kernels.correctness.reference import Case, Expected
from tilewright.kernels.dtypes import INTEGERS, Array, ArrayModule
from tilewright.kernels.problem import Operand
from tilewright.kernels.user.operation.problem import UserProblem
from tilewright.kernels.user.operation.reference import UserProblemReference
from tilewright.runners.backends.base import Backend
from tilewright.runners.faults import Fault
from tilewright.runners.user_operation.baseline import warm_up_baseline
from tilewright.runners.worker.job_setup import JobSetup
from tilewright.runners.worker.problem_buffers import ProblemBuffers

_SIDE = 8


class _Lenient(UserProblemReference):
    """Gives zeros and ones as inputs, and accepts any output, but only on review."""

    def inputs(self, case: Case, draws: Draws) -> Mapping[str, Array]:
        return {each.name: draws.xp.asarray(_stripes(each)) for each in self.problem.inputs()}

    def expected(self, case: Case, inputs: Mapping[str, Array], xp: ArrayModule) -> Mapping[str, Expected]:
        return {
            each.name: Expected(
                xp.asarray(np.ones(each.shape, _wide(each.dtype))),
                xp.asarray(np.full(each.shape, 0.5)),
                review=lambda indices, _: np.zeros(indices.size, "bool"),
            )
            for each in self.problem.outputs()
        }


def _stripes(operand: Operand) -> Array:
    return np.resize(np.arange(2, dtype=_wide(operand.dtype)), operand.shape)


def _wide(dtype: str) -> str:
    return INTEGERS.get(dtype, "float64")


def warm_up_operation(backend: Backend, setup: JobSetup, baseline: bool) -> None:
    """Do nothing more once a step fails: its kernels are then compiled when the job needs them."""
    assert isinstance(setup.problem, UserProblem)
    with suppress(ValueError, Fault):
        tiny = setup.problem.resized({name: min(getattr(setup.problem, name), _SIDE) for name in setup.problem.sizes})
        buffers = ProblemBuffers(backend, _Lenient(tiny), Draws(backend.xp, 0))
        buffers.load(buffers.timed_inputs[1])
        for each in tiny.outputs():
            backend.arrays.fill(buffers.buffers[each.name], 0)
        buffers.errors(buffers.judge(()))
        if baseline and setup.kernel and setup.kernel.operation and setup.kernel.operation.baseline:
            warm_up_baseline(backend, tiny, setup.kernel.operation.baseline, buffers.buffers)
