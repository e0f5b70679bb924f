"""Lookups, a large fleet and ingest, against one service process on loopback. It needs wrk.

    python -m benchmarks.fleet.load [--trials 1000000] [--runners 500] [--sqlite] [--lookups-only]

The stores, the runners and their trials are made up; the service, its tokens and its database are real.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import psutil

from tilewright.protocol.client import Api
from tilewright.protocol.jobs import SweepRequest
from tilewright.service.db.engine import Database

from . import stock, traffic
from .postgres import running_postgres
from .processes import Program, Service, free_port, new_token

ROUNDS = 5
RAMP_S = 45.0
LOOKUPS_PER_S = 100
# Beside the fleet, most lookups are for one model's shapes, and every fifth cannot be in the cache.
HOT_PROBLEMS, NEW_EVERY = 50, 5


class Store:
    """A service on a filled database, each of whose problems has been looked up once."""

    def __init__(self, stack: ExitStack, folder: Path, url: str, trials: int) -> None:
        print(f"storing {trials:,} trials", file=sys.stderr)
        self.queries = [stock.query(number) for number in range(trials // stock.TRIALS_IN_JOB)]
        random.Random(0).shuffle(self.queries)
        with closing(Database(url)) as database:
            stock.fill(database, len(self.queries))
        self.url, self.file = url, folder / f"queries{trials}"
        self.file.write_text("\n".join(self.queries))
        self.service = stack.enter_context(closing(Service(folder / f"service{trials}.log", url)))
        self.target = traffic.Target(self.service.port, new_token(url, "admin"))
        self.service.wait_until_up()
        asyncio.run(traffic.ask_all(self.target, self.queries))

    def wrk(self, connections: int, padding: int = 0, port: int | None = None) -> dict[str, float]:
        command = ["wrk", "-t1", f"-c{connections}", "-d1s", "-H", f"Authorization: Bearer {self.target.token}"]
        command += ["-s", str(Path(__file__).with_name("lookups.lua")), f"http://127.0.0.1:{port or self.target.port}"]
        printed = subprocess.run([*command, "--", self.file, str(padding)], capture_output=True, check=True).stdout
        figures: dict[str, float] = json.loads(printed.splitlines()[-1])
        if figures["errors"]:
            raise RuntimeError(printed.decode())
        return figures

    def queue(self, jobs: int, name: str) -> None:
        """Problems that have been tuned before, so that each new winner drops cached answers."""
        problems = [stock.problem(number % len(self.queries)) for number in range(jobs)]
        with Api(self.service.url, self.target.token) as api:
            api.submit_sweep(SweepRequest.model_validate({"name": name, "problems": problems}))


def lookups(small: Store, large: Store, empty_port: int) -> dict[str, float]:
    """Medians over rounds, and each ratio within its round."""
    rounds = []
    for number in range(ROUNDS):
        print(f"lookups, round {number + 1} of {ROUNDS}", file=sys.stderr)
        padding = 1 + 20 * number
        figures = {"empty_per_s": large.wrk(16, port=empty_port)["per_s"], "per_s": large.wrk(16)["per_s"]}
        figures["uncached_per_s"] = large.wrk(16, padding)["per_s"]
        for name, how in (("", 0), ("uncached_", padding + 10)):
            figures[f"{name}rate_over_empty"] = figures[f"{name}per_s"] / figures["empty_per_s"]
            figures[f"{name}us"] = large.wrk(1, how)["median_us"]
            figures[f"{name}time_over_small"] = figures[f"{name}us"] / small.wrk(1, how)["median_us"]
        rounds.append(figures)
    return {name: round(statistics.median(each[name] for each in rounds), 2) for name in rounds[0]}


def fleet(store: Store, second: traffic.Target, runners: int, seconds: float) -> dict[str, object]:
    """Lookups at the process that the runners talk to, and then at a second one on the same database."""
    print(f"{runners} runners", file=sys.stderr)
    store.queue(round(runners * (2 + (RAMP_S + 2 * seconds) / traffic.JOB_S)), "fleet")
    hosts = [f"node{number}" for number in range(runners)]
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:  # or their work would count as latency
        rates = pool.submit(traffic.real_pace, store.target, hosts, RAMP_S, 2 * seconds + 2)
        time.sleep(RAMP_S)
        with Api(store.service.url, store.target.token) as api:
            online = sum(device.state != "offline" and "node" in device.name for device in api.devices())
        store.service.process.cpu_percent()
        found = {"same_process": _latencies(store, store.target, seconds)}
        busy = {"runners_online": online, "service_cpu_percent": store.service.process.cpu_percent()}
        found["second_process"] = _latencies(store, second, seconds)
        return {**busy, **rates.result(), **found}


def _latencies(store: Store, target: traffic.Target, seconds: float) -> dict[str, float]:
    draw, known = random.Random(1), store.queries
    queries = [
        draw.choice(known[:HOT_PROBLEMS]) if n % NEW_EVERY else "&" * (1 + n // len(known)) + known[n % len(known)]
        for n in range(int(seconds * LOOKUPS_PER_S))
    ]
    times_ms = asyncio.run(traffic.latencies_ms(target, queries, LOOKUPS_PER_S))
    return {
        "p50_ms": round(np.percentile(times_ms, 50), 1),
        "p99_ms": round(np.percentile(times_ms, 99), 1),
        "uncached_p99_ms": round(np.percentile(times_ms[::NEW_EVERY], 99), 1),
    }


def ingest(store: Store) -> dict[str, float]:
    print("ingest", file=sys.stderr)
    store.queue(20, "ingest")
    return asyncio.run(traffic.Fleet(store.target, 100, 0).run([f"pump{n}" for n in range(8)], 1, 5))


def peak_mb(store: Store) -> int:
    """With the dashboard's libraries loaded."""
    headers = {"Authorization": f"Bearer {store.target.token}"}
    httpx.get(f"{store.service.url}/jobs/1", headers=headers, trust_env=False, timeout=60).raise_for_status()
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{store.service.process.pid}/status").read_text())
    assert peak
    return round(int(peak[1]) * 1024 / 1e6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=1_000_000, help="in the large store; the small one has a tenth")
    parser.add_argument("--runners", type=int, default=500)
    parser.add_argument("--seconds", type=float, default=15, help="of lookups beside the fleet, at each process")
    parser.add_argument("--sqlite", action="store_true", help="instead of PostgreSQL")
    parser.add_argument("--lookups-only", action="store_true")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        postgres = None if options.sqlite else stack.enter_context(running_postgres())
        stack.enter_context(closing(Program(folder / "empty.log", [f"{__package__}.empty", port := free_port()])))
        small, large = (
            Store(stack, folder, postgres.new_database() if postgres else f"sqlite:///{folder}/{size}.db", size)
            for size in (options.trials // 10, options.trials)
        )
        found: dict[str, Any] = {"cores": psutil.cpu_count(), "load_average_before": os.getloadavg()[0]}
        found["lookups"] = lookups(small, large, port)
        if options.lookups_only:
            return print(json.dumps(found, indent=2))
        found["ingest"] = ingest(large)
        second = stack.enter_context(closing(Service(folder / "second.log", large.url)))
        second.wait_until_up()
        asyncio.run(traffic.ask_all(reader := traffic.Target(second.port, large.target.token), large.queries[:1]))
        found["fleet"] = fleet(large, reader, options.runners, options.seconds)
        found["peak_mb"] = peak_mb(large)
    return print(json.dumps(found, indent=2))


if __name__ == "__main__":
    main()
