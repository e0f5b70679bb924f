import subprocess
from pathlib import Path

import pytest

SETUP = Path(__file__).resolve().parents[2] / "scripts" / "setup.sh"


@pytest.mark.parametrize(
    ("nvidia_smi", "machine", "answer"),
    [
        ("echo 580.65.06; echo 580.65.06", "x86_64", "cuda13"),
        ("echo 570.172.08", "aarch64", "cuda12"),
        ("echo 470.256.02", "x86_64", "too old"),
        ("echo No devices were found; return 6", "x86_64", "sycl"),
        ("return 127", "aarch64", "only for x86-64"),
    ],
)
def test_the_extra_follows_the_driver(nvidia_smi, machine, answer):
    script = f"""set -euo pipefail; unset TILEWRIGHT_EXTRA; source "$0"
        nvidia-smi() {{ {nvidia_smi}; }}; uname() {{ echo {machine}; }}; device_extra"""
    result = subprocess.run(["bash", "-c", script, SETUP], capture_output=True, text=True)
    assert answer in (result.stderr if result.returncode else result.stdout)
