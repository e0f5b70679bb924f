"""The main job with real parts: a service process, a runner process and the SYCL device."""

import json
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.cli.commands import SMALL_DOT, Shell, write_dot_kernel

PROBLEMS = (
    {"op": "gemm", "m": 67, "n": 45, "k": 33, "layout": "nt"},
    {"op": "attention", "q_heads": 4, "kv_heads": 2, "q_len": 19, "kv_len": 37, "head_dim": 16, "causal": 1},
    {"op": "dot", "n": 10_007, "dtype": "f64"},
)


@pytest.fixture
def shell(tmp_path):
    with Shell(tmp_path) as shell:
        yield shell


def test_every_operation_is_tuned_and_its_winner_outlives_the_service(shell):
    service, url = shell.serve()
    with httpx.Client(base_url=f"{url}/api/v1", trust_env=False) as http:
        queued = [http.post("/jobs", json={"problem": each, "budget": {"trials": 2}}).json() for each in PROBLEMS]
        assert all(job["state"] == "queued" and "no runner" in job["reason"] for job in queued)
        shell.run("runner", "--server", url, "--device", "cpu", "--exit-when-idle")
        jobs = [http.get(f"/jobs/{job['id']}").json() for job in queued]
    service.process.terminate()
    service.ends()

    _, url = shell.serve()
    for problem, job in zip(PROBLEMS, jobs, strict=True):
        assert (job["state"], job["trials"]["ok"], sum(job["trials"].values())) == ("done", 2, 2)
        winner = job["best"]
        assert 0 < winner["interval_us"][0] <= winner["median_us"] <= winner["interval_us"][1]
        assert winner["speedup"] == pytest.approx(winner["baseline_us"] / winner["median_us"])
        best = httpx.get(f"{url}/api/v1/best", params=problem, trust_env=False).json()
        assert (best["match"], best["verified"], best["stale"]) == ("exact", True, False)
        assert all(best[field] == winner[field] for field in ("kernel", "config", "median_us"))
        assert best["measured_on"].items() >= problem.items()


def test_a_remote_tune_says_why_it_waits_and_outlasts_a_restart(shell, tmp_path):
    service, url = shell.serve()
    kernel = write_dot_kernel(tmp_path, [1])
    tune = shell.start("tune", *SMALL_DOT, "--kernel", kernel, "--check-only", "--json", TILEWRIGHT_SERVER=url)
    tune.says("no runner")
    shell.start("runner", "--server", url, "--device", "cpu")
    tune.says("--allow-uploaded-kernels")

    service.process.terminate()
    service.ends()
    tune.says("cannot reach the service")
    shell.serve(port=httpx.URL(url).port)
    shell.start("runner", "--server", url, "--device", "cpu", "--allow-uploaded-kernels")
    (job,) = tune.ends().json
    assert job["best"]["config"] == {"STEP": 1}


def test_the_suite_benchmark_writes_its_table_and_can_write_it_again(shell, tmp_path):
    (suite := tmp_path / "tiny.csv").write_text("op,n\ndot,1000\n")
    script = [sys.executable, Path(__file__).parents[1] / "benchmarks" / "suites.py"]
    measure = [suite, "--seconds", "0.5", "--device", "cpu", "--out", tmp_path / "first"]
    subprocess.run([*script, *measure], env=shell.environment, check=True)
    subprocess.run([*script, "--from-json", tmp_path / "first.json", "--out", tmp_path / "again"], check=True)
    (row,) = json.loads((tmp_path / "first.json").read_text())["suites"]["tiny"]
    table = (tmp_path / "first.md").read_text()
    assert row["trials"][0]["samples_us"]
    assert f"geometric mean {row['job']['best']['speedup']:.2f}×" in table
    assert (tmp_path / "again.md").read_text() == table
