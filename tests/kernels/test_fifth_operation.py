"""An operation is one folder: with no other change it is read from a table, queued, checked, timed and looked up."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.support.kernels import local_device


def test_a_new_folder_is_a_new_operation(tmp_path):
    local_device("sycl")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TILEWRIGHT_")}
    environment |= {"PYTHONPATH": str(Path(__file__).with_name("fifth")), "TILEWRIGHT_HOME": str(tmp_path)}

    def tilewright(*words):
        command = [sys.executable, "-m", "tilewright", *words, "--device", "sycl", "--json"]
        return json.loads(subprocess.check_output(command, env=environment))

    (tmp_path / "sizes.csv").write_text("rows,columns\n30,20\n")
    (job,) = tilewright("tune", "--workload", tmp_path / "sizes.csv", "--trials", "1", "--check-only")
    assert job["problem"] == {"op": "transpose", "rows": 30, "columns": 20, "dtype": "f32"}
    best = tilewright("best", "transpose", "rows=30", "columns=20")
    assert (best["kernel"], best["max_error"], best["roofline"]["bound"]) == ("transpose_plain", 0, "memory")
