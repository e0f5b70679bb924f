"""Runs the whole zoo of users' operations: PYTHONPATH=. python -m tests.zoo.operations.table [PART OF A NAME ...]"""

import argparse
import time

from tests.support.kernels import shared_worker
from tests.zoo.operations.specimens import DTYPES, FAULTY, UNUSUAL

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", default=[""])
parser.add_argument("--backend", default="sycl")
parser.add_argument("--dtypes", nargs="+", default=DTYPES)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--sizes", type=int, nargs="+")
options = parser.parse_args()

mistakes = 0
for specimen in (each for each in (*FAULTY, *UNUSUAL) if any(name in each.name for name in options.names)):
    for dtype in options.dtypes:
        began_s = time.monotonic()
        fault = specimen.fault(shared_worker(options.backend), dtype, options.seed, options.sizes)
        right = (fault is not None and fault.status == "wrong") if specimen in FAULTY else fault is None
        verdict = "passes" if fault is None else f"refused by {fault.check}" if right else str(fault)
        mistakes += not right
        print(
            f"{'ok' if right else 'MISTAKE'}: {specimen.name}, {dtype}, {time.monotonic() - began_s:.1f} s: {verdict}",
            flush=True,
        )
print(f"{len(FAULTY)} faulty and {len(UNUSUAL)} correct kernels are listed; mistaken verdicts: {mistakes}")
raise SystemExit(mistakes > 0)
