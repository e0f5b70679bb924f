"""One job on one device: search and screen within the budget, then the finals."""

import math
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, Literal, Protocol

from tilewright.kernels.family import Family
from tilewright.protocol.fleet import Outcome
from tilewright.protocol.jobs import DEFAULT_SECONDS, JobRequest
from tilewright.protocol.results import Progress, Trial
from tilewright.runners.candidate import Candidate
from tilewright.runners.faults import Fault, Interrupted
from tilewright.runners.finals import Finals
from tilewright.runners.job_setup import Setup
from tilewright.runners.ledger import Ledger
from tilewright.runners.rig import Rig
from tilewright.runners.search import STRATEGIES, Field
from tilewright.runners.statistics import screened_enough

_WARM_UP_S = 0.25
_FINALS_S = 2.0
_FINALS_SAMPLES = 100
_CHEAP_CHECKS = ["float64 reference", "poisoned outputs", "NaN halos", "canaries", "inputs unchanged", "timed runs"]


class Sink(Protocol):
    """Where a job's evidence goes."""

    progress: Progress | None

    def record(self, trial: Trial) -> int: ...

    def interrupted(self) -> bool: ...


class Tuner:
    def __init__(
        self, rig: Rig, request: JobRequest, families: Sequence[Family[Any]], sink: Sink, earlier: Sequence[Trial] = ()
    ) -> None:
        self._rig, self._request, self._sink = rig, request, sink
        self._began_s = rig.now_s() - max((trial.elapsed_s for trial in earlier), default=0.0)
        budget = request.budget
        self._most_trials = budget.trials or math.inf
        self._most_s = budget.seconds or (math.inf if budget.trials else DEFAULT_SECONDS)
        self._ledger = Ledger(sink.record, self._elapsed_s)
        self._warm = request.check_only
        self._preparing_s = self._sample_s = 0.0
        self._ahead: dict[Candidate, Future[bytes | None]] = {}
        fields = [Field(family, request.problem, rig.device, request.seed) for family in families]
        self._search = STRATEGIES[request.search](fields, request.seed)
        present = {(field.family.name, field.family.digest): field.family for field in fields if field.size}
        for trial in earlier:
            if family := present.get((trial.kernel, trial.kernel_digest)):
                self._ledger.restore(Candidate(family, trial.config), trial)
        for candidate in self._ledger.latest:
            self._search.tell(candidate, self._ledger.time_us(candidate))

    def run(self) -> Outcome:
        request = self._request
        if not self._search.size:
            return Outcome(state="failed", reason=f"no config is legal for {request.problem} on this device")
        self._rig.begin(Setup(request.problem, request.cache == "cold", request.seed, request.kernel_timeout_s))
        try:
            self._tell_progress("preparing")
            self._look_ahead()
            began_s = self._rig.now_s()
            self._rig.prepare()
            self._preparing_s = self._rig.now_s() - began_s
            while candidate := self._next():
                self._screen(candidate)
            self._rig.stop_compiling()
            self._tell_progress("finals")
            finals = Finals(self._rig, self._ledger, self._finals_s(), request.seed)
            return finals.check_only() if request.check_only else finals.run()
        finally:
            self._rig.end()

    def _elapsed_s(self) -> float:
        return self._rig.now_s() - self._began_s

    def _finals_s(self) -> float:
        """What the finals want: time for the other cases' references, and for their samples."""
        references_s = self._preparing_s * len(self._request.problem.cases())
        return min(_FINALS_S + references_s + _FINALS_SAMPLES * self._sample_s, self._most_s / 2)

    def _spent(self) -> float:
        """The share of the search's budget that is used."""
        by_trials = len(self._ledger.latest) / min(self._most_trials, self._search.size)
        return max(by_trials, self._elapsed_s() / (self._most_s - self._finals_s()))

    def _tell_progress(self, phase: Literal["preparing", "searching", "finals"]) -> None:
        fraction = 0.9 if phase == "finals" else 0.9 * min(1.0, self._spent())
        best_us = self._ledger.best_us
        self._sink.progress = Progress(phase=phase, fraction=fraction, elapsed_s=self._elapsed_s(), best_us=best_us)

    def _look_ahead(self) -> None:
        """Keep the compilers busy."""
        while len(self._ahead) < min(self._rig.compile_width, self._most_trials - len(self._ledger.latest)):
            if not (candidate := self._search.ask()):
                return
            self._ahead[candidate] = self._rig.compile(candidate)

    def _next(self) -> Candidate | None:
        """The first config that is compiled. However short the budget, one is tried."""
        while not self._ledger.latest or self._spent() < 1:
            if self._sink.interrupted():
                raise Interrupted
            self._look_ahead()
            self._tell_progress("searching")
            if not self._ahead:
                break
            compiled = wait(self._ahead.values(), timeout=0.05, return_when=FIRST_COMPLETED).done
            for candidate, binary in self._ahead.items():
                if binary in compiled:
                    del self._ahead[candidate]
                    return candidate
        return None

    def _screen(self, candidate: Candidate) -> None:
        rig, best_us = self._rig, self._ledger.best_us or math.inf
        samples_us: list[float] = []
        try:
            entered = rig.screen(candidate)
            self._warm_up(candidate)
            began_s = rig.now_s()
            while not screened_enough(samples_us, best_us):
                samples_us.append(rig.sample_us(candidate))
        except Fault as fault:
            self._ledger.failed(candidate, "screen", fault)
        else:
            if min(samples_us) < best_us:
                self._sample_s = (rig.now_s() - began_s) / len(samples_us)
            errors = (
                {"error_ratio": entered.errors.ratio, "max_error": entered.errors.absolute} if entered.errors else {}
            )
            resources = {"registers": entered.registers, "shared_bytes": entered.shared_bytes}
            self._ledger.passed(candidate, "screen", samples_us, checks=_CHEAP_CHECKS, **errors, **resources)
        rig.leave(candidate)
        self._search.tell(candidate, self._ledger.time_us(candidate))

    def _warm_up(self, candidate: Candidate) -> None:
        """An idle device takes a while to reach its clocks, and would make the first configs look slow."""
        until_s = self._rig.now_s() + _WARM_UP_S
        while not self._warm and self._rig.now_s() < until_s:
            self._rig.sample_us(candidate)
        self._warm = True
