"""The messages of a lookup: which config to run, with its evidence."""

from datetime import datetime
from typing import Literal, Self

from pydantic import Field, model_validator

from tilewright.kernels.catalog import AnyProblem
from tilewright.kernels.device import Label
from tilewright.protocol.fleet import Environment
from tilewright.protocol.jobs import Budget, Cache, Demands, JobOptions, Winner, WrittenProblem
from tilewright.protocol.objectives import Objective, under_load
from tilewright.protocol.trials import Message

MAX_LOOKUPS = 1000


class Question(Demands):
    """The options of a lookup, without its problem."""

    device: Label | None = Field(None, description="May be left out while one device model is known.")
    cache: Cache = "cold"
    objective: Objective = Field("time", description="Results for one objective never answer for another.")
    kernel: Label | None = Field(None, description="Consider this kernel alone.")
    built_in: bool = Field(False, description="Leave users' kernels out.")
    exact: bool = Field(False, description="Borrow nothing from neighbouring problems.")

    _under_load = model_validator(mode="before")(under_load)


class Lookups(Question):
    problems: list[WrittenProblem] = Field(min_length=1, max_length=MAX_LOOKUPS)
    queue_misses: bool = Field(False, description="Tune each problem that has no fresh, exact result, once.")
    check_borrowed: bool = Field(False, description="Queue a job that checks each nearest match on its problem.")
    budget: Budget = Field(Budget(), description="Of the jobs that `queue_misses` makes.")
    other_lengths: bool = Field(False, description="Add the winners of the problems that differ only in their lengths.")

    @model_validator(mode="after")
    def _one_kind_of_job(self) -> Self:
        if self.queue_misses and self.check_borrowed:
            raise ValueError("ask for either queue_misses or check_borrowed, not both")
        return self


class Best(Winner):
    """The answer to a lookup."""

    match: Literal["exact", "nearest"]
    measured_on: AnyProblem
    verified: bool = Field(description="Whether it was checked on this very problem.")
    stale: bool = Field(description="Whether the kernel's source or the device's environment has changed since.")
    stale_reason: str | None = None
    check_only: bool = Field(
        False, description="Whether its time comes from few samples: a check-only job's, or screening."
    )
    vendor_faster: bool | None = Field(None, description="Whether the baseline won; null if none was timed.")
    kernel_digest: str = Field(description="Of the source, headers and options that were measured.")
    environment: Environment
    environment_id: int
    device: str
    job_id: int
    token_id: int | None = Field(None, description="Of the runner that reported it; null where none was needed.")
    measured_at: datetime
    distance: float = Field(0.0, description="From the problem to `measured_on`, in doublings of its sizes.")
    expected_slowdown: float | None = Field(
        description="For a nearest match, its likely time over that of a tuned config; null without enough data."
    )
    slowdown_bound: float | None = Field(
        None, description="What that ratio stays under in at least nine cases of ten; likewise."
    )


class Answer(Message):
    problem: AnyProblem
    best: Best | None
    reason: str | None = Field(None, description="Why there is no config, or why no job could be queued.")
    job_id: int | None = Field(None, description="The job that `queue_misses` or `check_borrowed` made for it.")
    other_lengths: list[Best] = Field([], description="If asked for: the winner at each tuned length, its own too.")


class Answers(Message):
    answers: list[Answer]


def mode_flags(options: JobOptions | Question) -> list[str]:
    """Return the flags of `tune` for the cache, objective and demands of a job or a lookup."""
    words = [f"--{options.cache}"] * (options.cache != "cold") + ["--deterministic"] * options.deterministic
    if options.objective != "time":
        words += ["--objective", options.objective]
    return words + ([] if options.max_error is None else ["--max-error", str(options.max_error)])
