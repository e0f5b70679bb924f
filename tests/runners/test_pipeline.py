from concurrent.futures import Future

from tests.support.simulation import SimulatedRig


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
