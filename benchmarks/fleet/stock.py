"""Made-up runners, trials and stores for the load benchmark. No kernel runs, and no time in them was measured."""

import random
from typing import Any

from sqlalchemy import Table, insert, select, true
from sqlalchemy.orm import Session

from tilewright.kernels.catalog import AnyProblem, built_in, parse_problem
from tilewright.kernels.device import Device
from tilewright.protocol import release
from tilewright.protocol.fleet import Claim, Environment, Finish, Outcome, Runner
from tilewright.protocol.jobs import JobRequest
from tilewright.protocol.results import Trial
from tilewright.service.auth.scopes import OWNER
from tilewright.service.db import invalidation
from tilewright.service.db.engine import Database, continue_ids
from tilewright.service.db.tables import Row
from tilewright.service.queue import leases, submission
from tilewright.service.queue.claims import Poll

TRIALS_IN_JOB = 200
SAMPLES = 15

_FAMILY = built_in("gemm", "cuda")[0]
_CHECKS = ["float64 reference", "poisoned outputs", "NaN halos", "canaries", "inputs unchanged", "timed runs"]


def query(number: int) -> str:
    return f"op=gemm&m={64 + 8 * number}&n=4096&k=4096&dtype=bf16&layout=nt"


def problem(number: int) -> AnyProblem:
    return parse_problem(dict(field.split("=") for field in query(number).split("&")))


def runner(host: str) -> Runner:
    device = Device(
        name=f"{host}/cuda:0",
        model="Simulated H100",
        backend="cuda",
        kind="gpu",
        capability=90,
        compute_units=132,
        max_group_size=1024,
        shared_bytes=232_448,
        cache_bytes=50 * 2**20,
        memory_bytes=80 * 2**30,
        sub_group_sizes=(32,),
        features=("fp16", "fp64"),
    )
    environment = Environment(device_model=device.model, driver="none", compiler="none", timing="made up")
    digests = release.kernel_digests("cuda")
    return Runner(id=host, version=release.version(), device=device, environment=environment, kernel_digests=digests)


def trial(number: int, final: bool = False) -> Trial:
    draw = random.Random(number)
    samples_us = sorted(draw.uniform(100, 110) for _ in range(SAMPLES))
    return Trial(
        kernel=_FAMILY.name,
        kernel_digest=_FAMILY.digest,
        config={"TILE_M": 128, "TILE_N": 256, "TILE_K": 64, "STAGES": 4, "CLUSTER": 2, "SPLIT": 1, "ORDER": number},
        stage="final" if final else "screen",
        status="ok",
        samples_us=samples_us,
        median_us=samples_us[SAMPLES // 2],
        interval_us=(samples_us[3], samples_us[-4]),
        error_ratio=draw.random(),
        max_error=draw.random(),
        checks=_CHECKS,
        registers=168,
        shared_bytes=196_608,
        elapsed_s=number / 10,
    )


def fill(database: Database, problems: int) -> None:
    """One job goes the usual way. The others, each on a problem of its own, are copies of its rows."""
    submission.submit_job(database, JobRequest.model_validate({"problem": problem(0)}), OWNER)
    registration = runner("stock")
    lease = Poll(database, Claim.model_validate({"runner": registration}), None, 60).look()
    assert lease
    trials = [trial(number, final=number == TRIALS_IN_JOB - 1) for number in range(TRIALS_IN_JOB)]
    outcome = Outcome.model_validate({"state": "done", "winner": TRIALS_IN_JOB - 1})
    finish = Finish(runner_id=registration.id, attempt=lease.attempt, first=0, trials=trials, outcome=outcome)
    database.write(leases.finish, lease.job_id, None, finish, 60)
    database.write(_multiply, [problem(number) for number in range(1, problems)])


def _multiply(session: Session, problems: list[AnyProblem]) -> None:
    connection = session.connection()
    jobs, attempts, trials, results = (Row.metadata.tables[name] for name in ("jobs", "attempts", "trials", "results"))

    def copy(table: Table, changes: list[dict[str, Any]]) -> None:
        first = dict(connection.execute(select(table)).mappings().one())
        connection.execute(insert(table), [first | each for each in changes])

    numbered = list(enumerate(problems, 2))
    copy(jobs, [{"id": job, "problem_key": each.key, "problem": each.own_fields()} for job, each in numbered])
    copy(attempts, [{"job_id": job} for job, _ in numbered])
    copied = [column for column in trials.c if column.name not in ("id", "job_id")]
    rows = select(trials.c.id + (jobs.c.id - 1) * TRIALS_IN_JOB, jobs.c.id, *copied).join_from(jobs, trials, true())
    connection.execute(insert(trials).from_select(["id", "job_id", *copied], rows.where(jobs.c.id > 1)))
    own = (
        {"id": job, "job_id": job, "trial_id": job * TRIALS_IN_JOB, "problem_key": each.key} for job, each in numbered
    )
    copy(results, list(own))
    for table in (jobs, trials, results):
        continue_ids(connection, table)
    invalidation.touch(session, invalidation.DEVICES)
