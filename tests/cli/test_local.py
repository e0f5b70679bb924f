"""With no server set, a command brings its own service and runner."""

import json
import os
import signal

import httpx
import psutil
import pytest

from tests.cli.commands import SMALL_DOT, eventually, write_dot_kernel

ON_CPU = ("--device", "cpu")


def test_a_workload_is_one_sweep_whose_winners_are_remembered(call, tmp_path):
    (table := tmp_path / "shapes.csv").write_text("My shapes\nOP;N\ndot;100\ndot;0\ndot;200\n")
    code, out, err = call("tune", "--workload", table, "--trials", 1, "--check-only", "--warm", "--json", *ON_CPU)
    jobs = json.loads(out)
    assert code == 0
    assert "skipped line 4" in err
    assert [(job["problem"]["n"], job["trials"]["ok"], job["sweep_id"]) for job in jobs] == [(100, 1, 1), (200, 1, 1)]

    code, out, _ = call("best", "dot", "n=200", "--warm", "--json")
    assert (code, json.loads(out)["config"]) == (0, jobs[1]["best"]["config"])
    assert jobs[1]["best"]["kernel"] in call("best", "dot", "n=200", "--warm")[1]
    assert call("best", "dot", "n=200")[0] == 1
    assert [job["id"] for job in json.loads(call("jobs", "--limit", 1, "--json")[1])] == [jobs[1]["id"]]


def test_a_users_kernel_shows_its_winner_and_why_the_others_failed(call, tmp_path):
    kernel = write_dot_kernel(tmp_path, [1, 2, 3], name="[red]mine:smile:")
    code, out, _ = call("tune", *SMALL_DOT, "--kernel", kernel, *ON_CPU)
    assert code == 0
    for text in ("[red]mine:smile: STEP=1", "95% interval", "speed-up", "1 ok, 1 wrong, 1 compile error"):
        assert text in out
    for shown in (out, call("jobs", 1)[1]):
        for text in ("wrong: [red]mine:smile: STEP=2", "check: ", "shape: dot n=4099", "my_dot.cl:3"):
            assert text in shown
    failed = json.loads(call("jobs", 1, "--json")[1])["failed_trials"]
    assert {trial["config"]["STEP"]: trial["status"] for trial in failed} == {2: "wrong", 3: "compile_error"}


def test_no_correct_config_is_a_negative_answer(call, tmp_path):
    code, out, err = call("tune", *SMALL_DOT, "--kernel", write_dot_kernel(tmp_path, [2]), "--json", *ON_CPU)
    (job,) = json.loads(out)
    assert (code, job["best"], job["trials"]["wrong"]) == (1, None, 1)
    assert "no winner" in err


def test_two_commands_at_once_each_get_their_own_answer(shell):
    options = ("--trials", 1, "--check-only", "--json", *ON_CPU)
    commands = {n: shell.start("tune", "dot", f"n={n}", *options) for n in (100, 200)}
    for n, command in commands.items():
        (job,) = command.ends().json
        assert (job["problem"]["n"], job["trials"]["ok"]) == (n, 1)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_an_endless_kernel_cancels_and_leaves_no_process(shell, call, tmp_path, number):
    endless = "__kernel void my_dot(__global float *x, __global float *y, volatile __global float *out, int n) {"
    kernel = write_dot_kernel(tmp_path, [1], source=endless + " for (;;) *out = 0; }")
    (table := tmp_path / "shapes.csv").write_text("n\n100\n200\n")
    command = shell.start("tune", "--workload", table, "--kernel", kernel, "--kernel-timeout", 100, *ON_CPU)
    command.says("preparing|searching")
    workers = eventually(lambda: command.process.children(recursive=True))
    os.killpg(command.process.pid, number)
    assert "Cancelled jobs 1 to 2" in command.ends(130).err
    assert psutil.wait_procs(workers, timeout=5)[1] == []
    jobs = json.loads(call("jobs", "--json")[1])
    assert [(job["state"], job["trials"]["crashed"]) for job in jobs] == [("cancelled", 0)] * 2


def test_a_lookup_loads_no_runner_and_no_device_library(shell):
    command = shell.run("best", *SMALL_DOT, code=1, PYTHONPROFILEIMPORTTIME="1")
    loaded = {line.rpartition("|")[2].strip() for line in command.err.splitlines()}
    assert "tilewright.service.http.app" in loaded
    assert not loaded & {"tilewright.runners", "tilewright.web", "dpctl", "cupy", "pandas"}


def test_devices_lists_the_cpu(call):
    code, out, _ = call("devices", "--json")
    assert code == 0
    assert ("sycl", "cpu") in [(device["backend"], device["kind"]) for device in json.loads(out)]


def test_the_demo_tunes_each_operation_and_leaves_the_dashboard_up(shell):
    demo = shell.start("demo", "--port", 0, "--seconds", 0.5, *ON_CPU)
    url = demo.says(r"stays up at (\S+),")[1]
    assert "3 of 3 problems have a winner" in demo.out
    assert "attention" in httpx.get(url, trust_env=False).text
    demo.process.terminate()
    demo.ends()
