"""A cold time past the device's ceiling is measured again, then refused or flagged."""

from tests.support.simulation import SimulatedWorker
from tilewright.protocol.roofline import Ceilings
from tilewright.runners.faults import Fault


def memory_that_takes(time_us):
    """Ceilings at which the simulated problem's 12 bytes take so long."""
    return Ceilings(read_gb_s=0.012 / time_us, traffic_gb_s=0.012 / time_us, tflop_s={"f32": 1})


class Bounded(SimulatedWorker):
    def __init__(self, first_us, again_us, remembering=()):
        super().__init__([50, 110], noise=0.01)
        self.known_ceilings, self._again_us, self._remembering = memory_that_takes(first_us), again_us, remembering

    def ceilings(self, again):
        self.known_ceilings = memory_that_takes(self._again_us)
        return self.known_ceilings

    def time_on_new_inputs(self, candidate):
        if candidate.config["ID"] in self._remembering:
            raise Fault("wrong", "remembers", "time on new inputs")


def test_a_ceiling_that_was_measured_on_a_busy_machine_is_replaced():
    outcome = Bounded(first_us=100, again_us=40).tune().outcome
    assert outcome.ceilings == memory_that_takes(40)
    assert not outcome.conditions.noisy


def test_a_time_that_stays_past_the_ceiling_is_flagged():
    (flag,) = Bounded(first_us=100, again_us=100).tune().outcome.conditions.noisy
    assert "past the device's memory ceiling" in flag


def test_a_config_that_is_past_it_only_on_known_inputs_is_refused():
    tuning = Bounded(first_us=100, again_us=100, remembering=[0]).tune()
    assert tuning.winner.config["ID"] == 1
    assert tuning.last_by("ID")[0].status == "wrong"


def test_a_warm_time_may_be_past_the_ceiling():
    outcome = Bounded(first_us=100, again_us=100).tune(cache="warm").outcome
    assert (outcome.ceilings, outcome.conditions.noisy) == (None, [])
