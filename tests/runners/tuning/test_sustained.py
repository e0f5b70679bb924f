"""Sustained timing: bursts of calls, interleaved, and checked like any other run."""

from tests.support.simulation import SimulatedWorker
from tests.support.tuning import Tuning
from tests.zoo.specimens import FAULTY, UNUSUAL


class PowerBound(SimulatedWorker):
    """Config 0 is the faster in a single call, but draws so much power that a long burst of it is slower."""

    def __init__(self):
        super().__init__([100, 104], noise=0.002)
        self.bursts = []

    def sustained_us(self, subject, seconds):
        time_us = self.sample_us(subject)
        self.clock_s += seconds
        self.bursts.append((self.sampled[-1], seconds))
        return time_us * (1.2 if self.sampled[-1] == 0 and seconds > 0.02 else 1)


def test_the_winner_under_load_is_not_the_winner_of_single_calls():
    assert PowerBound().tune().winner.config["ID"] == 0
    assert PowerBound().tune(cache="sustained").winner.config["ID"] == 1


def test_finalists_and_baselines_take_turns_after_a_second_of_load():
    worker = PowerBound()
    tuning = worker.tune(cache="sustained")
    finals = [subject for subject, seconds in worker.bursts if seconds == worker.bursts[-1][1]]
    assert all(set(finals[start : start + 3]) == {0, 1, "vendor"} for start in range(0, len(finals), 3))
    assert (len(finals) - 3 * len(tuning.winner.samples_us)) * worker.bursts[-1][1] >= 0.9


def test_a_kernel_with_several_launches_is_timed_and_checked_in_bursts(worker):
    specimen = next(each for each in UNUSUAL if each.name == "dot-atomic")
    kernel = specimen.spec(worker.device.language)
    winner = Tuning(worker, specimen.problem, kernel=kernel, cache="sustained", check_only=True).winner
    assert "timed runs" in winner.checks
    assert len(winner.samples_us) > 1


def test_an_operand_that_is_updated_in_place_may_drift_within_a_burst(worker):
    problem = {"op": "elementwise", "expr": "y += x", "shape": 1000}
    assert Tuning(worker, problem, budget={"trials": 1}, cache="sustained", check_only=True).winner


def test_a_kernel_that_fails_within_a_burst_does_not_win(worker):
    specimen = next(each for each in FAULTY if each.name == "gemm-works_once")
    tuning = Tuning(worker, specimen.problem, kernel=specimen.spec(worker.device.language), cache="sustained")
    assert tuning.winner is None
    assert tuning.trials[-1].failure.check == "timed runs"
