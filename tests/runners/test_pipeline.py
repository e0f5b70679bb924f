from concurrent.futures import Future

import pytest

from tests.support.simulation import SimulatedRig
from tilewright.runners.faults import Fault


class SlowToCompile(SimulatedRig):
    """The first config that is asked for is the fastest, and still compiling when the budget ends."""

    compile_width, first = 4, None

    def compile(self, candidate):
        if self.first is None:
            self.first, self.times_us[candidate.config["ID"]] = candidate, 50
        return Future() if candidate == self.first else super().compile(candidate)

    def compiled(self, candidate):
        return False


def test_a_short_budget_waits_for_the_most_promising_config():
    rig = SlowToCompile([100] * 500)
    tuning = rig.tune(budget={"seconds": 0.2})
    assert tuning.winner.config == rig.first.config
    assert len(tuning.last_by("ID")) == 2  # the budget went on warming up the other


class Hanging(SimulatedRig):
    """The first `hangs` configs each take 20 s to time out."""

    hangs = 2

    def screen(self, candidate):
        if self.hangs:
            self.hangs -= 1
            self.clock_s += 20
            raise Fault("timeout", "planted")
        return super().screen(candidate)


@pytest.mark.parametrize("budget", [{}, {"seconds": 5}])
def test_hangs_do_not_use_up_the_budget_of_the_correct_config(budget):
    assert Hanging([100] * 3).tune(budget=budget).winner


def test_a_family_that_always_hangs_still_ends():
    rig = Hanging([100] * 50)
    rig.hangs = 50
    assert len(rig.tune().trials) == 9
