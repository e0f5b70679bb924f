"""One config bound to one problem's buffers. Every run of it is judged, and what passed is recorded."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from tilewright.kernels.correctness.reference import Case
from tilewright.kernels.device import Device
from tilewright.kernels.dtypes import INTEGERS
from tilewright.kernels.plan import Plan
from tilewright.runners.backends.base import Backend
from tilewright.runners.faults import Fault
from tilewright.runners.process.step_deadlines import Step, begin_step
from tilewright.runners.worker.buffer_cache import BufferCache
from tilewright.runners.worker.guarded_buffers import NAN, GuardedScratch
from tilewright.runners.worker.input_changes import Change
from tilewright.runners.worker.output_comparison import Outputs
from tilewright.runners.worker.problem_buffers import Inputs, ProblemBuffers

CHANGED = "inputs changed in place"
TIMED = "timed runs"

_BURST_CALLS = 3  # the fewest runs in a burst, with the one that sizes it
_NAMES = {"random": "float64 reference", "exact": "exact integers", "tiny": "tiny values"}


def check_name(inputs: Inputs) -> str:
    """Return the name under which a run on these inputs is reported."""
    return _NAMES.get(inputs.kind, inputs.kind) if isinstance(inputs, Case) else CHANGED


class BoundKernel:
    """Runs one config on one problem's buffers, and judges each run."""

    def __init__(
        self,
        backend: Backend,
        device: Device,
        cache: BufferCache,
        operands: ProblemBuffers,
        program: Any,
        plan: Plan,
        deadline_s: float,
    ) -> None:
        """Allocate the plan's scratch buffers and bind its launches. Raises Fault."""
        self.operands, self.program, self._cache, self._plan = operands, program, cache, plan
        self._step = Step(deadline_s, "launch", operands.problem.key)
        begin_step(replace(self._step, deadline_s=Step().deadline_s))
        try:
            if sum(each.size_bytes for each in plan.scratch) > device.memory_bytes // 2:
                raise MemoryError
            self._scratch = {each.name: GuardedScratch(backend, each) for each in plan.scratch}
        except MemoryError:
            sizes = ", ".join(f"{each.name} of {each.size_bytes:,} bytes" for each in plan.scratch)
            raise Fault("launch_error", f"no room for the scratch buffers: {sizes}") from None
        buffers = operands.buffers | {name: each.data for name, each in self._scratch.items()}
        needed = replace(plan, launches=tuple(launch for launch in plan.launches if all(launch.groups)))
        self.call = backend.bind(program, needed, buffers)
        backend.choose_timing(self.call, operands.problem)
        self.passed: dict[str, None] = {}  # the names of the checks, in order
        self.time_us = 0.0  # of the last run that was timed
        self._samples, self._exact_where_order_is_free = 0, False

    @property
    def unordered(self) -> bool:
        """Whether floats are added atomically, so that runs which agree do so by luck."""
        return self._plan.unordered or any(
            each.name in self._plan.zeroed and each.dtype not in INTEGERS for each in self.operands.problem.outputs()
        )

    def checks(self) -> list[str]:
        """Return the checks that it has passed, with those guards that this problem and plan allow."""
        operands = self.operands.problem.operands()
        inputs = [each for each in operands if not each.output]
        written = [each for each in operands if each.output and not each.updated]
        guards = {
            "poisoned outputs": any(each.name not in self._plan.zeroed for each in written),
            "NaN halos": any(each.dtype not in INTEGERS for each in inputs),
            "canaries": True,
            "inputs unchanged": bool(inputs),
        }
        return [*self.passed, *(name for name, applies in guards.items() if applies and self.passed)]

    def run(self, inputs: Inputs, check: str | None = None, poison: int = NAN, timed: bool = False) -> Outputs:
        """Run once on these inputs, and return the outputs if all is as it should be. Raises Fault."""
        check = check or check_name(inputs)
        self._cache.load(self.operands, inputs)
        self.launch(check, poison, cold=False if timed else None)
        return self._judged(inputs, check)

    def sample_us(self, cold: bool) -> float:
        """Time one run, on inputs that differ from those of the run before it. Raises Fault."""
        self._samples += 1
        before, inputs = self.operands.timed_inputs[:: 1 if self._samples % 2 or not cold else -1]
        if not cold:
            self._cache.load(self.operands, before)
            self.launch(TIMED)
        self._cache.load(self.operands, inputs)
        self.launch(TIMED, cold=cold, poisoned=cold)
        time_us = self.time_us
        self._judged(inputs, TIMED)
        return time_us

    def sustained_us(self, seconds: float, during: AbstractContextManager[object] | None = None) -> float:
        """Time a burst of runs, on inputs that differ from those of the burst before it. Raises Fault.

        The burst's last run is judged. An operand that is updated in place has drifted by then, so one more run is.
        """
        self._samples += 1
        inputs = self.operands.timed_inputs[self._samples % 2]
        self._cache.load(self.operands, inputs)
        self._poison(NAN, outputs=True)
        with self._running(TIMED, _BURST_CALLS * self._step.deadline_s + seconds), during or nullcontext():
            time_us = self.call.sustained_us(seconds)
        if any(each.updated for each in self.operands.problem.outputs()):
            self.launch(TIMED)
        self._judged(inputs, TIMED)
        return time_us

    def launch(self, check: str, poison: int = NAN, cold: bool | None = None, poisoned: bool = False) -> None:
        """Run without judging, and timed unless `cold` is None. Judging leaves the outputs `poisoned` with NaNs."""
        self._poison(poison, outputs=not poisoned)
        with self._running(check, self._step.deadline_s):
            if cold is None:
                self.call.run()
            else:
                self.time_us = self.call.time_us(cold)

    def run_on_used_scratch(self, inputs: Inputs) -> None:
        """Run with the scratch buffers as the last run left them, as a user's program does. Raises Fault."""
        self._cache.load(self.operands, inputs)
        self.operands.poison(NAN)
        with self._running(check_name(inputs), self._step.deadline_s):
            self.call.run()
        self._judged(inputs, check_name(inputs))

    def run_partly_changed(self, change: Change, unchanged: str) -> None:
        """Run twice on a change without that of one input. Raises Fault.

        Such inputs have no reference as a rule: it is computed only if the two runs differ.
        """
        operands, runs = self.operands, []
        self._cache.load(operands, change)
        with operands.unchanged([unchanged]):
            for _ in range(2):
                self.launch(CHANGED)
                runs.append(operands.take())
            begin_step(Step())
            if not operands.identical(*runs):
                with operands.expecting_present_inputs(change.case, (change, unchanged)):
                    for taken in runs:
                        self._compared(CHANGED, operands.reference.order_slack(change.case), taken)

    def _poison(self, byte: int, outputs: bool) -> None:
        if outputs:
            self.operands.poison(byte)
        for each in self._scratch.values():
            each.poison(byte)

    @contextmanager
    def _running(self, check: str, deadline_s: float) -> Iterator[None]:
        begin_step(Step(deadline_s, check, self._step.problem))
        try:
            yield
        except Fault:
            self.operands.loaded = None  # some launches may have run: the next config gets the buffers loaded afresh
            raise

    def _judged(self, inputs: Inputs, check: str) -> Outputs:
        try:
            got = self._compared(check)
        except Fault as fault:
            if fault.taints or fault.check or not self._order_explains(inputs, check):
                begin_step(Step(check=check, problem=self._step.problem))
                raise
            got = self.operands.rejected
        self.passed[check] = None
        return got

    def _compared(self, check: str, slack: float = 1.0, taken: Outputs | None = None) -> Outputs:
        begin_step(Step(check=check, problem=self._step.problem))  # the kernel's deadline does not cover our comparing
        return self.operands.judge(self._scratch.values(), slack, taken)

    def _order_explains(self, inputs: Inputs, check: str) -> bool:
        """Return whether an error past the bound is only that of a bad order of summation, such as one sorted by sign.

        Then it is within the bound for any order, it repeats to the bit, and it is gone where order does not matter.
        """
        operands, reference = self.operands, self.operands.reference
        slack, rejected = reference.order_slack(inputs if isinstance(inputs, Case) else inputs.case), operands.rejected
        if slack <= 1 or not (errors := operands.errors(rejected)) or errors.ratio > slack:
            return False
        try:
            for case in () if self._exact_where_order_is_free else reference.order_free_cases():
                self.run(case)
            self._exact_where_order_is_free = True
            self._cache.load(operands, inputs)
            self.launch(check)
            return operands.identical(self._compared(check, slack), rejected)
        except Fault as fault:
            if fault.taints:
                raise
            return False
