"""Plants faulty configs among good ones, and records what each decorator does: python -m benchmarks.autotune.faults"""

import multiprocessing
import os
import tempfile
import time
import warnings

import torch
import triton
import triton.language as tl

import tilewright

FAULTS = {1: "wrong and fastest", 2: "reads far out of bounds", 3: "never ends"}
_PATIENCE_S = {"tilewright": 90, "triton": 20}


@triton.jit  # type: ignore[untyped-decorator]
def row_sums(x, sums, n, BLOCK: tl.constexpr, FAULT: tl.constexpr):  # type: ignore[no-untyped-def]
    row = x + tl.program_id(0) * n + (1 << 40 if FAULT == 2 else 0)
    total = tl.zeros((BLOCK,), tl.float32)
    for first in range(0, n // 2 if FAULT == 1 else n, BLOCK):
        total += tl.load(row + first + tl.arange(0, BLOCK))
    if FAULT == 3:
        while tl.load(row, volatile=True) < 1e30:
            total += 1
    tl.store(sums + tl.program_id(0), tl.sum(total))


def attempt(library: str, faults: list[int]) -> None:
    configs = [triton.Config({"BLOCK": block, "FAULT": 0}) for block in (256, 512, 1024, 2048)]
    configs[2:2] = [triton.Config({"BLOCK": 1024, "FAULT": fault}) for fault in faults]
    kernel = (tilewright if library == "tilewright" else triton).autotune(configs, ["n"])(row_sums)
    x, sums, began_s = torch.randn(4096, 8192, device="cuda"), torch.empty(4096, device="cuda"), time.perf_counter()
    with warnings.catch_warnings(record=True) as caught:
        try:
            kernel[(4096,)](x, sums, 8192)
            right = torch.allclose(sums, x.sum(1), atol=1e-2)
            outcome = f"chose {kernel.best_config.kwargs}, whose result is {'right' if right else 'WRONG'}"
        except Exception as error:
            outcome = f"raised {type(error).__name__}: {str(error).splitlines()[0]}"
    print(
        f"{library}, {[FAULTS[each] for each in faults]}: {outcome} ({time.perf_counter() - began_s:.1f} s)", flush=True
    )
    print(*(f"  {each.message}\n" for each in caught), end="", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ["TILEWRIGHT_HOME"] = home
        for library, faults in [("tilewright", list(FAULTS)), *(("triton", [fault]) for fault in FAULTS)]:
            process = multiprocessing.get_context("fork").Process(target=attempt, args=(library, faults))
            process.start()
            process.join(_PATIENCE_S[library])
            if process.is_alive():
                process.kill()
                process.join()
                print(
                    f"{library}, {[FAULTS[each] for each in faults]}: killed after {_PATIENCE_S[library]} s", flush=True
                )
