"""The worker's side of a job: it loads configs, checks them and times them. Every run is checked, timed ones too."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
from cachetools import LRUCache

from tilewright.kernels.correctness.reference import reference_of
from tilewright.kernels.plan import Build, Plan
from tilewright.protocol.roofline import Ceilings
from tilewright.protocol.trials import Conditions
from tilewright.runners.backends.base import Baseline
from tilewright.runners.backends.discovery import backend_type
from tilewright.runners.backends.power import PowerWindow
from tilewright.runners.compile.toolchains import link
from tilewright.runners.faults import RunnerError
from tilewright.runners.local_device import LocalDevice
from tilewright.runners.process.step_deadlines import COMPILE, Step, begin_step
from tilewright.runners.user_operation.operation import UserOperation
from tilewright.runners.worker import finalist_checks
from tilewright.runners.worker.baseline_algorithms import fastest_correct
from tilewright.runners.worker.bound_kernel import TIMED, BoundKernel
from tilewright.runners.worker.buffer_cache import BufferCache
from tilewright.runners.worker.ceilings import ceilings_of
from tilewright.runners.worker.finalist_checks import REPEATED, Verified
from tilewright.runners.worker.guarded_buffers import NAN
from tilewright.runners.worker.job_setup import JobSetup
from tilewright.runners.worker.output_comparison import Errors
from tilewright.runners.worker.precompile_user_checks import warm_up_operation
from tilewright.runners.worker.probes import Probe
from tilewright.runners.worker.problem_buffers import ProblemBuffers

_PROGRAMS_KEPT = 256
_LONGEST_BURST_S = 5.0
_QUICK_BYTES = 2**20  # operands so small that further runs cost a screen next to nothing


@dataclass(frozen=True)
class Screened:
    """What the cheap checks found out about a config."""

    errors: Errors | None
    registers: int | None
    shared_bytes: int | None
    repeatable: bool | None = None
    checks: Sequence[str] = ()
    fingerprint: str | None = None  # a hash of the binary and its launches, if the binary is known

    @property
    def trial_fields(self) -> dict[str, Any]:
        errors = {"error_ratio": self.errors.ratio, "max_error": self.errors.relative} if self.errors else {}
        resources = {"registers": self.registers, "shared_bytes": self.shared_bytes}
        return errors | resources | {"repeatable": self.repeatable, "checks": [*self.checks, TIMED]}


class Worker:
    """Lives in the worker process, and holds one job's buffers and loaded configs at a time."""

    def __init__(self, local: LocalDevice) -> None:
        self._local, self._device = local, local.device
        self._backend = backend_type(local.device.backend)(local)
        self._programs: LRUCache[str, Any] = LRUCache(_PROGRAMS_KEPT)
        self._loaded: dict[str, BoundKernel] = {}
        self._baselines: dict[str, Baseline] = {}
        self._own: UserOperation | None = None
        self._monitor = self._backend.monitor()
        self._warm = False
        np.seterr(all="ignore")  # wrong kernels give NaNs and overflows, and the checks say so

    def warm_up(self, first: JobSetup | None = None, baseline: bool = False) -> None:
        """Prepare what checks ask of the array library: those of any job, or of one whose draws come from the host."""
        begin_step(Step())
        with self._backend.warming_up(draws=first is None):
            if first:
                warm_up_operation(self._backend, first, baseline)
        self._warm |= first is None

    def ceilings(self, again: bool = False) -> Ceilings:
        """Return the device's ceilings, measured if they are not stored yet or `again` is set."""
        begin_step(Step(deadline_s=60))
        try:
            return ceilings_of(self._backend, self._local, again)
        finally:
            self._backend.release()

    def begin(self, setup: JobSetup) -> None:
        """Make the inputs and the reference of a job."""
        self.end()
        if not (self._warm or setup.draws_folder):
            self.warm_up()
        self._setup = setup
        self._own = None
        if setup.kernel and setup.kernel.operation:
            self._own = UserOperation(
                self._backend, self._local, setup.kernel, setup.problem, setup.kernel_timeout_s, setup.draws_folder
            )
        references = self._own.reference_of if self._own else reference_of
        self._cache = BufferCache(self._backend, self._device, setup, references)
        self._load_timed_case()

    def end(self) -> None:
        """Free the job's memory."""
        vars(self).pop("_cache", None)
        for held in (self._loaded, self._baselines):
            held.clear()
        self._backend.release()

    def load(self, build: Build, binary: bytes | None) -> None:
        """Load a binary, or compile the build if there is none."""
        if build.digest not in self._programs:
            begin_step(Step(self._setup.compile_deadline_s, COMPILE))
            self._programs[build.digest] = self._backend.load(build, binary)

    def screen(self, key: str, build: Build, binary: bytes | None, plan: Plan) -> Screened:
        """Load a config under a key, and give it the cheap checks."""
        self.load(build, binary)
        plan = link(build, binary, plan)
        operands, demanding = self._cache.tuned, self._setup.demanding
        bound, case = self._bind(self._programs[build.digest], operands, plan), operands.reference.cases()[0]
        first = bound.run(case)
        errors = operands.errors(first)
        repeatable = False if bound.unordered else None
        if demanding or len(operands.reference.error_cases()) > 1:
            repeatable = not bound.unordered and operands.identical(bound.run(case, REPEATED), first)
        if demanding or operands.problem.span_bytes <= _QUICK_BYTES:
            errors = finalist_checks.worst_errors(bound, errors)
        self._loaded[key] = bound
        code = hashlib.sha256(binary).hexdigest() if binary else self._backend.code_digest(bound.program, plan)
        fingerprint = code and hashlib.sha256(f"{code} {plan}".encode()).hexdigest()
        return Screened(errors, bound.call.registers, bound.call.shared_bytes, repeatable, bound.checks(), fingerprint)

    def unload(self, key: str) -> None:
        self._loaded.pop(key, None)

    def screen_samples_us(self, key: str, enough: Callable[[list[float]], bool]) -> list[float]:
        """Time single runs of a config until there are enough, and unload it."""
        samples_us: list[float] = []
        while not enough(samples_us):
            samples_us.append(self.sample_us(key))
        self.unload(key)
        return samples_us

    def verify(self, key: str, probes: Sequence[Probe]) -> Verified:
        """Give a screened config all the other checks."""
        tuned = self._loaded[key]

        def bind(probe: Probe) -> BoundKernel:
            operands = self._cache.probe(probe.problem)
            if probe.build is None:
                return self._bind(tuned.program, operands, probe.plan)
            self.load(probe.build, probe.binary)
            return self._bind(self._programs[probe.build.digest], operands, link(probe.build, probe.binary, probe.plan))

        return finalist_checks.verify(tuned, probes, bind)

    def time_on_new_inputs(self, key: str) -> None:
        """Raise Fault if the config is fast only on inputs that it has seen before."""
        finalist_checks.time_on_new_inputs(self._loaded[key])

    def prepare_baselines(self) -> dict[str, float | None]:
        """Prepare the baselines, and give each one's error ratio. A crash here is the vendor's, not the job's."""
        problem, operands = self._setup.problem, self._load_timed_case()
        begin_step(Step(check="baseline"))
        own, buffers = self._own, operands.buffers
        alternatives: dict[str, list[tuple[Baseline, float | None]]] = {}
        for baseline in own.baselines(buffers) if own else self._backend.baselines(problem, buffers):
            begin_step(Step(check="baseline"))
            operands.poison(NAN)
            baseline.call.run()
            result = baseline.result()
            errors = operands.errors(result if isinstance(result, Mapping) else {problem.outputs()[0].name: result})
            alternatives.setdefault(baseline.name, []).append((baseline, errors.ratio if errors else None))
        ratios = {}
        for name, each in alternatives.items():
            begin_step(Step(check="baseline"))
            self._baselines[name], ratios[name] = fastest_correct(each, self._setup.cold, self._setup.burst_s)
        operands.poison(NAN)
        return ratios

    def sample_us(self, key: str) -> float:
        """Time one run of a config or a baseline."""
        cold, baseline = self._setup.cold, self._baselines.get(key)
        return max(self._baseline_us(baseline, cold) if baseline else self._loaded[key].sample_us(cold), 0.001)

    def _baseline_us(self, baseline: Baseline, cold: bool) -> float:
        operands = self._load_timed_case()
        begin_step(Step(check="baseline"))
        if not cold:
            baseline.call.run()
            operands.poison(NAN)
        time_us = baseline.call.time_us(cold)
        operands.poison(NAN)
        return time_us

    def sustained_us(self, key: str, seconds: float, during: PowerWindow | None = None) -> float:
        """Run a config or a baseline back to back for about so long, and return the time of one call under load."""
        if not (baseline := self._baselines.get(key)):
            return max(self._loaded[key].sustained_us(seconds, during), 0.001)
        operands = self._load_timed_case()
        begin_step(Step(check="baseline"))
        with during or nullcontext():
            time_us = baseline.call.sustained_us(seconds)
        operands.poison(NAN)
        return max(time_us, 0.001)

    def time_and_power(self, key: str, seconds: float) -> tuple[float, float]:
        """Return what `sustained_us` does, and the device's power in watts. A slow counter gets a longer burst."""
        while seconds < _LONGEST_BURST_S:
            time_us = self.sustained_us(key, seconds, window := PowerWindow(self._monitor.energy_mj))
            if power_w := window.power_w:
                return time_us, power_w
            seconds *= 2
        begin_step(Step())
        raise RunnerError(f"the energy counter of {self._device.name} does not advance, so it cannot measure energy")

    def at_full_clock(self) -> bool:
        return self._monitor.at_full_clock()

    def start_monitor(self, sustained: bool) -> None:
        """Start watching the device's clocks and load. If `sustained`, it is expected to reach its power limit."""
        self._monitor = self._backend.monitor()
        self._monitor.sustained = sustained

    def throttled(self) -> bool:
        return self._monitor.throttled()

    def conditions(self) -> Conditions:
        return self._monitor.conditions()

    def _load_timed_case(self) -> ProblemBuffers:
        operands = self._cache.tuned
        self._cache.load(operands, operands.reference.timed_case())
        return operands

    def _bind(self, program: Any, operands: ProblemBuffers, plan: Plan) -> BoundKernel:
        deadline_s = self._setup.kernel_deadline_s(operands.problem, self._device)
        return BoundKernel(self._backend, self._device, self._cache, operands, program, plan, deadline_s)
