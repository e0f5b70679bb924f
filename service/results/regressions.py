"""Compares two sweeps, environments or devices. A side is named like `sweep:7`, `environment:2` or `device:H100`."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import get_args

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from tilewright.kernels.errors import InvalidInput
from tilewright.protocol.comparisons import DEFAULT_TOLERANCE, Change, Comparison, Reading, Verdict
from tilewright.protocol.objectives import median_and_interval
from tilewright.service.db.rows import find
from tilewright.service.db.tables import MAX_ID, DeviceRow, EnvironmentRow, FaultRow, JobRow, ResultRow, SweepRow
from tilewright.service.errors import NotFound
from tilewright.service.results import barred_configs, result_rows, significance, sweep_summaries
from tilewright.service.results.later_versions import LaterVersions
from tilewright.service.results.result_rows import Result
from tilewright.service.results.staleness import CurrentDevice
from tilewright.service.results.winner_selection import winners_by_problem

_REPEATS_READ = 2000
_UNFINISHED = ("queued", "running")
_Key = tuple[str, str, str]  # a problem's key, the cache and the objective


@dataclass(frozen=True)
class _Side:
    name: str
    results: Mapping[_Key, Result]
    without: Mapping[_Key, JobRow] = field(default_factory=dict)  # the jobs of problems that have no timed winner
    faults: Mapping[_Key, FaultRow] = field(default_factory=dict)  # that bar a problem's result, or all of them


def compare(session: Session, before: str | None, after: str, tolerance: float = DEFAULT_TOLERANCE) -> Comparison:
    """Compare two sides. Without `before`, a sweep is compared with what lookups served when it was submitted."""
    new = _without_barred(session, _side(session, after))
    old = _earlier(session, after, new) if before is None else _side(session, before)
    keys = list(dict.fromkeys([*new.results, *new.without, *old.results, *old.faults]))
    pairs = {key: (old.results[key], new.results[key]) for key in keys if key in old.results and key in new.results}
    if before is not None and not {*old.results, *old.without} & {*new.results, *new.without}:
        raise InvalidInput(f"{old.name} and {new.name} have no problem in common")
    judged = {result.job_id for _, result in pairs.values()}
    examples = {result.environment_id: result for pair in pairs.values() for result in pair}
    spreads = {key: _spread(session, example, judged) for key, example in examples.items()}
    changes = [_change(session, key, old, new, spreads, len(pairs), tolerance) for key in keys]
    changes.sort(key=lambda change: (get_args(Verdict).index(change.verdict), -(change.ratio or 0)))
    counts, ratios = Counter(each.verdict for each in changes), [each.ratio for each in changes if each.ratio]
    return Comparison(
        before=old.name,
        after=new.name,
        tolerance=tolerance,
        changes=changes,
        verdicts={verdict: counts[verdict] for verdict in get_args(Verdict)},
        mean_ratio=statistics.geometric_mean(ratios) if ratios else None,
        regressed=counts["slower"] + counts["failed"] > 0,
        unfinished=len({job.id for side in (old, new) for job in side.without.values() if job.state in _UNFINISHED}),
    )


def _change(
    session: Session, key: _Key, old: _Side, new: _Side, spreads: Mapping[int, float], pairs: int, tolerance: float
) -> Change:
    before, after = (_reading(side.results[key]) if key in side.results else None for side in (old, new))
    lacking = new.without.get(key)
    result = new.results.get(key) or old.results.get(key)
    job = lacking or (session.get_one(JobRow, result.job_id) if result else old.without[key])
    fields: dict[str, object] = {"problem": job.problem, "before": before, "after": after}
    fields |= {"cache": key[1], "objective": key[2]}
    fields["verdict"] = "inconclusive"
    if before and after:
        own = [spreads[before.environment_id], spreads[after.environment_id]]
        found = significance.judge(_by(key[2], before), _by(key[2], after), own, pairs, tolerance)
        fields |= {"verdict": found.verdict, "ratio": found.ratio, "ratio_interval": found.interval}
        fields["note"] = None if (before.kernel, before.config) == (after.kernel, after.config) else "another config"
    elif fault := new.faults.get(key):
        fields |= {"verdict": "failed", "note": barred_configs.describe(fault, f"the winner of {new.name}")}
    elif lacking:
        cause = "was not timed in full" if job.best else f"is {job.state}" + (f": {job.reason}" if job.reason else "")
        fields["note"] = f"job {job.id} {cause}"
        if before and not job.best and job.state in ("done", "failed"):
            fields["verdict"] = "failed"
    else:
        fields["note"] = f"only in {(old if before else new).name}"
    if (fault := old.faults.get(key)) and fields["verdict"] != "failed":
        fields["note"] = barred_configs.describe(fault, f"the winner of {old.name}")
    return Change.model_validate(fields)


def _reading(result: Result) -> Reading:
    return Reading(
        **result.summary, job_id=result.job_id, environment_id=result.environment_id, device_model=result.device_model
    )


def _by(objective: str, reading: Reading) -> Reading:
    """Return the reading with the objective's value in place of its time."""
    median, interval = median_and_interval(objective, reading)
    return reading.model_copy(update={"median_us": median, "interval_us": interval})


def _spread(session: Session, example: Result, judged: set[int]) -> float:
    """Estimate an environment's spread between runs from repeated configs, leaving out the jobs being judged."""
    columns = (ResultRow.job_id, ResultRow.problem_key, ResultRow.cache, ResultRow.candidate, ResultRow.median_us)
    query = select(*columns).filter_by(environment_id=example.environment_id, check_only=False, objective="time")
    repeats_us = defaultdict(list)
    for row in session.execute(query.order_by(ResultRow.id.desc()).limit(_REPEATS_READ)):
        if row.job_id not in judged:
            repeats_us[row.problem_key, row.cache, row.candidate].append(row.median_us)
    return significance.run_spread(
        session.get_one(DeviceRow, example.device_id).description["kind"], repeats_us.values()
    )


def _side(session: Session, name: str) -> _Side:
    kind, _, which = name.partition(":")
    own: ColumnElement[bool]
    if kind == "device":
        current = CurrentDevice(session, which)
        own = ResultRow.device_id.in_(current.device_ids) & (ResultRow.device_model == current.model)
        return _served(session, f"device {which} ({current.model})", own, current)
    if kind == "environment":
        known = {str(row.id): row for row in session.scalars(select(EnvironmentRow).order_by(EnvironmentRow.id))}
        if which not in known:
            listed = "; ".join(f"{number} ({_described(row)})" for number, row in known.items())
            raise NotFound(f"there is no environment {which}; known: {listed or 'none'}")
        own = ResultRow.environment_id == known[which].id
        return _served(session, f"environment {which} ({_described(known[which])})", own)
    sweep = _sweep(session, name)
    jobs = [job for job, _ in sweep_summaries.counted_jobs(session, sweep.id)]
    own = ResultRow.job_id.in_([job.id for job in jobs])
    served, barred = winners_by_problem(_timed(session, own)), barred_configs.of_results(session, own)
    without = {key: job for job in jobs if (key := _key(job)) not in served}
    return _Side(f"sweep {sweep.id} ({sweep.name})", served, without, _faults_by_key(served, barred))


def _key(job: JobRow) -> _Key:
    return job.problem_key, job.options["cache"], job.options.get("objective", "time")


def _faults_by_key(results: Mapping[_Key, Result], barred: Mapping[int, FaultRow]) -> dict[_Key, FaultRow]:
    return {key: barred[result.id] for key, result in results.items() if result.id in barred}


def _served(session: Session, name: str, which: ColumnElement[bool], current: CurrentDevice | None = None) -> _Side:
    """Return the side that lookups would serve from these results, with the fault of each fully barred problem."""
    results, barred = _timed(session, which), barred_configs.of_results(session, which)
    is_stale: Callable[[Result], object] = current.stale_reason if current else lambda _: True
    if current:
        barred |= {each.id: fault for each, fault in LaterVersions(session, current).refuted(results).items()}
    served = winners_by_problem((each for each in results if each.id not in barred), is_stale)
    lost = {key: each for key, each in winners_by_problem(results, is_stale).items() if key not in served}
    without = {key: session.get_one(JobRow, each.job_id) for key, each in lost.items()}
    return _Side(name, served, without, _faults_by_key(lost, barred))


def _without_barred(session: Session, side: _Side) -> _Side:
    """Return the side with its barred winners counted as failures, so that their times are not judged."""
    barred = {key: session.get_one(JobRow, each.job_id) for key, each in side.results.items() if key in side.faults}
    sound = {key: each for key, each in side.results.items() if key not in barred}
    return _Side(side.name, sound, {**side.without, **barred}, side.faults)


def _described(environment: EnvironmentRow) -> str:
    return ", ".join(environment.description[name] for name in ("device_model", "driver", "compiler"))


def _sweep(session: Session, name: str) -> SweepRow:
    """Find a sweep by its number, or the latest one of that name."""
    which = name.removeprefix("sweep:")
    if which.isascii() and which.isdecimal():
        return find(session, SweepRow, int(which))
    if named := session.scalar(select(SweepRow).filter_by(name=which).order_by(SweepRow.id.desc()).limit(1)):
        return named
    raise NotFound(f"there is no sweep {which!r}; give a sweep's number or name, environment:NUMBER or device:NAME")


def _earlier(session: Session, name: str, new: _Side) -> _Side:
    if name.startswith(("device:", "environment:")):
        raise InvalidInput(f"name something to compare {name} with: only a sweep can be set against earlier results")
    jobs = [job for job, _ in sweep_summaries.counted_jobs(session, _sweep(session, name).id)]
    models = {job.device.environment.device_model for job in jobs if job.device}
    if len(models) > 1:
        raise InvalidInput(f"{new.name} ran on several device models, so name something to compare it with")
    first_job = min((job.id for job in jobs), default=MAX_ID)
    earlier = (
        ResultRow.device_model.in_(models)
        & ResultRow.problem_key.in_({job.problem_key for job in jobs})
        & (ResultRow.job_id < first_job)
    )
    barred = barred_configs.of_results(session, earlier)
    sound = (each for each in _timed(session, earlier) if each.id not in barred or barred[each.id].job_id >= first_job)
    served = {key: each for key, each in winners_by_problem(sound).items() if key in new.results or key in new.without}
    return _Side("earlier results", served, faults=_faults_by_key(served, barred))


def _timed(session: Session, condition: ColumnElement[bool]) -> Sequence[Result]:
    return result_rows.read(session, result_rows.selecting(condition, ~ResultRow.check_only))
