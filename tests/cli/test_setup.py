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
    assert answer in device_extra(nvidia_smi, machine, "9.0")


def device_extra(nvidia_smi, machine, capabilities):
    script = f"""set -euo pipefail; unset TILEWRIGHT_EXTRA; source "$0"
        nvidia-smi() {{ if [[ $1 = *compute_cap ]]; then printf '%s\\n' {capabilities}; else {nvidia_smi}; fi; }}
        uname() {{ echo {machine}; }}; device_extra"""
    result = subprocess.run(["bash", "-c", script, SETUP], capture_output=True, text=True)
    return result.stderr if result.returncode else result.stdout


@pytest.mark.parametrize(
    ("capabilities", "answer"),
    [("7.0", "cuda12"), ("10.0 7.0", "cuda12"), ("7.5", "cuda13"), ("12.0", "cuda13"), ("6.1", "too old")],
)
def test_the_extra_suits_the_oldest_gpu(capabilities, answer):
    assert answer in device_extra("echo 580.65.06", "x86_64", capabilities)
