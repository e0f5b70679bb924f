"""Tuning for energy: on a simulated device, on a counter that moves in steps, and on a GPU."""

import time

import pytest

from tests.support.kernels import H100, shared_worker
from tests.support.simulation import SimulatedWorker
from tests.support.tuning import Tuning
from tilewright.kernels.errors import InvalidInput
from tilewright.protocol.jobs import JobRequest
from tilewright.runners.backends.power import PowerWindow

DOT = {"op": "dot", "n": 2**24}


class Metered(SimulatedWorker):
    """Config 0 is the fastest, 1 has the least energy-delay product, 2 the least energy, and 3 is far too slow."""

    def __init__(self, **options):
        super().__init__([100, 105, 130, 400], noise=0.002, **options)
        self.metered = set()

    def sustained_us(self, subject, seconds):
        self.clock_s += seconds
        return self.sample_us(subject)

    def time_and_power(self, subject, seconds):
        time_us = self.sustained_us(subject, seconds)
        self.metered.add(self.sampled[-1])
        return time_us, {0: 600, 1: 450, 2: 330, 3: 300, "vendor": 500}[self.sampled[-1]]


@pytest.mark.parametrize(("objective", "winner"), [("time", 0), ("edp", 1), ("energy", 2)])
@pytest.mark.parametrize("check_only", [False, True])
def test_each_objective_has_its_own_winner(objective, winner, check_only):
    tuning = Metered().tune(objective=objective, check_only=check_only)
    assert tuning.winner.config["ID"] == winner
    assert (tuning.winner.energy is None) == (objective == "time")


def test_the_evidence_has_energy_with_its_interval_and_slow_configs_are_not_metered():
    worker = Metered()
    tuning = worker.tune(objective="energy", search="exhaustive")
    energy, (baseline,) = tuning.winner.energy, tuning.outcome.baselines
    assert energy.interval_uj[0] < energy.median_uj < energy.interval_uj[1]
    assert (energy.median_uj, energy.median_edp) == pytest.approx((130 * 330, 130**2 * 330), rel=0.01)
    assert (tuning.winner.median_us, baseline.energy.median_uj) == pytest.approx((130, 110 * 500), rel=0.01)
    assert worker.metered == {0, 1, 2, "vendor"}


def test_a_wrong_config_does_not_win_by_its_energy():
    assert Metered(wrong=[2]).tune(objective="energy").winner.config["ID"] == 1


def test_a_device_without_a_counter_is_refused():
    request = JobRequest(problem=DOT, objective="edp")
    with pytest.raises(InvalidInput, match="cannot measure energy"):
        request.families(request.problem, H100)
    assert request.families(request.problem, H100.model_copy(update={"features": ("energy",)}))


def test_power_is_read_between_the_steps_of_the_counter(monkeypatch):
    """The counter moves every 100 ms, at 400 W. Its first step still holds idle time. Each reading takes 2 ms."""
    clock_s = [0.037]
    monkeypatch.setattr(time, "perf_counter", lambda: clock_s[0])

    def read_mj():
        clock_s[0] += 0.002
        return max(0, 40_000 * int(clock_s[0] * 10) - 25_000)

    def power_w(seconds):
        until_s = clock_s[0] + seconds
        with PowerWindow(read_mj) as window:
            while clock_s[0] < until_s:
                time.sleep(0.001)
        return window.power_w

    assert power_w(0.32) == pytest.approx(400, rel=0.02)
    assert power_w(0.01) is None


@pytest.mark.gpu
def test_a_gpu_reports_a_plausible_power():
    tuning = Tuning(shared_worker("cuda"), DOT, objective="energy", budget={"trials": 1}, check_only=True)
    assert 20 < tuning.winner.energy.power_w < 1500
