import gzip
import itertools
import json
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
RECORDINGS = ROOT.parent / "shared" / "recordings"
needs_recordings = pytest.mark.skipif(not RECORDINGS.exists(), reason="no shared recordings")
TIMES = {
    (x, y): 1.0 + (x - 5) ** 2 + abs(y - 2) if (x + y) % 7 else "InvalidConfig"
    for x, y in itertools.product(range(12), range(10))
}


def write(path, times):
    cache = {f"{x},{y}": {"X": x, "Y": y, "time": time} for (x, y), time in times.items()}
    path.write_bytes(gzip.compress(json.dumps({"tune_params": {"X": [], "Y": []}, "cache": cache}).encode()))
    return path


def replayed(call, path, trials, seeds):
    code, out, _ = call("replay", str(path), "--trials", str(trials), "--seeds", str(seeds), "--json")
    assert code == 0
    return json.loads(out)


def test_a_run_depends_on_its_seed_and_on_no_time_that_it_did_not_ask_for(call, tmp_path):
    runs = replayed(call, write(tmp_path / "a.gz", TIMES), 30, 2)["runs"]
    assert runs[0] != runs[1]
    assert [len(set(run)) for run in runs] == [30, 30]
    altered = {(x, y): time if f"{x},{y}" in runs[0] else 0.001 for (x, y), time in TIMES.items()}
    assert replayed(call, write(tmp_path / "b.gz", altered), 30, 1)["runs"] == runs[:1]
    assert replayed(call, tmp_path / "a.gz", 12, 1)["runs"] == [runs[0][:12]]


def test_a_budget_beyond_the_space_tries_all_of_it(call, tmp_path):
    answer = replayed(call, write(tmp_path / "a.gz", TIMES), 1000, 1)
    assert (len(set(answer["runs"][0])), answer["scores"]["120"]) == (120, 1)
    assert "120 configs" in call("replay", str(tmp_path / "a.gz"), "--trials", "5")[1]


def test_a_file_that_cannot_be_replayed_is_bad_input(call, tmp_path):
    for path, cause in [(tmp_path / "absent", "cannot read"), (tmp_path, "cannot read")]:
        code, out, err = call("replay", str(path), "--json")
        assert (code, out, cause in err) == (2, "", True)


@needs_recordings
def test_the_search_beats_the_peer_on_a_real_space(call):
    scores = replayed(call, RECORDINGS / "spaces" / "convolution_MI250X.json.gz", 200, 5)["scores"]
    assert scores["200"] > 0.961  # its mean over the five spaces


@needs_recordings
@pytest.mark.parametrize(("name", "configs"), [("convolution", 4362), ("dedispersion", 11130)])
def test_real_constraints_leave_the_known_configs(name, configs):
    count = runpy.run_path(ROOT / "benchmarks" / "search" / "constraints.py")["count"]
    assert count(RECORDINGS / "samples" / "t1" / f"{name}_milo.json") == configs
