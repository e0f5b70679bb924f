"""Triton kernel files through the command line: in Triton's interpreter, and on a GPU."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tilewright

pytest.importorskip("triton")

EXAMPLES = Path(__file__).parents[4] / "examples"
DEVICES = ["interpreter", pytest.param("cuda", marks=pytest.mark.gpu)]


def tune(home, device, problem, kernel, config):
    command = [sys.executable, "-m", "tilewright", "tune", *problem.split(), "--kernel", kernel, "--config", config]
    environment = os.environ | {"TILEWRIGHT_HOME": str(home), "TRITON_INTERPRET": str(int(device == "interpreter"))}
    done = subprocess.run(
        [*command, "--device", device, "--check-only", "--json"], env=environment, capture_output=True
    )
    assert done.returncode in (0, 1), done.stderr
    return json.loads(done.stdout)[0]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("mean", "right"), [("/ cols", True), ("/ (tl.cdiv(cols, BLOCK) * BLOCK)", False)])
def test_a_users_operation_is_checked_at_other_sizes_too(tmp_path, device, mean, right):
    source = shutil.copytree(EXAMPLES / "rmsnorm", tmp_path / "rmsnorm") / "rmsnorm_triton.py"
    source.write_text(source.read_text().replace("/ cols", mean))
    job = tune(tmp_path, device, "rmsnorm rows=2 cols=512", source.with_name("triton.toml"), "BLOCK=512 num_warps=4")
    assert (job["best"] is not None, job["trials"]["wrong"]) == (right, not right)


@pytest.mark.gpu
def test_a_built_in_operation(tmp_path):
    config = "BM=64 BN=64 BK=32 num_warps=4 num_stages=3"
    assert tune(tmp_path, "cuda", "gemm m=256 n=256 k=256 dtype=f16", EXAMPLES / "triton_gemm.toml", config)["best"]


@pytest.mark.gpu
def test_the_winner_is_called_at_sizes_that_triton_specialises_otherwise(tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setenv("TILEWRIGHT_HOME", str(tmp_path))
    kernel = tilewright.load(EXAMPLES / "rmsnorm" / "triton.toml")
    assert kernel.tune(rows=8, cols=512, trials=1, check_only=True, progress=False).best
    for rows, cols in [(8, 512), (5, 512), (8, 1), (8, 77)]:
        x, w = torch.randn(rows, cols, device="cuda"), torch.randn(cols, device="cuda")
        torch.testing.assert_close(kernel(x, w)[0], torch.nn.functional.rms_norm(x, (cols,), w, 1e-6))
