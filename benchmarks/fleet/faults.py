"""Tunes many small jobs on the SYCL CPU device while its runners, workers, services and database are struck.

    python -m benchmarks.fleet.faults [--jobs 1000] [--rounds 10] [--seed 0] [--sqlite] [--logs FOLDER]

Every part is a real process. It exits with 1 if anything was lost or stored twice.
"""

import argparse
import json
import random
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack, closing, nullcontext, suppress
from dataclasses import asdict, replace
from pathlib import Path

import psutil
from sqlalchemy import func, select

from tilewright.protocol.client import Api, Unreachable
from tilewright.protocol.jobs import JobRequest
from tilewright.service.db.engine import Database
from tilewright.service.db.tables import RUNNING, AttemptRow, DeviceRow, JobRow, TrialRow

from .audit import Audit, audit
from .postgres import Postgres, running_postgres
from .processes import Program, Service, new_token, wait_for
from .relay import Relay
from .removals import Removals

# One round. Each name is a method of Storm, or a route whose reply is lost.
ROUND = {
    "kill_runner": 2,
    "kill_worker": 3,
    "kill_service": 2,
    "restart_postgres": 1,
    "pause_runner": 1,
    "delete_running_job": 1,
    "kill_deletion": 1,
    "kill_prune": 1,
    "claims": 4,
    "reports": 5,
    "finish": 4,
}
_BACKLOG = 4  # jobs come a few at a time, so that every fault meets work in progress
# Quick to compile and to check. With STEP=2 it is wrong, so faults are recorded too.
_KERNEL = {
    "name": "plain_dot",
    "op": "dot",
    "language": "opencl",
    "source": "plain_dot.cl",
    "code": Path(__file__).with_name("plain_dot.cl").read_text(),
    "entry": "plain_dot",
    "args": ["x", "y", "out", "n"],
    "group": ["1"],
    "groups": ["1"],
    "where": ["n >= 1000", "n < 1100"],
    "params": {"STEP": [1, 2], "VARIANT": [0, 1]},
}


class Storm(ExitStack):
    """Two services and two devices. Two runners share the first device, and one steps in when the other is struck.

    Without `postgres`, the services share a SQLite file.
    """

    def __init__(self, postgres: Postgres | None, folder: Path, lease_s: int, seed: int) -> None:
        super().__init__()
        self._postgres, self._folder, self._lease_s, self._random = postgres, folder, lease_s, random.Random(seed)
        self._at_waking: dict[tuple[int, int], int] = {}
        self._job_ids: list[int] = []
        self._deleted: list[int] = []
        self.struck: Counter[str] = Counter()

    def start(self, hosts: str = "aab") -> None:
        url = self._postgres.new_database() if self._postgres else f"sqlite:///{self._folder}/faults.db"
        self._services = [
            self.enter_context(
                closing(Service(self._folder / f"service{n}.log", url, "--lease-seconds", self._lease_s))
            )
            for n in range(2)
        ]
        self._database = self.enter_context(closing(Database(url)))
        self._token, runner_token = new_token(url, "admin"), new_token(url, "runner")
        self._removals = Removals(self._database, self._token)
        self.relay = self.enter_context(closing(Relay([service.url for service in self._services])))
        self._runners = [self._runner(number, host, runner_token) for number, host in enumerate(hosts)]
        self._services_up()

    def _runner(self, number: int, host: str, token: str) -> Program:
        command = ["tilewright", "runner", "--server", self.relay.url, "--device", "cpu", "--allow-uploaded-kernels"]
        variables = {"TILEWRIGHT_TOKEN": token, "TILEWRIGHT_HOME": str(self._folder / host)}
        log = self._folder / f"runner{number}.log"
        return self.enter_context(closing(Program(log, [*command, "--name", host], **variables)))

    def run(self, jobs: int, faults: Mapping[str, int]) -> Audit:
        plan = [fault for fault in Counter(faults).elements() if self._postgres or fault != "restart_postgres"]
        self._random.shuffle(plan)
        for step, fault in enumerate(plan, 1):
            wait_for(lambda: self._unfinished() <= _BACKLOG, "the fleet to catch up")
            while len(self._job_ids) < jobs * step / len(plan):
                self._submit()
            time.sleep(self._random.uniform(0, 0.3))
            if fault in ("claims", "reports", "finish"):
                self.relay.to_lose[fault] += 1
            else:
                getattr(self, fault)()
                self.struck[fault] += 1
            print(f"fault {step} of {len(plan)} ({fault}), {len(self._job_ids)} jobs queued", file=sys.stderr)
        wait_for(lambda: self._keep_busy() and self.relay.lost == self.relay.to_lose, "the last replies to be lost")
        wait_for(lambda: not self._unfinished(), "the last jobs")
        self.struck.update({f"lost_reply_to_{route}": lost for route, lost in self.relay.lost.items()})
        self._removals.expect_gone(self._deleted)
        kept = set(self._job_ids) - set(self._deleted)
        found = self._database.read(audit, kept, self.relay.acknowledged, self._at_waking, self._removals.job_ids)
        return replace(found, violations=found.violations | self._removals.violations)

    def delete_running_job(self) -> None:
        _, (job_id, _) = wait_for(self._busy_runner, "a busy runner")
        with Api(self._services_up()[0].url, self._token) as api:
            api.delete_job(job_id)
        self._deleted.append(job_id)

    def kill_deletion(self) -> None:
        wait_for(lambda: self._keep_busy() and self._removals.delete(*self._services_up()), "a deletion cut in two")

    def kill_prune(self) -> None:
        wait_for(lambda: self._keep_busy() and self._removals.prune(*self._services_up()), "a prune cut in two")

    def _services_up(self) -> list[Service]:
        for service in self._services:
            service.wait_until_up()
        return self._random.sample(self._services, len(self._services))

    def kill_runner(self) -> None:
        runner, _ = wait_for(self._busy_runner, "a busy runner")
        runner.close()
        runner.start()

    def kill_worker(self) -> None:
        def strike() -> bool:
            busy = self._busy_runner()
            with suppress(psutil.NoSuchProcess):
                for worker in busy[0].process.children() if busy else []:
                    worker.kill()
                    return True
            return False

        wait_for(strike, "a busy runner's worker")

    def kill_service(self) -> None:
        service = self._random.choice(self._services)
        service.wait_until_up()
        service.close()
        service.start()

    def restart_postgres(self) -> None:
        assert self._postgres
        self._postgres.crash()
        time.sleep(self._random.uniform(0, self._lease_s * 1.2))
        self._postgres.start()
        self._services_up()

    def pause_runner(self) -> None:
        """Until its lease has gone. If the job ended just before the pause, another is tried."""

        def sleep_through_a_lease() -> tuple[int, int] | None:
            runner, key = wait_for(self._busy_runner, "a busy runner")
            own = select(func.count()).where(TrialRow.job_id == key[0], TrialRow.attempt == key[1])
            runner.process.suspend()
            ending = wait_for(lambda: self._database.read(lambda s: s.get_one(AttemptRow, key).ending), "an expiry")
            if ending == "lost":
                self._at_waking[key] = self._database.read(lambda session: session.scalars(own).one())
                wait_for(lambda: self._database.read(lambda s: s.get_one(JobRow, key[0]).finished_at), "a successor")
            runner.process.resume()
            return key if ending == "lost" else None

        key = wait_for(sleep_through_a_lease, "a lease to expire")
        wait_for(lambda: key in self.relay.refused, "the runner that woke to be turned away")

    def _busy_runner(self) -> tuple[Program, tuple[int, int]] | None:
        """One that has begun a job which is still running, with that attempt."""
        self._keep_busy()
        held = select(JobRow.id, JobRow.attempt, DeviceRow.name).join(DeviceRow).where(RUNNING)
        running = self._database.read(lambda session: session.execute(held).all())
        busy = [
            (runner, (job_id, attempt))
            for job_id, attempt, device in running
            for runner in self._runners
            if f"job {job_id}, attempt {attempt}, on {device}" in runner.said()
        ]
        return self._random.choice(busy) if busy else None

    def _keep_busy(self) -> bool:
        if not self._unfinished():
            self._submit()
        return True

    def _unfinished(self) -> int:
        count = select(func.count()).where(JobRow.finished_at.is_(None))
        return self._database.read(lambda session: session.scalars(count).one())

    def _submit(self) -> None:
        problem = {"op": "dot", "n": 1000 + len(self._job_ids) % 100}
        request = JobRequest.model_validate({"problem": problem, "kernel": _KERNEL, "check_only": True})

        def offer() -> int | None:
            with suppress(Unreachable), Api(self._random.choice(self._services).url, self._token) as api:
                return api.submit(request, idempotency_key=str(len(self._job_ids))).id
            return None

        self._job_ids.append(wait_for(offer, "a service to take a job"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=10, help=f"of {sum(ROUND.values())} faults each")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sqlite", action="store_true", help="instead of PostgreSQL")
    parser.add_argument("--logs", type=Path, help="an empty folder in which to keep the processes' logs")
    options, began = parser.parse_args(), time.monotonic()
    with (
        tempfile.TemporaryDirectory() as scratch,
        nullcontext() if options.sqlite else running_postgres() as postgres,
        Storm(postgres, options.logs or Path(scratch), lease_s=4, seed=options.seed) as storm,
    ):
        storm.start()
        found = storm.run(options.jobs, {fault: count * options.rounds for fault, count in ROUND.items()})
    facts = {"faults": storm.struck, "statuses": storm.relay.statuses, "seconds": round(time.monotonic() - began)}
    print(json.dumps(facts | asdict(found), indent=2))
    return int(any(found.violations.values()))


if __name__ == "__main__":
    sys.exit(main())
