"""Runs one job on one device: it searches and screens within the budget, then holds the finals."""

import itertools
import math
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, Protocol

from tilewright.kernels.correctness.reference import reference_of
from tilewright.kernels.family import Family
from tilewright.kernels.legality import objection
from tilewright.kernels.user.kernel_file.stated_answers import WEAKER_VERDICT
from tilewright.protocol.fleet import Hint, Outcome
from tilewright.protocol.jobs import DEFAULT_SECONDS, NO_LEGAL_CHOICE, JobRequest
from tilewright.protocol.trials import Energy, Progress, Trial, as_log
from tilewright.runners.backends.discovery import Spares
from tilewright.runners.candidate import Candidate
from tilewright.runners.faults import Fault, Interrupted
from tilewright.runners.tuning.compile_ahead import Pipeline
from tilewright.runners.tuning.finals import Finals
from tilewright.runners.tuning.ineffective_parameters import idle_parameters
from tilewright.runners.tuning.rounds_and_bursts import TimingMode
from tilewright.runners.tuning.sampler import Sampler
from tilewright.runners.tuning.timing_samples import energy_of, sample_us, screen_samples_us, take_sample
from tilewright.runners.tuning.trial_history import TrialHistory
from tilewright.runners.tuning.worker_client import WorkerClient
from tilewright.runners.worker.job_setup import JobSetup

_WARM_UP_S, _COOLING_S = 0.25, 0.5
_LEAST_WARM_UP_RUNS = 32  # each is judged too
_WORTH_ITS_ENERGY = 1.5  # times the fastest; a slower config would have to draw a third less power to win
_FINALS_SAMPLES = 100
_PROMISING, _ENOUGH = 8, 32  # a search should try so many of the best estimates, or so many configs of any kind
_FREE_TIMEOUTS = 8  # so many hung configs do not count against the budget


class Sink(Protocol):
    """Receives a job's trials and progress, and says when the job must stop."""

    progress: Progress | None

    def record(self, trial: Trial) -> int: ...

    def interrupted(self) -> bool: ...


def start_ahead(worker: WorkerClient, request: JobRequest, spares: Spares | None = None) -> None:
    """Start the worker, and the builds and draws that a job will most likely need first, before it is leased."""
    worker.start_in_background(spares, _setup(request), baseline=not request.check_only)
    if worker.compile_width and (first := compile_ahead(worker, request)):
        worker.precompute_probes(first[0])


def compile_ahead(worker: WorkerClient, request: JobRequest) -> list[Candidate]:
    """Start the builds that a job will most likely ask for, before it has its hints, and return the first configs."""
    worker.begin(_setup(request))
    sampler = Sampler(
        request, request.families(request.problem, worker.device), worker.device, (), worker.compile_width
    )
    trials = request.budget.trials or math.inf
    worker.prefetch(first := list(itertools.islice(iter(sampler.ask, None), int(min(trials, worker.compile_width)))))
    Pipeline(worker, sampler, trials).prefetch()
    return first


def _setup(request: JobRequest) -> JobSetup:
    demanding = request.deterministic or request.max_error is not None
    cold, burst_s = request.cache == "cold", TimingMode.of(request).screen_burst_s
    return JobSetup(request.problem, cold, request.seed, request.kernel_timeout_s, demanding, request.kernel, burst_s)


class Tuner:
    """Runs one job: it screens the search's configs until the budget is spent, then holds the finals."""

    def __init__(
        self,
        worker: WorkerClient,
        request: JobRequest,
        families: Sequence[Family[Any]],
        sink: Sink,
        earlier: Sequence[Trial] = (),
        hints: Sequence[Hint] = (),
        busy_until_s: float = -math.inf,
    ) -> None:
        """`busy_until_s` is when the device ended its last job, by the worker client's clock."""
        self._worker, self._request, self._sink = worker, request, sink
        self._families, self._hints, self._mode = families, hints, TimingMode.of(request)
        self._began_s = worker.now_s() - max((trial.elapsed_s for trial in earlier), default=0.0)
        budget = request.budget
        self._most_trials = budget.trials or math.inf
        self._most_s = budget.seconds or (math.inf if budget.trials else DEFAULT_SECONDS)
        self._ahead_until_s = self._most_s / 3
        self._history = TrialHistory(sink.record, self._elapsed_s, request, request.objective)
        self._finals = Finals(worker, self._history, request)
        self._free_timeouts = _FREE_TIMEOUTS
        self._warm_until_s = math.inf if request.check_only else busy_until_s + _COOLING_S
        self._preparing_s = self._sample_s = 0.0
        current = {(family.name, family.digest): family for family in families}
        for trial in earlier:
            if family := current.get((trial.kernel, trial.kernel_digest)):
                self._history.restore(Candidate(family, trial.config), trial)

    def run(self) -> Outcome:
        request, worker = self._request, self._worker
        worker.begin(_setup(request))
        try:
            self._sink.progress = Progress(phase="preparing", fraction=0, elapsed_s=self._elapsed_s())
            self._prepare()
            if not self._pipeline.sampler.size:
                return Outcome(state="failed", reason=as_log(self._nothing_legal()))
            while candidate := self._next():
                self._screen(candidate)
            worker.stop_compiling()
            self._report_progress("finals")
            left_s = max(min(self._finals_s(), self._most_s - self._elapsed_s()), self._finals_s() / 2)
            outcome = self._finals.check_only() if request.check_only else self._finals.run(left_s)
            return outcome.model_copy(update={"time_split": worker.phases.split(), "warnings": self._warnings()})
        finally:
            worker.end()

    def _warnings(self) -> list[str]:
        kernel = self._request.kernel
        idle = idle_parameters(kernel, self._history.latest.values()) if kernel else []
        weaker = [WEAKER_VERDICT] if kernel and kernel.operation and kernel.operation.stated else []
        return [*weaker, *self._cut_short(), *idle, *self._finals.warnings[:8]]

    def _cut_short(self) -> list[str]:
        """Return a warning if the budget ended before the most promising configs were tried."""
        request, sampler, tried = self._request, self._pipeline.sampler, self._history.latest
        by_count = len(tried) >= self._most_trials
        if request.configs or request.check_only or len(tried) >= _ENOUGH or (by_count and not sampler.estimates):
            return []
        if not (untried := sampler.untried_of_best(_PROMISING, tried)):
            return []
        count = f"{len(tried)} config{'s' * (len(tried) != 1)}"
        missed = f", before {untried} of the cost model's best were tried" if sampler.estimates else ""
        more = "--trials" if by_count else "--seconds"
        return [f"the budget ended after {count}{missed}, so a faster one may exist; tune again with more {more}"]

    def _nothing_legal(self) -> str:
        request = self._request
        what = NO_LEGAL_CHOICE if request.configs else "no config"
        given = (
            (family, each.config) for each in request.configs for family in self._families if family.name == each.kernel
        )
        causes = (objection(family, request.problem, config, self._worker.device) for family, config in given)
        return ": ".join(filter(None, [f"{what} is legal for {request.problem} on this device", next(causes, None)]))

    def _prepare(self) -> None:
        """Compute the reference in the worker, while a thread lists the configs and starts to compile them."""
        prepared = threading.Event()
        with ThreadPoolExecutor(1, "opening") as pool:
            opening = pool.submit(self._open, prepared)
            try:
                self._worker.precompute()
                began_s = self._worker.now_s()
                self._worker.prepare()
                self._preparing_s = self._worker.now_s() - began_s
            finally:
                prepared.set()
            self._pipeline = opening.result()

    def _open(self, prepared: threading.Event) -> Pipeline:
        worker, tried = self._worker, self._history.latest
        sampler = Sampler(self._request, self._families, worker.device, self._hints, max(1, worker.compile_width))
        for candidate in tried:
            sampler.tell(candidate, self._history.score(candidate))
        pipeline = Pipeline(worker, sampler, self._most_trials - len(tried))
        pipeline.fill_until(prepared)
        return pipeline

    def _elapsed_s(self) -> float:
        return self._worker.now_s() - self._began_s

    def _finals_s(self) -> float:
        """Return the time to keep for the finals: for the references of the other cases, and for the samples."""
        references_s = self._preparing_s * len(reference_of(self._request.problem).cases())
        return min(self._mode.finals_s + references_s + _FINALS_SAMPLES * self._sample_s, self._most_s / 2)

    def _spent(self) -> float:
        """Return the share of the search's budget that is used."""
        by_trials = len(self._history.latest) / min(self._most_trials, self._pipeline.sampler.size)
        by_time = self._elapsed_s() / (self._most_s - self._finals_s())
        return by_trials if self._request.configs else max(by_trials, by_time)

    def _report_progress(self, phase: Literal["searching", "finals"]) -> None:
        fraction = 0.9 if phase == "finals" else 0.9 * min(1.0, self._spent())
        best_us = self._history.best_us
        self._sink.progress = Progress(phase=phase, fraction=fraction, elapsed_s=self._elapsed_s(), best_us=best_us)

    def _next(self) -> Candidate | None:
        """Return the next config to screen, or None once the budget is spent. One config is always tried."""
        while not self._history.latest or self._spent() < 1:
            if self._sink.interrupted():
                raise Interrupted
            self._pipeline.fill()
            self._report_progress("searching")
            if self._pipeline.drained:
                break
            if self._pipeline.waiting_for_compilers and self._elapsed_s() < self._ahead_until_s and self._check_ahead():
                continue
            if candidate := self._pipeline.take():
                return candidate
        return self._pipeline.take_overdue(required_only=self._elapsed_s() > self._most_s)

    def _check_ahead(self) -> bool:
        """Give a likely finalist its checks while the compilers work, and return whether there was one.

        A failure may cost a timeout or a worker, so after one nothing more is checked early.
        """
        if self._worker.precomputing or not (leader := self._finals.unchecked_leader()):
            return False
        began_s = self._worker.now_s()
        if not self._finals.verify(leader):
            self._most_s, self._ahead_until_s = self._most_s + self._worker.now_s() - began_s, 0.0
        self._worker.unload(leader)
        return True

    def _screen(self, candidate: Candidate) -> None:
        worker, best_us = self._worker, self._history.best_us or math.inf
        began_screen_s = worker.now_s()
        try:
            screened = worker.screen(candidate)
            if not self._request.configs and (trial := self._history.repeats(candidate, screened.fingerprint)):
                worker.unload(candidate)
                self._pipeline.sampler.tell(candidate, self._history.score_of(trial))
                return
            self._warm_up(candidate)
            began_s = worker.now_s()
            samples_us = screen_samples_us(worker, candidate, self._mode.screen_burst_s, best_us)
            sample_s = (worker.now_s() - began_s) / len(samples_us)
            energy = self._energy(candidate) if min(samples_us) <= _WORTH_ITS_ENERGY * best_us else None
        except Fault as fault:
            self._history.failed(candidate, "screen", fault)
            # A hang must not leave the other configs untried. A stated budget yields only while nothing has passed.
            if (
                fault.status == "timeout"
                and self._free_timeouts
                and (best_us == math.inf or not self._request.budget.seconds)
            ):
                self._most_s += worker.now_s() - began_screen_s
                self._free_timeouts -= 1
        else:
            if best_us == math.inf:  # most probes are the same for every config
                worker.precompute_checks([candidate])
            if min(samples_us) < best_us:
                self._sample_s = sample_s
            self._history.passed(candidate, "screen", samples_us, energy=energy, **screened.trial_fields)
            self._history.remember(candidate, screened.fingerprint)
        worker.unload(candidate)
        self._pipeline.sampler.tell(candidate, self._history.score(candidate))

    def _energy(self, candidate: Candidate) -> Energy | None:
        """Measure a config's energy once, if the objective needs it."""
        if (objective := self._request.objective) == "time":
            return None
        return energy_of([take_sample(self._worker, candidate, self._mode.playoff_burst_s, objective)])

    def _at_full_clock(self) -> bool:
        """Bursts settle at a lower clock, by the power that they draw, so theirs says nothing."""
        return not self._mode.screen_burst_s and self._worker.device.kind == "gpu" and self._worker.at_full_clock()

    def _warm_up(self, candidate: Candidate) -> None:
        """Run the config for a moment if the device was idle: low clocks would make the first configs look slow."""
        cold, until_s = self._worker.now_s() > self._warm_until_s, self._worker.now_s() + _WARM_UP_S
        for runs in itertools.count() if cold else ():
            if self._worker.now_s() >= until_s or (runs >= _LEAST_WARM_UP_RUNS and self._at_full_clock()):
                break
            sample_us(self._worker, candidate, self._mode.screen_burst_s)
            self._pipeline.fill()
        self._warm_until_s = math.inf
