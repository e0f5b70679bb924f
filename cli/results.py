"""Winners, jobs and failed trials, for people to read."""

import itertools
import statistics
from collections.abc import Sequence

from tilewright._requests import all_trials
from tilewright.cli import figures
from tilewright.cli.terminal import out, plain, table
from tilewright.kernels.problem import Problem
from tilewright.protocol.client import Api
from tilewright.protocol.jobs import Job, Winner
from tilewright.protocol.lookups import Best
from tilewright.protocol.results import StoredTrial

Fact = tuple[str, str]
_STYLES = {"winner": "bold green", "no winner": "bold red", "noisy": "yellow", "stale": "yellow"}


def print_job(job: Job) -> None:
    facts = _winner_facts(job.best, job.problem) if job.best else []
    if not job.best and job.ended:
        facts.append(("no winner", job.reason or job.state))
    elif job.reason:
        facts.append(("reason", job.reason))
    title = f"{job.problem} on {job.device or 'any device'} (job {job.id}, {job.state}, {job.cache} cache)"
    _print_facts(title, [*facts, ("trials", figures.outcomes(job.trials))])


def print_best(best: Best) -> None:
    evidence = "checked on this very problem" if best.verified else f"not checked here; measured on {best.measured_on}"
    facts = [*_winner_facts(best, best.measured_on), ("match", f"{best.match}, {evidence}")]
    if best.check_only:
        facts.append(("note", "from a --check-only job, so the time is rough and other configs may be faster"))
    if best.stale:
        facts.append(("stale", f"{best.stale_reason}; tune it again"))
    _print_facts(f"{best.measured_on} on {best.device} (job {best.job_id}, {best.measured_at:%Y-%m-%d})", facts)


def _winner_facts(winner: Winner, problem: Problem) -> list[Fact]:
    facts = [
        ("winner", figures.config(winner.kernel, winner.config)),
        ("time", f"{figures.duration(winner.median_us)} (95% interval {figures.interval(winner.interval_us)})"),
        ("rate", figures.rate(problem, winner.median_us)),
    ]
    if winner.baseline and winner.baseline_us:
        facts.append(("baseline", f"{winner.baseline}, {figures.duration(winner.baseline_us)}"))
        facts.append(("speed-up", figures.ratio(winner.speedup)))
    facts += [("tied", f"{figures.config(t.kernel, t.config)}, {figures.duration(t.median_us)}") for t in winner.ties]
    repeats = {True: "; repeats to the bit", False: "; does not repeat to the bit", None: ""}[winner.repeatable]
    return [*facts, ("passed", ", ".join(winner.checks) + repeats), *(("noisy", why) for why in winner.noisy)]


def _print_facts(title: str, facts: Sequence[Fact]) -> None:
    out.print(plain(title, "bold"), soft_wrap=True)
    for label, text in facts:
        out.print(plain(f"  {label:<10}", "dim") + plain(text, _STYLES.get(label, "")), soft_wrap=True)


def print_failures(api: Api, job: Job, most: int) -> None:
    """Up to `most` different failures of each status. Configs that failed alike share one message."""
    for status, count in job.trials.items():
        if status == "ok" or not count:
            continue
        alike: dict[object, list[StoredTrial]] = {}
        for trial in itertools.islice(all_trials(api, job.id, status), 1000):
            alike.setdefault(trial.failure, []).append(trial)
        shown = list(alike.values())[:most]
        for trials in shown:
            _print_failure(trials[0], others=len(trials) - 1)
        if (hidden := count - sum(map(len, shown))) > 0:
            out.print(plain(f"\n{hidden} more {status}: see tilewright jobs {job.id} --json", "dim"))


def _print_failure(trial: StoredTrial, others: int) -> None:
    config = figures.config(trial.kernel, trial.config) + (f" and {others} more" if others else "")
    out.print(plain(f"\n{trial.status}: ", "bold red") + plain(config), soft_wrap=True)
    if failure := trial.failure:
        place = [f"{label}: {text}" for label, text in (("check", failure.check), ("shape", failure.problem)) if text]
        for line in (*place, *failure.message.splitlines()):
            out.print(plain(f"  {line}"), soft_wrap=True)


def print_jobs(jobs: Sequence[Job]) -> None:
    rows = table("job", "problem", "winner", "time", "speed-up", right=("job", "time"))
    for job in jobs:
        if best := job.best:
            time = figures.duration(best.median_us) + ("*" if best.noisy else "")
            result = [best.kernel, time, f"{figures.ratio(best.speedup)} {best.baseline or ''}"]
        else:
            result = [f"({job.state}: {job.reason})" if job.reason else f"({job.state})"]
        rows.add_row(*map(plain, (job.id, job.problem, *result)))
    out.print(rows)
    if any(job.best and job.best.noisy for job in jobs):
        out.print(plain("* a noisy measurement; `tilewright jobs ID` says why", "dim"))


def print_summary(jobs: Sequence[Job]) -> None:
    print_jobs(jobs)
    line = f"{sum(job.best is not None for job in jobs)} of {len(jobs)} problems have a winner."
    if speedups := [job.best.speedup for job in jobs if job.best and job.best.speedup]:
        mean, least = figures.ratio(statistics.geometric_mean(speedups)), figures.ratio(min(speedups))
        line += f" Speed-up over the vendor library: geometric mean {mean}, least {least}."
    out.print(line)
