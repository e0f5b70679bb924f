"""Many results at once: a sweep's total, and two sets of results side by side."""

from typing import Literal

from pydantic import Field

from tilewright.kernels.catalog import AnyProblem
from tilewright.kernels.device import Label
from tilewright.protocol.jobs import Budget, Cache, Request, State
from tilewright.protocol.results import ConfigValues, Interval, Message

DEFAULT_TOLERANCE = 0.05

Verdict = Literal["slower", "failed", "faster", "same", "inconclusive"]


class SweepLine(Message):
    job_id: int
    state: State
    problem: AnyProblem
    count: int
    kernel: str | None
    median_us: float | None
    baseline: str | None
    baseline_us: float | None
    speedup: float | None
    share: float | None = Field(description="Its part of the sweep's `total_us`, 0 to 1.")


class SweepSummary(Message):
    """Times are weighted by the counts. The figures after `total_us` cover the lines that have a baseline too."""

    id: int
    name: str
    lines: list[SweepLine]
    total_us: float | None = Field(description="Of the lines that have a winner.")
    compared: int = Field(description="How many lines have both a winner and a baseline.")
    compared_us: float | None
    baseline_us: float | None
    speedup: float | None = Field(description="`baseline_us` over `compared_us`.")
    faster_of_both_us: float | None = Field(description="With the vendor library wherever that is faster.")


class RetestRequest(Request):
    """Check and time the stored winners of a device model again, as a new sweep."""

    device: Label | None = Field(None, description="May be left out while one device model is known.")
    sweep_id: int | None = Field(None, description="Only the winners of this sweep.")
    name: Label = "retest"
    budget: Budget = Budget(seconds=4)


class Reading(Message):
    job_id: int
    kernel: str
    config: ConfigValues
    median_us: float
    interval_us: Interval
    baseline_us: float | None
    environment_id: int


class Change(Message):
    problem: AnyProblem
    cache: Cache
    before: Reading | None
    after: Reading | None
    verdict: Verdict
    ratio: float | None = Field(None, description="The time after over the time before.")
    ratio_interval: tuple[float, float] | None = Field(None, description="95% sure for all the changes at once.")
    note: str | None = None


class Comparison(Message):
    before: str
    after: str
    tolerance: float
    changes: list[Change] = Field(description="Regressions first.")
    verdicts: dict[Verdict, int]
    mean_ratio: float | None = Field(description="The geometric mean.")
    regressed: bool = Field(description="Whether any problem is `slower` or `failed`.")
