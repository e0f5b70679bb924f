"""Chooses the winner among screened configs: a playoff, all the checks, then fresh samples beside the baselines."""

import itertools
import logging
import random
from collections.abc import Sequence

from tilewright.protocol.fleet import Outcome
from tilewright.protocol.jobs import JobOptions
from tilewright.protocol.trials import Baseline, Conditions, as_log
from tilewright.runners.candidate import Candidate
from tilewright.runners.faults import Fault
from tilewright.runners.tuning.ceiling_check import CeilingCheck
from tilewright.runners.tuning.extra_finalists import extra_finalists, why_no_winner
from tilewright.runners.tuning.rounds_and_bursts import TimingMode
from tilewright.runners.tuning.timing_samples import Sample, energy_of, take_sample
from tilewright.runners.tuning.timing_statistics import Estimate, StoppingRule
from tilewright.runners.tuning.trial_history import TrialHistory
from tilewright.runners.tuning.worker_client import Subject, WorkerClient
from tilewright.runners.worker.finalist_checks import Verified

_log = logging.getLogger(__name__)

_CLOSE = 1.3  # within this factor of the leader, a config joins the playoff, and a finalist may still win
_SLOWEST_FINALIST = 4.0
_WIDE_INTERVAL = 0.02

_Samples = dict[Subject, list[Sample]]


class Finals:
    """Takes a job from its screened configs to its outcome."""

    def __init__(self, worker: WorkerClient, history: TrialHistory, request: JobOptions) -> None:
        """One finalist, or every config that the request names, is always checked in full and timed ten times."""
        self._worker, self._history, self._everyone = worker, history, bool(request.configs)
        self._random, self._ceilings = random.Random(request.seed), CeilingCheck(worker, request)
        self._mode = TimingMode.of(request)
        self._objective = request.objective
        self._rechecked: set[Subject] = set()
        self.warnings: list[str] = []
        self._verified: dict[Candidate, Verified] = {}
        self._set_aside, self._last_checks_s = 0, 0.0

    def unchecked_leader(self) -> Candidate | None:
        """Return a likely finalist that has not had its checks, for checking during the search."""
        leaders = self._within(self._history.ranking()[: self._mode.finalists], _CLOSE)
        return next((each for each in leaders if each not in self._verified), None)

    def check_only(self) -> Outcome:
        """Name as the winner the fastest config that passes every check, with its screened time."""
        while ranking := self._history.ranking():
            if self.verify(ranking[0]) and (samples := self._screened_samples(ranking[0])):
                too_fast = self._ceilings.objection(_time(samples).median_us)
                return Outcome(
                    state="done",
                    winner=self._pass(ranking[0], samples),
                    conditions=Conditions(noisy=[too_fast]) if too_fast else None,
                    ceilings=self._ceilings.measured_again,
                )
        return self._no_winner()

    def _screened_samples(self, candidate: Candidate) -> list[Sample]:
        """Return the samples of a config's screen, or a new one if the objective needs its power too."""
        if self._objective == "time":
            return list(map(Sample, self._history.latest[candidate].samples_us))
        return self._rounds([candidate], StoppingRule(1, 0, 0), self._mode.playoff_burst_s).get(candidate, [])

    def run(self, seconds: float) -> Outcome:
        """Check and time the fastest configs for about `seconds`, and name the winner."""
        self._seconds, self._deadline_s = seconds, self._worker.now_s() + seconds
        self._rounds_s = min(self._mode.rounds_s, seconds / 3)
        baselines = None
        while self._history.ranking():
            if finalists := self._finalists():
                baselines = self._baselines() if baselines is None else baselines
                samples = self._final_rounds([*finalists, *baselines])
                if samples and not self._recheck_too_fast(finalists, samples):
                    return self._outcome(samples, baselines)
        return self._no_winner()

    def _final_rounds(self, subjects: Sequence[Subject]) -> _Samples:
        mode = self._mode
        if mode.heating_s:
            subjects = list(self._rounds(subjects, StoppingRule(1, mode.heating_s, mode.heating_s), mode.final_burst_s))
        if not subjects:
            return {}
        self._worker.start_monitor(mode.heating_s > 0)
        left_s = max(self._deadline_s - self._worker.now_s(), self._rounds_s / 2)
        return self._rounds(
            subjects, StoppingRule(mode.least_rounds, mode.rounds_s, left_s, mode.noise), mode.final_burst_s
        )

    def _recheck_too_fast(self, finalists: Sequence[Candidate], samples: _Samples) -> bool:
        """Return whether the rounds must be repeated, since a finalist's time is past a ceiling for the first time.

        Such a finalist is also timed on inputs that it has never seen, and dropped if it is much slower there.
        """
        fresh = (each for each in finalists if each not in self._rechecked)
        suspects = [each for each in fresh if self._ceilings.objection(_time(samples[each]).median_us)]
        for candidate in suspects:
            self._rechecked.add(candidate)
            try:
                self._worker.time_on_new_inputs(candidate)
            except Fault as fault:
                self._drop(candidate, fault)
        return bool(suspects)

    def _finalists(self) -> list[Candidate]:
        if self._everyone:
            return list(filter(self.verify, self._history.ranking()))
        self._precompute_checks(self._history.ranking())
        ranked = self._playoff()
        self._precompute_checks(ranked)
        finalists = self._qualify(ranked)
        spares = extra_finalists(self._history, finalists) if finalists else []
        return [*finalists, *[spare for spare in spares if not self._short_of_time() and self.verify(spare)]]

    def _precompute_checks(self, ranked: Sequence[Candidate]) -> None:
        self._worker.precompute_checks(each for each in ranked[: self._mode.finalists] if each not in self._verified)

    def _short_of_time(self) -> bool:
        """Return whether checking one more would cut into the rounds. It takes less, as its references are made."""
        return self._worker.now_s() + self._last_checks_s / 2 > self._deadline_s - self._rounds_s

    def _playoff(self) -> list[Candidate]:
        """Rank the close configs again side by side, since screened times are few and from different moments."""
        ranking = self._history.ranking()
        close = self._within(ranking[: self._mode.playoff], _CLOSE)
        if len(close) <= self._mode.finalists:
            return ranking
        samples = self._rounds(close, StoppingRule(3, 0.1, self._seconds / 8, noise=0.01), self._mode.playoff_burst_s)
        ranked = sorted((each for each in close if each in samples), key=lambda c: self._score(samples[c]).median_us)
        return [*ranked, *(each for each in self._history.ranking() if each not in samples)]

    def _within(self, ranked: Sequence[Candidate], factor: float) -> list[Candidate]:
        scores = [self._history.score(candidate) or 0.0 for candidate in ranked]
        return [each for each, score in zip(ranked, scores, strict=True) if score <= factor * scores[0]]

    def _score(self, samples: Sequence[Sample]) -> Estimate:
        return Estimate.of([each.score(self._objective) for each in samples])

    def _qualify(self, ranked: Sequence[Candidate]) -> list[Candidate]:
        """Return the first few that pass every check. When one fails, the next moves up."""
        finalists: list[Candidate] = []
        for candidate in ranked:
            if finalists:
                # When time is short, only a close runner-up is still worth its checks.
                most, factor = (2, _CLOSE) if self._short_of_time() else (self._mode.finalists, _SLOWEST_FINALIST)
                if self._worker.now_s() > self._deadline_s:
                    break
                if len(finalists) >= most or candidate not in self._within([finalists[0], candidate], factor):
                    break
            if self.verify(candidate):
                finalists.append(candidate)
        return finalists

    def verify(self, candidate: Candidate) -> bool:
        if candidate in self._verified:
            return True
        began_s = self._worker.now_s()
        try:
            verified = self._worker.verify(candidate)
        except Fault as fault:
            self._drop(candidate, fault)
            return False
        self._last_checks_s = self._worker.now_s() - began_s
        if not self._history.demands.met_by(verified.repeatable, verified.max_error):  # more runs have told more
            self._history.passed(
                candidate, "screen", self._history.latest[candidate].samples_us, **verified.trial_fields
            )
            return False
        self._verified[candidate] = verified
        return True

    def _drop(self, subject: Subject, fault: Fault) -> None:
        if isinstance(subject, Candidate):
            self._history.failed(subject, "final", fault)
            self._worker.unload(subject)
        else:
            _log.warning("the baseline %s failed: %s", subject, fault.message)
            self.warnings.append(as_log(f"a baseline is left out, since it failed: {fault.message}"))

    def _baselines(self) -> dict[str, float | None]:
        began_s = self._worker.now_s()
        try:
            return self._worker.baselines()
        except Fault as fault:
            self._drop("library", fault)
            return {}
        finally:  # loading a vendor's library can take seconds, which must not come out of the samples
            self._deadline_s += self._worker.now_s() - began_s

    def _rounds(self, subjects: Sequence[Subject], rule: StoppingRule, burst_s: float) -> _Samples:
        """Take one sample of each subject in every round, in a new order, so that drift falls on all alike.

        Empty if a config fails: the others' samples would span two workers, and the next config moves up.
        """
        order, began_s = list(subjects), self._worker.now_s()
        samples: _Samples = {subject: [] for subject in order}
        steady: list[bool] = []
        scores: dict[Subject, list[float]] = {subject: [] for subject in order}
        while not rule.met(list(scores.values()), self._worker.now_s() - began_s):
            self._random.shuffle(order)
            for subject in list(order):
                try:
                    samples[subject].append(take_sample(self._worker, subject, burst_s, self._objective))
                    scores[subject].append(samples[subject][-1].score(self._objective))
                except Fault as fault:
                    self._drop(subject, fault)
                    if isinstance(subject, Candidate):
                        return {}
                    order.remove(subject)
                    del samples[subject], scores[subject]
            steady.append(not self._worker.throttled())
        if sum(steady) < rule.least_rounds:
            steady = [True] * len(steady)
        self._set_aside = steady.count(False)
        return {subject: list(itertools.compress(own, steady)) for subject, own in samples.items()}

    def _pass(self, candidate: Candidate, samples: Sequence[Sample]) -> int:
        fields = self._verified[candidate].trial_fields | {"energy": energy_of(samples)}
        return self._history.passed(candidate, "final", [each.time_us for each in samples], **fields)

    def _outcome(self, samples: _Samples, baselines: dict[str, float | None]) -> Outcome:
        estimates = {subject: self._score(own) for subject, own in samples.items()}
        ranked = sorted((each for each in samples if isinstance(each, Candidate)), key=lambda c: estimates[c].median_us)
        best = estimates[ranked[0]]
        conditions = self._flagged(self._worker.conditions(), best, _time(samples[ranked[0]]))
        numbers = {candidate: self._pass(candidate, samples[candidate]) for candidate in ranked}
        return Outcome(
            state="done",
            winner=numbers[ranked[0]],
            ties=[numbers[candidate] for candidate in ranked[1:] if best.ties(estimates[candidate])],
            baselines=[_baseline(name, samples[name], ratio) for name, ratio in baselines.items() if name in samples],
            conditions=conditions,
            ceilings=self._ceilings.measured_again,
        )

    def _flagged(self, conditions: Conditions, best: Estimate, time: Estimate) -> Conditions:
        noisy = [*filter(None, [self._ceilings.objection(time.median_us)]), *conditions.noisy]
        if best.noise > _WIDE_INTERVAL:
            noisy.append(f"the median is known only to ±{best.noise:.0%}")
        if self._set_aside:
            noisy.append(f"rounds set aside for a much reduced clock: {self._set_aside}")
        return conditions.model_copy(update={"noisy": noisy})

    def _no_winner(self) -> Outcome:
        return Outcome(state="done", reason=why_no_winner(self._history))


def _time(samples: Sequence[Sample]) -> Estimate:
    return Estimate.of([each.time_us for each in samples])


def _baseline(name: str, samples: Sequence[Sample], error_ratio: float | None) -> Baseline:
    times = {"samples_us": [each.time_us for each in samples], **vars(_time(samples))}
    return Baseline(name=name, energy=energy_of(samples), error_ratio=error_ratio, **times)
