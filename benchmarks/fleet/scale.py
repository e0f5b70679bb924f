"""How lookups and list pages slow down as a store grows tenfold.

    python -m benchmarks.fleet.scale [--trials 10000000] [--sqlite]

Two service processes, one on a store of a tenth of the size, are asked in turns. The stores are made up, with a problem
for each job, and no samples for the losers. It needs 12 GB of disk, and exits with 1 if a ratio is over 2.
"""

import argparse
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

import httpx

from tilewright.service.db.engine import Database

from . import stock
from .postgres import running_postgres
from .processes import Service

ROUNDS = 21

# Each makes a path from the number of a stored job, which is another in every round, so no answer is cached.
PATHS: dict[str, Callable[[int], str]] = {
    "Exact lookup": lambda job: f"/api/v1/best?{stock.query(job)}",
    "Exact lookup, not preloaded": lambda job: f"/api/v1/best?{stock.query(job)}&cache=cold",
    "Nearest lookup": lambda job: f"/api/v1/best?{stock.query(job).replace('k=4096', 'k=4160')}",
    "Jobs": lambda job: "/api/v1/jobs",
    "Jobs, a later page": lambda job: f"/api/v1/jobs?state=done&cursor={job}",
    "Failed jobs": lambda job: "/api/v1/jobs?state=failed",
    "A job's trials": lambda job: f"/api/v1/jobs/{job}/trials",
    "Sweeps": lambda job: "/api/v1/sweeps",
    "Devices": lambda job: "/api/v1/devices",
    "Dashboard: overview": lambda job: "/",
    "Dashboard: jobs": lambda job: "/jobs",
    "Dashboard: sweeps": lambda job: "/sweeps",
    "Dashboard: best configs": lambda job: "/best",
    "Dashboard: a device": lambda job: "/devices/1",
    "Dashboard: compare": lambda job: "/compare",
}


def time_ms(client: httpx.Client, path: str) -> float:
    began = time.perf_counter()
    client.get(path).raise_for_status()
    return 1e3 * (time.perf_counter() - began)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=10_000_000, help="in the large store")
    parser.add_argument("--trials-in-job", type=int, default=stock.TRIALS_IN_JOB)
    parser.add_argument("--sqlite", action="store_true", help="instead of PostgreSQL")
    options, draw, worst = parser.parse_args(), random.Random(0), 0.0
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        postgres = None if options.sqlite else stack.enter_context(running_postgres())
        clients, services = {}, []
        for trials in (options.trials // 10, options.trials):
            print(f"storing {trials:,} trials", file=sys.stderr)
            url = postgres.new_database() if postgres else f"sqlite:///{folder}/{trials}.db"
            with closing(Database(url)) as database:
                stock.fill(database, jobs := trials // options.trials_in_job, options.trials_in_job, lean=True)
            service = stack.enter_context(closing(Service(folder / f"{trials}.log", url)))
            service.wait_until_up()
            services.append(service)
            clients[jobs] = stack.enter_context(httpx.Client(base_url=service.url, trust_env=False, timeout=600))
        for service in services:
            service.wait_until_idle()
        print("| Request | Small, ms | Large, ms | Ratio | First on the large, ms |\n|---|--:|--:|--:|--:|")
        for name, path in PATHS.items():
            rounds = [
                [time_ms(client, path(draw.randrange(200, jobs))) for jobs, client in clients.items()]
                for _ in range(ROUNDS)
            ]
            small_ms, large_ms = map(statistics.median, zip(*rounds, strict=True))
            worst = max(worst, ratio := large_ms / small_ms)
            print(f"| {name} | {small_ms:.1f} | {large_ms:.1f} | {ratio:.2f} | {rounds[0][1]:,.0f} |", flush=True)
    return int(worst > 2)


if __name__ == "__main__":
    sys.exit(main())
