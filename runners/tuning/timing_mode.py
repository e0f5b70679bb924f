"""How long each stage of a job samples: one call at a time, or in bursts of calls for sustained timing."""

from dataclasses import dataclass

from tilewright.protocol.jobs import Cache
from tilewright.runners.tuning.worker_client import Subject, WorkerClient


@dataclass(frozen=True)
class TimingMode:
    """A burst of 0 seconds is a single call."""

    screen_burst_s: float = 0.0
    playoff_burst_s: float = 0.0
    final_burst_s: float = 0.0
    heating_s: float = 0.0  # of load before the finals' samples count
    finals_s: float = 2.0  # that the search leaves for the finals, besides the time of references and samples
    finalists: int = 5
    least_rounds: int = 10

    @classmethod
    def of(cls, cache: Cache) -> "TimingMode":
        return _SUSTAINED if cache == "sustained" else cls()


# Six samples are the fewest whose range is a 95% interval of the median.
_SUSTAINED = TimingMode(0.004, 0.03, 0.12, heating_s=1.0, finals_s=6.0, finalists=3, least_rounds=6)


def sample_us(worker: WorkerClient, subject: Subject, burst_s: float) -> float:
    """Take one sample of a config or a baseline: a single call, or the mean of the calls late in a burst."""
    return worker.sustained_us(subject, burst_s) if burst_s else worker.sample_us(subject)
