"""Tunes Llama-3-8B's GEMMs for 1.5 s each, with nothing compiled: python -m benchmarks.short_budget [TOKENS]

They run as one sweep from an empty home folder, so only the first has no hint and no binary of an earlier one.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_SHAPES = ((6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336))  # n and k


def main(tokens: list[int]) -> None:
    with tempfile.TemporaryDirectory() as home:
        table = Path(home, "gemms.csv")
        rows = [f"gemm,{m},{n},{k},bf16,nt" for m in tokens for n, k in _SHAPES]
        table.write_text("\n".join(["op,m,n,k,dtype,layout", *rows]))
        command = [sys.executable, "-m", "tilewright", "tune", "--workload", str(table), "--seconds", "1.5", "--json"]
        done = subprocess.run(command, env=os.environ | {"TILEWRIGHT_HOME": home}, stdout=subprocess.PIPE, check=True)
    for job in json.loads(done.stdout):
        problem, best, split = job["problem"], job["best"], job["time_split"]
        ratios = [f"{each['median_us'] / best['median_us']:.3f}x {each['name']}" for each in job["baselines"]]
        print(
            f"{problem['m']} x {problem['n']} x {problem['k']}: {', '.join(ratios)}, "
            f"{sum(job['trials'].values())} configs, {best['kernel']}, {sum(split.values()):.1f} s",
            *job["warnings"],
            sep="\n  ",
        )


if __name__ == "__main__":
    main([int(each) for each in (sys.argv[1] if sys.argv[1:] else "2048,16").split(",")])
