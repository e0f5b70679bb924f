"""Calls the worker process from the agent, and replaces the process whenever it has died."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from tilewright.kernels.errors import InvalidInput
from tilewright.kernels.plan import Build
from tilewright.protocol.roofline import Ceilings
from tilewright.protocol.trials import Conditions
from tilewright.runners.backends.discovery import Spares
from tilewright.runners.candidate import Candidate
from tilewright.runners.compile.binary_cache import BinaryCache
from tilewright.runners.compile.pool import CompilePool
from tilewright.runners.faults import Fault, Interrupted, RunnerError
from tilewright.runners.local_device import LocalDevice
from tilewright.runners.process.child import Child
from tilewright.runners.tuning import reference_pool
from tilewright.runners.tuning.phase_timer import Part, PhaseTimer
from tilewright.runners.tuning.reference_pool import ReferencePool
from tilewright.runners.worker.finalist_checks import Verified
from tilewright.runners.worker.job_setup import JobSetup
from tilewright.runners.worker.probes import Probe, Prober, plan_for
from tilewright.runners.worker.worker import Screened, Worker

_PROBE_DRAWS_S = 3.0  # after so long the worker computes those that are missing, if it finds them worth their time
_ARGUMENT_SIZE = 'an argument has another size than its parameter; a number has 32 bits unless typed, as in "n:i64"'

R = TypeVar("R")

Subject = Candidate | str  # a config, or the name of a baseline


class WorkerClient:
    """Compiles, checks and times configs on one device. A method raises Fault if its config fails, and can go on."""

    def __init__(self, local: LocalDevice, interrupted: Callable[[], bool] = lambda: False, devices: int = 1) -> None:
        """`devices` is how many this process serves, which share its cores and its file descriptors."""
        self.device, self.interrupted = local.device, interrupted
        self._worker = Child(partial(Worker, local), lambda: self.interrupted())  # it may be replaced
        self._pool = CompilePool(local.device, BinaryCache(local), devices)
        self.phases = PhaseTimer(self.now_s)
        self._references = ReferencePool(reference_pool.pool_width(local.device, devices))
        self._planning = ThreadPoolExecutor(1, "probes")
        self._planned: dict[Candidate, Future[tuple[list[Probe], list[Future[None]]]]] = {}
        self._loaded: set[Subject] = set()
        self.known_ceilings: Ceilings | None = None

    @property
    def compile_width(self) -> int:
        """How many builds compile at once, away from the device."""
        return self._pool.width

    def now_s(self) -> float:
        return time.monotonic()

    def start_in_background(
        self, spares: Spares | None = None, first: JobSetup | None = None, baseline: bool = False
    ) -> None:
        """Start the worker and the pools without waiting. Reuses `spares` if given.

        With the `first` job's setup, they prepare for that job, and for its `baseline` if that will be timed.
        """
        if self._worker.running and not spares:
            return
        if spares and spares.forks:
            self._pool.new_process = self._references.new_process = spares.forks.process
        else:
            self._pool.start()
        first = first and self._references.begin(first)
        on_host = first if first and first.draws_folder else None
        warm_up = partial(Worker.warm_up, first=on_host, baseline=baseline)
        self._worker.start_in_background(spares.worker if spares else None, warm_up)

    def start(self) -> None:
        """Start the worker and the compile pool, and wait for the worker, so that no job's budget pays for it."""
        self.start_in_background()
        self._empty_worker()

    def ceilings(self, again: bool = False) -> Ceilings | None:
        """Return the device's ceilings, measured the first time or `again`. A runner can serve without them."""
        with suppress(RunnerError, Fault, Interrupted):
            self.known_ceilings = self._worker.call(Worker.ceilings, again)
        return self.known_ceilings

    def begin(self, setup: JobSetup) -> None:
        self._setup, self._begun, self.phases = setup, False, PhaseTimer(self.now_s)

    def precompute(self) -> None:
        """Let idle cores compute the draws of a user's operation, and wait for those that a screen needs."""
        self._setup = self._references.begin(self._setup)
        with self.phases("setup_s"):
            self._wait(self._references.timed_draws())

    def precompute_checks(self, candidates: Iterable[Candidate]) -> None:
        """Let idle cores compute the draws of these likely finalists' probes."""
        for candidate in candidates if self._references.active else ():
            if candidate not in self._planned:
                self._planned[candidate] = self._planning.submit(self._plan, candidate, self._setup)

    def precompute_probes(self, candidate: Candidate) -> None:
        """Before a job is leased, start the draws of one config's probes. Most are the same for every config."""
        if self._references.active:
            self._setup = self._references.begin(self._setup)
            self._planning.submit(self._plan, candidate, self._setup)

    @property
    def precomputing(self) -> bool:
        """Whether a finalist's checks would have to wait for draws at the tuned size."""
        return not all(each.done() for each in self._references.tuned_draws())

    def end(self) -> None:
        """Free the job's memory. The worker stays for the next job."""
        while self._planned:
            self._planned.popitem()[1].cancel()
        self._pool.drop_unneeded()
        if self._worker.running:
            self._empty_worker()
        self._references.end()

    def close(self) -> None:
        """End all processes. Giving up a GPU takes a while, for which nothing waits."""
        self._worker.kill()
        self._planning.shutdown(cancel_futures=True)
        self._references.close()
        self._pool.close()
        self._worker.close(wait=self.device.kind != "gpu")

    def compile(self, candidate: Candidate) -> Future[bytes | None]:
        return self._pool.submit(self._build(candidate), self._setup.compile_deadline_s)

    def prefetch(self, candidates: Iterable[Candidate]) -> None:
        """Compile these configs at low priority."""
        for candidate in candidates:
            self._pool.submit(self._build(candidate), self._setup.compile_deadline_s, prefetch=True)

    def compiled(self, candidate: Candidate) -> bool:
        return self._pool.holds(self._build(candidate))

    def stop_compiling(self) -> None:
        self._pool.drop_unneeded()

    def prepare(self) -> None:
        """Wait until the worker runs and has computed the job's inputs and reference."""
        self._retrying("setup_s", lambda: None)

    def screen(self, candidate: Candidate) -> Screened:
        """Compile, load and run the cheap checks."""
        with self._explaining(candidate):
            return self._retrying("check_s", lambda: self._screen(candidate))

    def unload(self, candidate: Candidate) -> None:
        """Free a config's scratch memory until it is needed again."""
        if candidate in self._loaded and self._worker.running:
            self._loaded.remove(candidate)
            self._retrying("check_s", lambda: self._worker.call(Worker.unload, candidate.key))

    def verify(self, candidate: Candidate) -> Verified:
        probes = self.probes(candidate)
        with self.phases("check_s"):
            self._wait(self._references.tuned_draws())
        with self._explaining(candidate):
            return self._retrying("check_s", lambda: self._worker.call(Worker.verify, self._key(candidate), probes))

    def probes(self, candidate: Candidate) -> list[Probe]:
        """Return a config's probes. Triton compiles anew for sizes of 1 and multiples of 16, so those get binaries."""
        with self.phases("check_s"):
            planned = self._planned.pop(candidate, None)
            probes, draws = planned.result() if planned else self._plan(candidate, self._setup)
            self._wait(draws, _PROBE_DRAWS_S)
        if not self._build(candidate).calls:
            return probes
        builds = [candidate.family.build(probe.problem, candidate.config, self.device) for probe in probes]
        futures = [self._pool.submit(build, self._setup.compile_deadline_s) for build in builds]
        for index, (probe, build, future) in enumerate(zip(probes, builds, futures, strict=True)):
            try:
                probes[index] = replace(probe, build=build, binary=self._binary(future))
            except Fault as fault:
                raise replace(fault, check="other sizes", problem=probe.problem.key) from None
        return probes

    def time_on_new_inputs(self, candidate: Candidate) -> None:
        """Raise Fault if the config is fast only on inputs that it has seen before."""
        self._retrying("check_s", lambda: self._worker.call(Worker.time_on_new_inputs, self._key(candidate)))

    def baselines(self) -> dict[str, float | None]:
        """Return the names of the vendor libraries, each with its error ratio."""
        return self._retrying("setup_s", self._prepare_baselines)

    def sample_us(self, subject: Subject) -> float:
        return self._retrying("time_s", lambda: self._worker.call(Worker.sample_us, self._key(subject)))

    def screen_samples_us(self, candidate: Candidate, enough: Callable[[list[float]], bool]) -> list[float]:
        """Time single runs until there are enough, and unload the config, all in one exchange with the worker."""
        samples_us = self._retrying(
            "time_s", lambda: self._worker.call(Worker.screen_samples_us, self._key(candidate), enough)
        )
        self._loaded.discard(candidate)
        return samples_us

    def sustained_us(self, subject: Subject, seconds: float) -> float:
        """Run the subject back to back for about so long, and return the time of one call under that load."""
        return self._retrying("time_s", lambda: self._worker.call(Worker.sustained_us, self._key(subject), seconds))

    def time_and_power(self, subject: Subject, seconds: float) -> tuple[float, float]:
        """Return what `sustained_us` does, and the device's mean power meanwhile, in watts."""
        return self._retrying("time_s", lambda: self._worker.call(Worker.time_and_power, self._key(subject), seconds))

    def start_monitor(self, sustained: bool = False) -> None:
        self._retrying("time_s", lambda: self._worker.call(Worker.start_monitor, sustained))

    def at_full_clock(self) -> bool:
        return self._retrying("time_s", lambda: self._worker.call(Worker.at_full_clock))

    def throttled(self) -> bool:
        return self._retrying("time_s", lambda: self._worker.call(Worker.throttled))

    def conditions(self) -> Conditions:
        return self._retrying("time_s", lambda: self._worker.call(Worker.conditions))

    def _build(self, candidate: Candidate) -> Build:
        return candidate.family.build(self._setup.problem, candidate.config, self.device)

    def _plan(self, candidate: Candidate, setup: JobSetup) -> tuple[list[Probe], list[Future[None]]]:
        probes = Prober(candidate, setup.problem, self.device, setup.seed).probes()
        return probes, self._references.probe_draws(probes) if setup.draws_folder and setup is self._setup else []

    def _wait(self, futures: Iterable[Future[Any]], most_s: float = math.inf) -> None:
        until_s = self.now_s() + most_s
        while (futures := wait(futures, timeout=0.1).not_done) and self.now_s() < until_s:
            if self.interrupted():
                raise Interrupted

    def _empty_worker(self) -> None:
        """Free the worker's buffers. An error is ignored, since the next job will report it."""
        with suppress(RunnerError, Fault, Interrupted):
            self._worker.call(Worker.end)

    def _retrying(self, part: Part, action: Callable[[], R]) -> R:
        """Run the action, and once more in a fresh worker if it failed for a reason that need not be the config's.

        A worker that fails in our own code may have been corrupted by an earlier config, and one that is killed from
        outside says nothing about the config that it was running.
        """
        with self.phases(part):
            try:
                self._ensure_begun()
                return action()
            except (RunnerError, Fault) as error:
                if isinstance(error, Fault) and not error.killed:
                    raise
            try:
                self._ensure_begun()
                return action()
            except Fault as fault:
                if fault.killed:
                    fault.message += "\nA fresh worker was killed too, so the config may need more memory than is free."
                raise

    @contextmanager
    def _explaining(self, candidate: Candidate) -> Iterator[None]:
        """Put the likely causes of a failed run, such as an argument of the wrong type, before its message."""
        try:
            yield
        except Fault as fault:
            if fault.status != "compile_error":
                with suppress(InvalidInput):  # the launch's expressions may be what failed
                    causes = candidate.family.mistakes(self._setup.problem, candidate.config)
                    if not causes and "INVALID_KERNEL_ARGUMENT_SIZE" in fault.message:  # in SYCL's log
                        causes = [_ARGUMENT_SIZE]
                    fault.message = "\n".join([*causes, fault.message])
            raise

    def _ensure_begun(self) -> None:
        if not (self._begun and self._worker.running):
            self._loaded.clear()
            with self.phases("setup_s"):
                self._worker.call(Worker.begin, self._setup)
            self._begun = True

    def _key(self, subject: Subject) -> str:
        if subject not in self._loaded:
            self._screen(subject) if isinstance(subject, Candidate) else self._prepare_baselines()
        return subject.key if isinstance(subject, Candidate) else subject

    def _screen(self, candidate: Candidate) -> Screened:
        build = self._build(candidate)
        if (binary := self._binary(self._pool.submit(build, self._setup.compile_deadline_s))) is None:
            with self.phases("compile_s"):  # the back end compiles for itself
                self._worker.call(Worker.load, build, None)
        plan = plan_for(candidate, self._setup.problem, self.device)
        screened = self._worker.call(Worker.screen, candidate.key, build, binary, plan)
        self._loaded.add(candidate)
        return screened

    def _binary(self, future: Future[bytes | None]) -> bytes | None:
        with self.phases("compile_s"):
            self._wait([future])
            return future.result()

    def _prepare_baselines(self) -> dict[str, float | None]:
        ratios = self._worker.call(Worker.prepare_baselines)
        self._loaded.update(ratios)
        return ratios
