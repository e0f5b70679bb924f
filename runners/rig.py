"""The agent's handle on a device. It hides that the worker may be replaced at any moment."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import TypeVar

from tilewright.kernels.plan import Build
from tilewright.protocol.results import Conditions
from tilewright.protocol.roofline import Ceilings
from tilewright.runners.backend import LocalDevice
from tilewright.runners.bench import Bench, Entered, Verified
from tilewright.runners.binary_cache import BinaryCache
from tilewright.runners.candidate import Candidate
from tilewright.runners.child import Child
from tilewright.runners.compile_pool import CompilePool
from tilewright.runners.faults import Breakdown, Fault, Interrupted
from tilewright.runners.job_setup import Setup
from tilewright.runners.meter import Meter, Part
from tilewright.runners.probes import Prober, plan_for

R = TypeVar("R")

Entrant = Candidate | str  # a config, or the name of a baseline


class Rig:
    """Every method that runs a config raises Fault if that config fails, and leaves the rig usable."""

    def __init__(self, local: LocalDevice, interrupted: Callable[[], bool] = lambda: False) -> None:
        self.device, self.interrupted = local.device, interrupted
        self._worker = Child(partial(Bench, local), lambda: self.interrupted())  # it may be replaced
        self._pool = CompilePool(local.device, BinaryCache(local))
        self.meter = Meter(self.now_s)
        self._entered: set[Entrant] = set()

    @property
    def compile_width(self) -> int:
        """How many builds compile at once, away from the device."""
        return self._pool.width

    def now_s(self) -> float:
        return time.monotonic()

    def wake(self, spare: Child[None] | None = None) -> None:
        """Let the worker, in the spare process if there is one, and the compilers start in the background."""
        if spare:
            self._worker.adopt(spare)
        self._worker.wake()
        self._pool.start()

    def start(self) -> None:
        """Have them started outside any job's budget."""
        self.wake()
        self._empty_worker()

    def ceilings(self) -> Ceilings | None:
        """The device's ceilings, which are measured the first time. A runner can serve without them."""
        with suppress(Breakdown, Fault, Interrupted):
            return self._worker.call(Bench.ceilings)
        return None

    def begin(self, setup: Setup) -> None:
        self._setup, self._begun, self.meter = setup, False, Meter(self.now_s)

    def end(self) -> None:
        """Free the job's memory. The worker stays for the next job."""
        self._pool.drop_unneeded()
        if self._worker.running:
            self._empty_worker()

    def close(self) -> None:
        self._worker.kill()  # giving up a GPU takes a while, in which the compilers can end
        self._pool.close()
        self._worker.close()

    def compile(self, candidate: Candidate) -> Future[bytes | None]:
        return self._pool.submit(self._build(candidate), self._setup.compile_deadline_s)

    def guess(self, candidates: Iterable[Candidate]) -> None:
        """Have these compiled by compilers that would otherwise be idle."""
        for candidate in candidates:
            self._pool.submit(self._build(candidate), self._setup.compile_deadline_s, guess=True)

    def compiled(self, candidate: Candidate) -> bool:
        return self._pool.holds(self._build(candidate))

    def stop_compiling(self) -> None:
        self._pool.drop_unneeded()

    def prepare(self) -> None:
        """Have the worker started and the reference made."""
        self._retrying("setup_s", lambda: None)

    def screen(self, candidate: Candidate) -> Entered:
        """Compile, load and run the cheap checks."""
        return self._retrying("check_s", lambda: self._enter(candidate))

    def leave(self, candidate: Candidate) -> None:
        """Free a config's scratch memory until it is needed again."""
        if candidate in self._entered and self._worker.running:
            self._entered.remove(candidate)
            self._retrying("check_s", lambda: self._worker.call(Bench.leave, candidate.key))

    def verify(self, candidate: Candidate) -> Verified:
        with self.meter("check_s"):
            probes = Prober(candidate, self._setup.problem, self.device).probes()
        return self._retrying("check_s", lambda: self._worker.call(Bench.verify, self._key(candidate), probes))

    def baselines(self) -> dict[str, float | None]:
        """The names of the vendor libraries, each with its error ratio."""
        return self._retrying("setup_s", self._enter_vendors)

    def sample_us(self, entrant: Entrant) -> float:
        return self._retrying("time_s", lambda: self._worker.call(Bench.sample_us, self._key(entrant)))

    def start_watch(self) -> None:
        self._retrying("time_s", lambda: self._worker.call(Bench.start_watch))

    def throttled(self) -> bool:
        return self._retrying("time_s", lambda: self._worker.call(Bench.throttled))

    def conditions(self) -> Conditions:
        return self._retrying("time_s", lambda: self._worker.call(Bench.conditions))

    def _build(self, candidate: Candidate) -> Build:
        return candidate.family.build(self._setup.problem, candidate.config, self.device)

    def _empty_worker(self) -> None:
        """If that fails, the next job will say why."""
        with suppress(Breakdown, Interrupted):
            self._worker.call(Bench.end)

    def _retrying(self, part: Part, action: Callable[[], R]) -> R:
        """A worker that fails in our own code may be the late victim of an earlier config: it gets one successor."""
        with self.meter(part):
            try:
                self._ensure_begun()
                return action()
            except Breakdown:
                self._ensure_begun()
                return action()

    def _ensure_begun(self) -> None:
        if not (self._begun and self._worker.running):
            self._entered.clear()
            with self.meter("setup_s"):
                self._worker.call(Bench.begin, self._setup)
            self._begun = True

    def _key(self, entrant: Entrant) -> str:
        if entrant not in self._entered:
            self._enter(entrant) if isinstance(entrant, Candidate) else self._enter_vendors()
        return entrant.key if isinstance(entrant, Candidate) else entrant

    def _enter(self, candidate: Candidate) -> Entered:
        build = self._build(candidate)
        binary = self._pool.submit(build, self._setup.compile_deadline_s)
        with self.meter("compile_s"):
            while not wait([binary], timeout=0.1).done:
                if self.interrupted():
                    raise Interrupted
            if binary.result() is None:  # so the worker compiles it
                self._worker.call(Bench.load, build, None)
        plan = plan_for(candidate, self._setup.problem, self.device)
        entered = self._worker.call(Bench.enter, candidate.key, build, binary.result(), plan)
        self._entered.add(candidate)
        return entered

    def _enter_vendors(self) -> dict[str, float | None]:
        ratios = self._worker.call(Bench.enter_vendors)
        self._entered.update(ratios)
        return ratios
