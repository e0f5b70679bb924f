"""The worker's side of a job: it runs kernels and judges them. Every run is checked, timed ones too."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilewright.kernels.draws import Draws
from tilewright.kernels.dtypes import INTEGERS
from tilewright.kernels.plan import Build, Plan
from tilewright.kernels.problem import Problem
from tilewright.kernels.reference import Case, reference_of
from tilewright.protocol.results import Conditions
from tilewright.protocol.roofline import Ceilings
from tilewright.runners.backends.base import Baseline, Call
from tilewright.runners.backends.discovery import backend_type
from tilewright.runners.faults import Fault
from tilewright.runners.local_device import LocalDevice
from tilewright.runners.process.child import begin_step
from tilewright.runners.process.steps import COMPILE, Step
from tilewright.runners.worker.buffers import Errors, Outputs, ProblemBuffers, identical, worst_of
from tilewright.runners.worker.ceilings import ceilings_of
from tilewright.runners.worker.guards import FINITE, NAN, GuardedScratch
from tilewright.runners.worker.job_setup import JobSetup
from tilewright.runners.worker.probes import Probe

_PROGRAMS_KEPT = 256
_REPEATS = 3
_QUICK_BYTES = 2**20  # operands so small that further runs cost a screen next to nothing
_HOST_CACHE_BYTES = 2 * 2**30


@dataclass(frozen=True)
class Screened:
    errors: Errors | None
    registers: int | None
    shared_bytes: int | None
    repeatable: bool | None = None

    @property
    def trial_fields(self) -> dict[str, Any]:
        """As fields of a trial."""
        errors = {"error_ratio": self.errors.ratio, "max_error": self.errors.relative} if self.errors else {}
        return errors | {"repeatable": self.repeatable, "registers": self.registers, "shared_bytes": self.shared_bytes}


@dataclass(frozen=True)
class Verified:
    checks: list[str]
    repeatable: bool
    max_error: float | None = None

    @property
    def trial_fields(self) -> dict[str, Any]:
        """As fields of a trial, which was timed too."""
        return {"checks": [*self.checks, "timed runs"], "repeatable": self.repeatable, "max_error": self.max_error}


@dataclass(frozen=True)
class _Bound:
    program: Any
    operands: ProblemBuffers
    call: Call
    scratch: Sequence[GuardedScratch]
    unordered: bool  # floats are added atomically, so runs that agree do so by luck


class Worker:
    def __init__(self, local: LocalDevice) -> None:
        self._local, self._device = local, local.device
        self._backend = backend_type(local.device.backend)(local)
        self._programs: dict[str, Any] = {}
        self._buffers: dict[Problem, ProblemBuffers] = {}
        self._loaded: dict[str, _Bound] = {}
        self._baselines: dict[str, Baseline] = {}
        self._monitor = self._backend.monitor()
        np.seterr(all="ignore")  # wrong kernels give NaNs and overflows, and the checks say so

    def ceilings(self) -> Ceilings:
        begin_step(Step(deadline_s=60))
        try:
            return ceilings_of(self._backend, self._local)
        finally:
            self._backend.release()

    def begin(self, setup: JobSetup) -> None:
        """Make the inputs and the reference of a job."""
        self.end()
        self._setup, self._draws = setup, Draws(self._backend.xp, setup.seed)
        self._reference = reference_of(setup.problem)
        self._stage(setup.problem, self._reference.cases()[0])

    def end(self) -> None:
        for held in (self._buffers, self._loaded, self._baselines):
            held.clear()
        self._backend.release()

    def load(self, build: Build, binary: bytes | None) -> None:
        if build.digest not in self._programs:
            begin_step(Step(self._setup.compile_deadline_s, COMPILE))
            self._programs[build.digest] = self._backend.load(build, binary)
            if len(self._programs) > _PROGRAMS_KEPT:
                del self._programs[next(iter(self._programs))]

    def screen(self, key: str, build: Build, binary: bytes | None, plan: Plan) -> Screened:
        """Load a config under a key, and give it the cheap checks."""
        problem, demanding = self._setup.problem, self._setup.demanding
        self.load(build, binary)
        bound = self._bind(self._programs[build.digest], self._stage(problem, self._reference.cases()[0]), plan)
        first = self._run(bound, _name(self._reference.cases()[0]))
        errors = bound.operands.errors(first)
        repeatable = False if bound.unordered else None
        if demanding or len(self._reference.error_cases()) > 1:
            repeatable = not bound.unordered and identical(self._run(bound, "repeated runs"), first)
        if demanding or problem.span_bytes <= _QUICK_BYTES:
            errors = self._worst(bound, errors)
        self._loaded[key] = bound
        return Screened(errors, bound.call.registers, bound.call.shared_bytes, repeatable)

    def unload(self, key: str) -> None:
        self._loaded.pop(key, None)

    def verify(self, key: str, probes: Sequence[Probe]) -> Verified:
        """Give a config all the checks: repeated runs, the other sizes, and every kind of input."""
        tuned, problem = self._loaded[key], self._setup.problem
        self._stage(problem, self._reference.cases()[0])
        first = self._run(tuned, "repeated runs")
        repeats = [identical(self._run(tuned, "repeated runs", FINITE), first) for _ in range(_REPEATS)]
        errors = tuned.operands.errors(first)
        del first
        for probe in probes:
            bound = self._bind(tuned.program, self._stage(probe.problem, probe.cases[0]), probe.plan)
            self._run_cases(bound, probe.cases)
        self._run_cases(tuned, self._reference.cases()[1:])
        errors = self._worst(tuned, errors)
        kinds = dict.fromkeys(_name(case) for case in self._reference.cases())
        guards = ["poisoned outputs", "NaN halos", "canaries", "inputs unchanged", "repeated runs"]
        checks = [*kinds, *guards, f"{len(probes)} other sizes"]
        return Verified(checks, all(repeats) and not tuned.unordered, errors.relative if errors else None)

    def prepare_baselines(self) -> dict[str, float | None]:
        """Prepare the baselines, and give each one's error ratio. A crash here is the vendor's, not the job's."""
        problem = self._setup.problem
        operands = self._stage(problem, self._reference.cases()[0])
        begin_step(Step(check="baseline"))
        ratios = {}
        for baseline in self._backend.baselines(problem, operands.buffers):
            baseline.call.run()
            errors = operands.errors({problem.outputs()[0].name: baseline.result()})
            operands.poison(NAN)
            self._baselines[baseline.name], ratios[baseline.name] = baseline, errors.ratio if errors else None
        return ratios

    def sample_us(self, key: str) -> float:
        """One timed run of a config or a baseline."""
        problem, cold = self._setup.problem, self._setup.cold
        operands = self._stage(problem, self._reference.cases()[0])
        baseline = self._baselines.get(key)
        step = Step(check="baseline") if baseline else self._step("timed runs", problem)
        call, scratch = (baseline.call, ()) if baseline else (self._loaded[key].call, self._loaded[key].scratch)
        begin_step(step)
        for each in scratch:
            each.poison(NAN)
        if not cold:
            call.run()
            operands.poison(NAN)
            begin_step(step)
        time_us = call.time_us(cold)
        if baseline:
            operands.poison(NAN)
        else:
            self._judge(self._loaded[key], step)
        return max(time_us, 0.001)

    def start_monitor(self) -> None:
        self._monitor = self._backend.monitor()

    def throttled(self) -> bool:
        return self._monitor.throttled()

    def conditions(self) -> Conditions:
        return self._monitor.conditions()

    def _stage(self, problem: Problem, case: Case) -> ProblemBuffers:
        """The problem's buffers with the case loaded."""
        operands = self._buffers.get(problem)
        if operands is None or operands.case != case:
            begin_step(Step())
            self._make_room(problem)
            operands = self._buffers[problem] = operands or ProblemBuffers(self._backend, problem, self._draws)
            operands.load(case)
        return operands

    def _make_room(self, problem: Problem) -> None:
        """Cases are kept for the next finalist while they take a modest share of the memory."""
        room = self._device.memory_bytes // 8
        if self._device.kind == "cpu":
            room = min(room, _HOST_CACHE_BYTES)
        tuned = self._buffers.get(self._setup.problem)
        if tuned and tuned.held_bytes > 2 * room:
            tuned.forget()
        if problem not in self._buffers:
            probes = [operands for operands in self._buffers.values() if operands is not tuned]
            for operands, total in zip(probes, itertools.accumulate(each.held_bytes for each in probes), strict=True):
                if total > room:
                    del self._buffers[operands.problem]

    def _step(self, check: str, problem: Problem) -> Step:
        return Step(self._setup.kernel_deadline_s(problem, self._device), check, problem.key)

    def _bind(self, program: Any, operands: ProblemBuffers, plan: Plan) -> _Bound:
        begin_step(Step(check="launch", problem=operands.problem.key))
        try:
            if sum(each.size_bytes for each in plan.scratch) > self._device.memory_bytes // 2:
                raise MemoryError
            scratch = {each.name: GuardedScratch(self._backend, each) for each in plan.scratch}
        except MemoryError:
            sizes = ", ".join(f"{each.name} of {each.size_bytes:,} bytes" for each in plan.scratch)
            raise Fault("launch_error", f"no room for the scratch buffers: {sizes}") from None
        buffers = operands.buffers | {name: each.data for name, each in scratch.items()}
        needed = replace(plan, launches=tuple(launch for launch in plan.launches if all(launch.groups)))
        unordered = any(each.name in plan.zeroed and each.dtype not in INTEGERS for each in operands.problem.outputs())
        return _Bound(
            program, operands, self._backend.bind(program, needed, buffers), list(scratch.values()), unordered
        )

    def _worst(self, bound: _Bound, first: Errors | None) -> Errors | None:
        """The errors over all the draws, given those of the first."""
        drawn = [first]
        for case in bound.operands.reference.error_cases()[1:]:
            drawn.append(self._stage(bound.operands.problem, case).errors(self._run(bound, _name(case))))
        return worst_of(filter(None, drawn))

    def _run_cases(self, bound: _Bound, cases: Sequence[Case]) -> None:
        for case in cases:
            self._stage(bound.operands.problem, case)
            self._run(bound, _name(case))

    def _run(self, bound: _Bound, check: str, poison: int = NAN) -> Outputs:
        step = self._step(check, bound.operands.problem)
        bound.operands.poison(poison)
        for each in bound.scratch:
            each.poison(poison)
        begin_step(step)
        try:
            bound.call.run()
        except Fault:
            bound.operands.case = None  # some launches may have run: the next config gets the buffers loaded afresh
            raise
        return self._judge(bound, step)

    def _judge(self, bound: _Bound, step: Step) -> Outputs:
        begin_step(replace(step, deadline_s=Step().deadline_s))  # the kernel's deadline does not cover our comparing
        for each in bound.scratch:
            try:
                each.verify()
            except Fault:
                bound.operands.case = None
                raise
        return bound.operands.judge()


def _name(case: Case) -> str:
    return {"random": "float64 reference", "exact": "exact integers", "tiny": "tiny values"}.get(case.kind, case.kind)
