"""The reference of a user's operation as the checks use it, from the functions that came with its kernel."""

import math
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Self

import numpy as np

from tilewright.kernels.correctness import error_bounds
from tilewright.kernels.correctness.random_inputs import Draws
from tilewright.kernels.correctness.reference import Case, Expected
from tilewright.kernels.dtypes import INTEGERS, Array, ArrayModule, size_of
from tilewright.kernels.problem import Problem
from tilewright.kernels.user.kernel_file.spec import KernelSpec
from tilewright.kernels.user.operation.problem import UserProblem
from tilewright.kernels.user.operation.reference import UserProblemReference, has_outlier
from tilewright.runners.backends.transfers import to_device, to_host
from tilewright.runners.user_operation.draw_files import DrawFiles, SavedDraw
from tilewright.runners.user_operation.expected_outputs import Draw, empty_outputs
from tilewright.runners.user_operation.functions import UserFunction
from tilewright.runners.user_operation.probe_budget import Pace
from tilewright.runners.user_operation.reference_runs import ReferenceRuns
from tilewright.runners.user_operation.returned_values import Mismatch, converted

_DEADLINE_S, _LEAST_DEADLINE_S = 20.0, 5.0
_SLOWEST_FLOPS, _SLOWEST_BYTES = 1e8, 2e6  # a second
_QUICK_CPU_S, _WIDENING_S = 0.5, 4.0  # a slower reference is not run before a kernel's output needs it
_LONG_SUM = 256
_MODEST_INTEGER = 1000  # so that ordinary sums and products of wide integers do not overflow


@dataclass(frozen=True)
class Functions:
    reference: UserFunction
    generate: UserFunction | None
    single_scalars: Collection[str]  # those that the kernel is given as f32
    pace: Pace

    @classmethod
    def load(cls, kernel: KernelSpec, tuned: Problem, deadline_s: float) -> Self:
        """Load the functions of an operation that has a reference, which runs the user's files. Raises Fault."""
        assert kernel.operation
        reference, generate = kernel.operation.reference, kernel.operation.generate
        assert reference
        return cls(
            UserFunction(reference, "the reference", deadline_s),
            UserFunction(generate, "the generator of inputs", deadline_s) if generate else None,
            single_scalars={text.replace(" ", "").removesuffix(":f32") for each in kernel.launch for text in each.args},
            pace=Pace(tuned),
        )


def deadline_of(problem: Problem, timeout_s: float | None) -> float:
    """Return the seconds that one call of a reference may take."""
    least_s = max(timeout_s, _LEAST_DEADLINE_S) if timeout_s else _DEADLINE_S
    return least_s + problem.flops / _SLOWEST_FLOPS + problem.span_bytes / _SLOWEST_BYTES


class UserReference(UserProblemReference):
    """Draws inputs, with the user's `generate` if there is one, and makes a `Draw` of each set."""

    rounds_inputs = False

    def __init__(
        self, problem: UserProblem, functions: Functions, tuned: bool, deadline_s: float, files: DrawFiles | None = None
    ) -> None:
        """`tuned` is false for a probe. `files` may hold draws from other processes."""
        super().__init__(problem)
        self._functions, self._tuned, self._deadline_s = functions, tuned, deadline_s
        self._generated_names: set[str] = set()
        self._files, self._saved = files, dict[Case, SavedDraw]()
        # A probe's sizes come as a surprise, so a fault on them says how to rule them out.
        self._where = f"on {problem}" + " (a size that the kernel claims; a `where` rule can exclude it)" * (not tuned)

    def inputs(self, case: Case, draws: Draws) -> Mapping[str, Array]:
        drawn = dict(super().inputs(case, draws))
        for each in self.problem.inputs():
            if case in self.order_free_cases() and each.dtype not in INTEGERS:
                drawn[each.name] = draws.integers(each.shape, 2)
            if case.kind == "random" and each.dtype in INTEGERS and size_of(each.dtype) >= 4:
                values = draws.integers(each.shape, _MODEST_INTEGER)
                drawn[each.name] = abs(values) if each.dtype.startswith("u") else values
        generated = self._generated(int(draws.uniform((1,))[0] * 2**24))
        return drawn | {name: draws.xp.asarray(values) for name, values in generated.items()}

    def _generated(self, seed: int) -> dict[str, Array]:
        if not (generate := self._functions.generate):
            return {}
        problem, operands = self.problem, {each.name: each for each in self.problem.inputs()}
        arguments = {"rng": np.random.default_rng(seed), **problem.variables()}
        given = generate(arguments, self._where, self._deadline_s)
        if not isinstance(given, Mapping) or not given.keys() <= operands.keys():
            what = f"the keys {', '.join(map(str, given))}" if isinstance(given, Mapping) else type(given).__name__
            generate.blame(f"must return a dict of some of the inputs {', '.join(operands)}, not {what}")
        arrays = {}
        for name, values in given.items():
            try:
                array = converted(problem, operands[name], values, precise=False)
            except Mismatch as mismatch:
                generate.blame(f"{mismatch}, {self._where}")
            if array.undefined is not None:
                generate.blame(f"returned values for {name} that {operands[name].dtype} cannot hold, {self._where}")
            arrays[name] = array.values
        self._generated_names |= arrays.keys()
        return arrays

    def __call__(self, arguments: Mapping[str, Any], where: str, deadline_s: float) -> Any:
        """Call the user's reference for a draw, and note how long that takes."""
        with self._functions.pace.timing(self.problem):
            return self._functions.reference(arguments, where, deadline_s)

    def blame(self, what: str) -> NoReturn:
        self._functions.reference.blame(what)

    def affordable(self) -> bool:
        return self._functions.pace.allows(self.problem)

    def order_free_cases(self) -> tuple[Case, ...]:
        return (Case("exact"),)

    def order_slack(self, case: Case) -> float:
        """Only a reduction has an order. A narrow output has no slack, which would multiply its rounding too."""
        inputs, outputs = self.problem.inputs(), self.problem.outputs()
        narrow = any(each.dtype not in ("f32", "f64") for each in outputs)
        if narrow or case in self.order_free_cases() or has_outlier(case):
            return 1.0
        read, written = (max((math.prod(each.shape) for each in own), default=1) for own in (inputs, outputs))
        return error_bounds.order_slack(read // written) if read > _LONG_SUM * written else 1.0

    def free_inputs(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.problem.inputs() if each.name not in self._generated_names)

    def expected(self, case: Case, inputs: Mapping[str, Array], xp: ArrayModule) -> Mapping[str, Expected]:
        return self._expected(case, self._draw(case, inputs), xp)

    def save(self, case: Case, edits: Sequence[object], inputs: dict[str, Array], threads: int) -> None:
        """Compute a draw on the host, and leave it in the job's files for the worker."""
        assert self._files
        began_s, began_cpu_s = time.monotonic(), time.thread_time()
        draw = self._draw(case, inputs)
        spent = time.monotonic() - began_s, time.thread_time() - began_cpu_s
        if spent[1] < _QUICK_CPU_S:
            draw.widen_early(threads, _WIDENING_S)
        draw.prepare()
        self._files.write(self.problem, case, edits, SavedDraw(self._generated_names, draw, *spent))

    def saved_inputs(self, case: Case, xp: ArrayModule) -> Mapping[str, Array] | None:
        self._saved.pop(case, None)
        if not (self._files and (saved := self._files.read(self.problem, case, ()))):
            return None
        self._saved[case] = saved
        self._generated_names |= saved.generated
        return {each.name: to_device(xp, saved.draw.argument(each)) for each in self.problem.inputs()}

    def saved_expected(self, case: Case, edits: Sequence[object], xp: ArrayModule) -> Mapping[str, Expected] | None:
        if not (self._files and case in self._saved):
            return None
        if not (saved := self._files.read(self.problem, case, edits) if edits else self._saved[case]):
            return None
        self._functions.pace.note(self.problem, saved.seconds, saved.cpu_s)
        saved.draw.resume(self.problem, self, self._deadline_s)
        return self._expected(case, saved.draw, xp)

    def _draw(self, case: Case, inputs: Mapping[str, Array]) -> Draw:
        problem, random = self.problem, case.kind == "random"
        arrays = {name: to_host(values).reshape(problem.shape(name)) for name, values in inputs.items()}
        # Whole numbers that were generated as floats are labels or masks, which no rounding touches.
        exact = frozenset(name for name in self._generated_names if (arrays[name] % 1 == 0).all())
        where = self._where + f", with the inputs of the check {case.kind!r}" * (not random)
        return Draw(ReferenceRuns(problem, self, self._numbers() | arrays, exact, where, self._deadline_s), random)

    def _expected(self, case: Case, draw: Draw, xp: ArrayModule) -> Mapping[str, Expected]:
        if case.kind == "random" and self._tuned and (empty := empty_outputs(draw.prepare())):
            self.blame(
                f"gave no finite value that {empty[0]} can hold, {self._where}, so nothing could be checked; "
                "use `generate` for inputs that must not be any number"
            )
        return draw.expected(xp)

    def _numbers(self) -> dict[str, Any]:
        """Return the sizes and scalars. Where f64 results would show it, a scalar is rounded as the kernel gets it."""
        numbers = self.problem.variables()
        if any(each.dtype == "f64" for each in self.problem.outputs()):
            rounded = (name for name in self._functions.single_scalars if isinstance(numbers.get(name), float))
            numbers |= {name: float(np.float32(numbers[name])) for name in rounded}
        return numbers
