"""Estimates what a tile that no tuned problem has timed might save on an untuned one.

Leaving tuned problems out cannot show that, since they share their tiles. But a config whose estimate lies far above
the roofline of their best ones fits its problem badly, and most large slowdowns are of that kind.
"""

import statistics
from collections.abc import Mapping

from tilewright.kernels.catalog import AnyProblem

_USUAL = 1.1  # an estimate over the roofline that the best config may well have too; measured on an H100's GEMMs


class Headroom:
    def __init__(self, least_us: Mapping[AnyProblem, float]) -> None:
        """`least_us` has the best estimate on each tuned problem that has any."""
        self._flops_per_us = max((each.flops / time_us for each, time_us in least_us.items()), default=0) or 1
        self._bytes_per_us = max((each.moved_bytes / time_us for each, time_us in least_us.items()), default=1)
        above_us = [time_us - self._roofline_us(each) for each, time_us in least_us.items()]
        self._overhead_us = max(0.0, statistics.median(above_us)) if above_us else None

    def at(self, problem: AnyProblem, estimate_us: float) -> float:
        """Return the share by which a config's estimate is unusually long. It is 0 for a config without one."""
        if not estimate_us or self._overhead_us is None:
            return 0.0
        return max(0.0, estimate_us / (_USUAL * (self._roofline_us(problem) + self._overhead_us)) - 1)

    def _roofline_us(self, problem: AnyProblem) -> float:
        arithmetic_us, memory_us = problem.flops / self._flops_per_us, problem.moved_bytes / self._bytes_per_us
        return float((arithmetic_us**4 + memory_us**4) ** 0.25)  # a soft maximum
