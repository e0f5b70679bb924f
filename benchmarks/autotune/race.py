"""Times both decorators on a GPU: the first call, a second shape, the winners, and a tuned call's host time.

    python -m benchmarks.autotune.race [matmul layer_norm attention column_sums] [--compiled FOLDER] [--ours-only]

Each side runs in a process of its own, with PyTorch and Triton imported and CUDA started, and with empty caches and an
empty store. Tilewright's own imports count. `--compiled` keeps the compilers' caches in a folder, so that only its
first run compiles.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch
import triton

import tilewright
from benchmarks.autotune.kernels import CASES, Call, Case

_ROUNDS, _CALLS = 100, 200


def use_caches(folder: Path, store: Path) -> None:
    (folder / "binaries").mkdir(parents=True, exist_ok=True)
    store.mkdir()
    (store / "binaries").symlink_to(folder / "binaries")
    caches = {name: str(folder / name) for name in ("TRITON_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH")}
    os.environ.update(caches, TILEWRIGHT_HOME=str(store))


def side(name: str, library: Any, caches: Path, store: Path, rivals: list[int] | None) -> dict[str, Any]:
    use_caches(caches, store)
    case, ours = CASES[name], library == "tilewright"
    calls = [case.call(*shape) for shape in case.shapes]
    torch.cuda.synchronize()
    found: dict[str, Any] = {"seconds": [], "winners": []}
    began_s = time.perf_counter()
    kernel = (tilewright if ours else triton).autotune(case.configs, case.key, **case.options)(case.kernel)
    for call in calls:
        kernel[call.grid](*call.args)
        torch.cuda.synchronize()
        found["seconds"].append(round(time.perf_counter() - began_s, 2))
        found["winners"].append(case.configs.index(kernel.best_config))
        torch.testing.assert_close(call.out, call.expected(), rtol=1e-2, atol=5e-2)
        began_s = time.perf_counter()
    if rivals:
        pairs = list(zip(calls, found["winners"], rivals, strict=True))
        found["winner_us"] = [side_by_side(case, call, both, dirty) for dirty in (True, False) for call, *both in pairs]
    if ours:
        plain = triton.autotune(case.configs, case.key, **case.options)(case.kernel)
        plain.cache.update(kernel.cache)
        found["host_us"] = host_us([partial(call_once, each, calls[1]) for each in (plain, kernel)])
    return found


def call_once(kernel: Any, call: Call) -> None:
    kernel[call.grid](*call.args)


def side_by_side(case: Case, call: Call, winners: list[int], dirty: bool) -> list[float]:
    """Return each config's median time, in turns. L2 is emptied by writes, as `do_bench` does it, or else by reads."""
    filler = torch.zeros(2**26, dtype=torch.float32, device="cuda")
    events: list[list[Any]] = [[] for _ in winners]
    for turn in range(-1, _ROUNDS):
        for index in sorted(range(len(winners)), reverse=turn % 2 == 1):
            start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            filler.zero_() if dirty else filler.max()
            start.record()
            case.kernel[call.grid](*call.args, **case.configs[winners[index]].all_kwargs())
            stop.record()
            events[index] += [(start, stop)] * (turn >= 0)
    torch.cuda.synchronize()
    return [round(1000 * statistics.median(start.elapsed_time(stop) for start, stop in own), 2) for own in events]


def host_us(calls: list[Callable[[], None]]) -> list[float]:
    """Return the median time that each takes to queue its launch, in bursts that do not fill the queue."""
    times_us: list[list[float]] = [[] for _ in calls]
    for _ in range(9):
        for call, own in zip(calls, times_us, strict=True):
            torch.cuda.synchronize()
            began_s = time.perf_counter()
            for _ in range(_CALLS):
                call()
            own.append((time.perf_counter() - began_s) * 1e6 / _CALLS)
    return [round(statistics.median(own), 2) for own in times_us]


def apart(function: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *args).result()


def race(name: str, compiled: Path | None, ours_only: bool) -> None:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        ours = apart(side, name, "tilewright", compiled or root / "ours", root / "store", None)
        print(name, "tilewright", json.dumps(ours), flush=True)
        if ours_only:
            return
        theirs = apart(side, name, "triton", compiled or root / "theirs", root / "unused", ours["winners"])
        print(name, "triton", json.dumps(theirs), flush=True)
    first, second = (their_s / our_s for their_s, our_s in zip(theirs["seconds"], ours["seconds"], strict=True))
    winners = " ".join(f"{their_us / our_us:.3f}x" for their_us, our_us in theirs["winner_us"])
    host = ours["host_us"][1] / ours["host_us"][0]
    print(
        f"{name}: first call {first:.1f}x sooner, second shape {second:.1f}x, winners {winners}, host time {host:.2f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kernels", nargs="*", default=list(CASES))
    parser.add_argument("--compiled", type=Path)
    parser.add_argument("--ours-only", action="store_true")
    arguments = parser.parse_args()
    for each in arguments.kernels:
        race(each, arguments.compiled, arguments.ours_only)
