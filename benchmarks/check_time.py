"""How long a winner's checks take, beside another release: python -m benchmarks.check_time OTHER/bin/tilewright

Both commands check one config of each problem, in turn, and the least of several runs counts.
"""

import argparse
import json
import shlex
import subprocess
import sys
from os import environ
from pathlib import Path

_HOMES = Path("build/check-time").resolve()  # each release has its own database and caches
_DEMO = (
    "gemm m=512 n=512 k=512 dtype=f32",
    "attention q_heads=8 kv_heads=2 q_len=256 kv_len=256 head_dim=64 causal=1 dtype=f32",
    "dot n=4194304 dtype=f32",
)


def check_s(command: list[str], problem: str, home: str) -> float:
    """Return the seconds that a job of one config spent on its checks."""
    words = [*command, "tune", *problem.split(), "--trials", "1", "--check-only", "--json"]
    done = subprocess.run(words, capture_output=True, text=True, env=environ | {"TILEWRIGHT_HOME": home})
    if done.returncode:
        raise SystemExit(f"{shlex.join(words)} failed:\n{done.stderr}")
    return float(json.loads(done.stdout)[0]["time_split"]["check_s"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=shlex.split, help="the command of the release to compare with")
    parser.add_argument("problems", nargs="*", default=_DEMO, help="by default those of the demo on a CPU")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    print("| Problem | Checks | In the other release | Ratio |\n|---|--:|--:|--:|")
    commands = {f"{_HOMES}/this": [sys.executable, "-m", "tilewright"], f"{_HOMES}/other": options.other}
    for problem in options.problems:
        runs = [[check_s(command, problem, home) for home, command in commands.items()] for _ in range(options.runs)]
        ours, theirs = map(min, zip(*runs, strict=True))
        print(f"| {problem} | {ours:.2f} s | {theirs:.2f} s | {ours / theirs:.2f} |", flush=True)


if __name__ == "__main__":
    main()
