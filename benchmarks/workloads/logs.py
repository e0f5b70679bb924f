"""Shows that reading a log takes time in proportion to its size, and memory that does not grow with it.

python -m benchmarks.workloads.logs
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

CALLS = (100_000, 1_000_000)
SHAPES = 200
LINES = {
    "cuBLASLt": "[2026-01-01 10:00:00][cublasLt][7][Trace][cublasLtMatmul] A=0X{at:X} "
    "Adesc=[type=R_16F rows=512 cols=768 ld=512] Bdesc=[type=R_16F rows=512 cols={m} ld=512] "
    "Ddesc=[type=R_16F rows=768 cols={m} ld=768] computeDesc=[computeType=COMPUTE_32F transa=OP_T] beta=0\n",
    "MKL": "MKL_VERBOSE SGEMM(T,N,768,{m},512,0x{at:x},0x7f,512,0x7f,512,0x7f,0x7f,768) 6.40us CNR:OFF NThr:4\n",
}


def measure(line: str, calls: int) -> tuple[float, float, float]:
    """Return the log's MiB, and the CPU seconds and peak MiB of `tilewright workload` on it."""
    with tempfile.TemporaryDirectory() as folder:
        with (log := Path(folder, "calls.log")).open("w") as file:
            file.writelines(line.format(at=at, m=1 + at % SHAPES) for at in range(calls))
        with Path(folder, "out.json").open("w+") as out:
            child = subprocess.Popen([sys.executable, "-m", "tilewright", "workload", log, "--json"], stdout=out)
            usage = os.wait4(child.pid, 0)[2]
            out.seek(0)
            if sum(entry["count"] for entry in json.load(out)) != calls:
                sys.exit("calls were lost")
        return log.stat().st_size / 2**20, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**10


if __name__ == "__main__":
    for source, line in LINES.items():
        for calls in CALLS:
            size_mib, cpu_s, peak_mib = measure(line, calls)
            print(
                f"{source:9}{calls:>10,} calls {size_mib:5.0f} MiB {cpu_s:6.1f} s, peak {peak_mib:.0f} MiB", flush=True
            )
