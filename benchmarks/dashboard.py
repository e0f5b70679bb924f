"""How quickly the dashboard answers from a large store, and how soon a large job's page is usable in Chromium.

python -m benchmarks.dashboard RECORDING.json.gz [--trials 1000000]
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import httpx
from playwright.sync_api import BrowserContext, sync_playwright
from sqlalchemy import insert, update
from sqlalchemy.orm import Session

from benchmarks.fleet import stock
from benchmarks.fleet.processes import Service
from tilewright.service.db.engine import Database
from tilewright.service.db.tables import JobRow, SweepRow, now

JOBS_IN_SWEEP = 100
REQUESTS = 20
VISITS = 3
PAGES = ("/", "/jobs", "/jobs?state=done&cursor=100", "/sweeps", "/best", "/best?page=100", "/devices", "/compare")
DETAILS = ("/sweeps/1", "/devices/1")


def make_sweeps(session: Session, jobs: int) -> None:
    sweeps = [{"name": f"model {number}", "created_at": now()} for number in range(jobs // JOBS_IN_SWEEP + 1)]
    session.execute(insert(SweepRow), sweeps)
    session.execute(update(JobRow).values(sweep_id=(JobRow.id - 1) // JOBS_IN_SWEEP + 1))


def answer_ms(http: httpx.Client, path: str) -> float:
    began = time.perf_counter()
    http.get(path).raise_for_status()
    return 1e3 * (time.perf_counter() - began)


def visit_ms(context: BrowserContext, address: str) -> tuple[float, ...]:
    """From the start of the navigation until the table is there, the first figure is drawn, and all of them are."""
    with context.new_page() as page:
        page.goto(address, wait_until="commit")

        def when(selector: str) -> float:
            seen = "selector => document.querySelector(selector) && performance.now()"
            return float(page.wait_for_function(seen, arg=selector, polling=20).json_value())

        table_ms, first_ms = when("#trials .pager"), when("#progress .scatterlayer .point")
        page.evaluate("document.getElementById('heat').scrollIntoView()")
        return table_ms, first_ms, max(when("#heat .hm image"), when("#parallel .annotation"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", type=Path, help="a recording that `tilewright import` reads")
    parser.add_argument("--trials", type=int, default=1_000_000, help="made-up trials to store beside it")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        url, jobs = f"sqlite:///{folder}/store.db", given.trials // stock.TRIALS_IN_JOB
        print(f"Storing {jobs:,} jobs of {stock.TRIALS_IN_JOB} trials.", file=sys.stderr)
        with closing(Database(url)) as database:
            stock.fill(database, jobs)
            database.write(make_sweeps, jobs)
        with closing(Service(Path(folder) / "service.log", url)) as service:
            service.wait_until_up()
            command = [sys.executable, "-m", "tilewright", "import", given.recording, "--server", service.url]
            print(said := subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout)
            print("| Page | First (ms) | Median (ms) | Slowest of the rest (ms) |\n|---|---|---|---|")
            with httpx.Client(base_url=service.url, trust_env=False, timeout=60) as http:
                for path in PAGES + DETAILS:
                    first, *rest = (answer_ms(http, path) for _ in range(REQUESTS))
                    print(f"| `{path}` | {first:.0f} | {statistics.median(rest):.0f} | {max(rest):.0f} |")
            (job_id,) = re.findall(r"job (\d+):", said)
            print("\n| Browser's cache | Table (ms) | First figure (ms) | All figures (ms) |\n|---|---|---|---|")
            with sync_playwright() as playwright:
                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
                for _ in range(VISITS):
                    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
                        for cache in ("empty", "warm"):
                            times_ms = visit_ms(context, f"{service.url}/jobs/{job_id}")
                            print(f"| {cache} | {' | '.join(f'{each:.0f}' for each in times_ms)} |")
    print(f"\n{os.cpu_count()} cores, with a load average of {os.getloadavg()[0]:.1f}.")


if __name__ == "__main__":
    main()
