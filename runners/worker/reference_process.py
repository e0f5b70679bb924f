"""Computes draws of a user's operation ahead of the worker's need, in a process that has no device."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tilewright.kernels.correctness.random_inputs import Draws
from tilewright.kernels.correctness.reference import Case
from tilewright.kernels.dtypes import Array, decode, encode
from tilewright.kernels.user.operation.problem import UserProblem
from tilewright.runners.process.heap import keep_freed_memory, release_freed_memory
from tilewright.runners.user_operation.draw_files import DrawFiles
from tilewright.runners.user_operation.reference import Functions, UserReference, deadline_of
from tilewright.runners.worker.input_changes import Change, apply, edits_of
from tilewright.runners.worker.job_setup import JobSetup

_NICENESS = 3  # behind the worker, and ahead of the compilers, since the first screen waits for two draws
# What takes longer is left to the worker: a file that imports a large library, or a probe that is slow.
_LOADING_S, _PROBE_S = 2.0, 1.0
_URGENT_THREADS = 4
_KEPT_IN_A_DRAW_BYTES, _KEPT_BYTES = 2**30, 2**26


class ReferenceProcess:
    """The object in a process of the reference pool. Its methods raise Fault if the user's code fails."""

    def __init__(self) -> None:
        os.nice(_NICENESS)
        keep_freed_memory(_KEPT_IN_A_DRAW_BYTES)
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # a reference that needs the GPU would disturb the timing
        np.seterr(all="ignore")

    def begin(self, setup: JobSetup) -> None:
        assert setup.kernel
        assert setup.draws_folder
        self._setup, self._files = setup, DrawFiles(Path(setup.draws_folder))
        self._functions = Functions.load(setup.kernel, setup.problem, _LOADING_S)

    def compute(self, problem: UserProblem, cases: Sequence[Case]) -> None:
        reference = self._reference(problem)
        for case in cases:
            urgent = problem != self._setup.problem or case == reference.timed_case()  # a finalist waits for a probe
            reference.save(case, (), self._inputs(reference, case), _URGENT_THREADS if urgent else 1)
        release_freed_memory(_KEPT_BYTES)

    def compute_timed_change(self, problem: UserProblem) -> None:
        """Compute the second set of inputs that timed runs take."""
        reference = self._reference(problem)
        inputs = self._inputs(reference, case := reference.timed_case())
        if edits := edits_of(Change(case, reference.free_inputs()), problem, inputs, self._setup.seed):
            apply(edits, inputs)
            reference.save(case, edits, inputs, _URGENT_THREADS)
        release_freed_memory(_KEPT_BYTES)

    def _reference(self, problem: UserProblem) -> UserReference:
        tuned = problem == self._setup.problem
        deadline_s = deadline_of(problem, self._setup.kernel_timeout_s) if tuned else _PROBE_S
        return UserReference(problem, self._functions, tuned, deadline_s, self._files)

    def _inputs(self, reference: UserReference, case: Case) -> dict[str, Array]:
        """Return the case's inputs, rounded to their types. Every process draws the same."""
        seed = hashlib.sha256(f"{self._setup.seed} {reference.problem} {case}".encode()).digest()[:7]
        drawn = reference.inputs(case, Draws(np, int.from_bytes(seed)))
        operands = reference.problem.inputs()
        return {each.name: decode(encode(np, drawn[each.name], each.dtype), each.dtype) for each in operands}
