"""Compares a time with the device's ceilings. One that is past them means a wrong ceiling, count or kernel."""

from tilewright.protocol.jobs import JobOptions, JobRequest
from tilewright.protocol.roofline import Ceilings, Roofline
from tilewright.runners.tuning.worker_client import WorkerClient

_CLEARLY_PAST = 1.1


class CeilingCheck:
    def __init__(self, worker: WorkerClient, request: JobOptions) -> None:
        self._worker, self._request = worker, request
        self.measured_again: Ceilings | None = None

    def objection(self, time_us: float) -> str | None:
        """Return why a time is too good, if it still is once the ceilings have been measured again.

        They are measured when a runner starts, and read low if the machine is busy just then.
        """
        if self._excess(time_us) and not self.measured_again:
            self.measured_again = self._worker.ceilings(again=True)
        return self._excess(time_us)

    def _excess(self, time_us: float) -> str | None:
        if not isinstance(self._request, JobRequest):  # a Triton call does not say how much work it does
            return None
        rates = Roofline.of(self._request.problem, time_us, self._worker.known_ceilings)
        if self._request.cache != "cold" or not rates.share or rates.share <= _CLEARLY_PAST:
            return None
        return (
            f"the time is past the device's {rates.bound} ceiling, at {rates.share:.0%}, also when both are measured "
            "again: the kernel skips work that the problem counts, or the machine is busy"
        )
