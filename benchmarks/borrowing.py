"""What a borrowed config really costs, beside what the lookup said it would.

    python benchmarks/borrowing.py --seconds 1.5 --shapes 30 --out borrowing.json

A grid of GEMMs is tuned. Then random shapes within it are looked up, all before any of them is tuned. Each is then
tuned, and its winner and the borrowed config are timed in the same rounds.
"""

import argparse
import itertools
import json
import math
import random
import statistics
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from suites import Fleet, Row

from tilewright import Client
from tilewright.kernels.catalog import AnyProblem, parse_problem
from tilewright.protocol.jobs import Choice
from tilewright.protocol.lookups import Best

GRIDS = {
    "gpu": ("bf16", {"m": (16, 64, 256, 1024), "n": (4096, 8192), "k": (2048, 8192)}),
    "cpu": ("f32", {"m": (16, 64, 256), "n": (128, 512), "k": (256,)}),
}


def gemm(dtype: str, m: int, n: int, k: int) -> AnyProblem:
    return parse_problem({"op": "gemm", "m": m, "n": n, "k": k, "dtype": dtype, "layout": "nt"})


def untuned(dtype: str, grid: dict[str, tuple[int, ...]], count: int, seed: int) -> list[AnyProblem]:
    """Uniform in the logarithm of each size. As in a model, m is any number, and n and k are multiples of 64."""
    draw = random.Random(seed)

    def size(name: str, step: int) -> int:
        return step * round(math.exp(draw.uniform(math.log(grid[name][0]), math.log(grid[name][-1]))) / step)

    return [gemm(dtype, size("m", 1), size("n", 64), size("k", 64)) for _ in range(count)]


def finals_us(row: Row, choices: list[Choice]) -> list[float]:
    timed = [trial for trial in row.trials if trial.stage == "final" and trial.median_us]
    return [t.median_us or 0 for each in choices for t in timed if (t.kernel, t.config) == (each.kernel, each.config)]


def measure(fleet: Fleet, problem: AnyProblem, served: Best, seconds: float) -> dict[str, Any]:
    tuned = fleet.tune(problem, seconds=seconds)
    assert tuned.job and tuned.job.best, tuned
    pair = [Choice(kernel=each.kernel, config=each.config) for each in (served, tuned.job.best)]
    if len(times_us := finals_us(tuned, pair)) < 2:
        times_us = finals_us(fleet.tune(problem, configs=pair, seconds=0.2), pair)
    return {
        "problem": problem.key,
        "from": served.measured_on.key,
        "predicted": served.expected_slowdown,
        "real": times_us[0] / times_us[1] if len(times_us) == 2 else math.inf,
        "tried": sum(tuned.job.trials.values()),
    }


def summary(lines: list[dict[str, Any]]) -> str:
    real = sorted(line["real"] for line in lines)
    predicted = [line["predicted"] for line in lines if line["predicted"]]
    said = f"{statistics.median(predicted):.3f} for {len(predicted)} shapes" if predicted else "nothing"
    return (
        f"{len(lines)} shapes: median slowdown {statistics.median(real):.3f}, 90th percentile "
        f"{real[math.ceil(0.9 * len(real)) - 1]:.3f}, worst {real[-1]:.3f}; predicted {said}. "
        f"Tuning a shape tried a median of {statistics.median(line['tried'] for line in lines):.0f} configs."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=3.0, help="the budget for each problem")
    parser.add_argument("--shapes", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device")
    parser.add_argument("--out", type=Path, help="a JSON file, rewritten after every shape")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        fleet = Fleet(stack, arguments.device)
        dtype, grid = GRIDS[fleet.device().kind]
        for sizes in itertools.product(*grid.values()):
            fleet.tune(gemm(dtype, *sizes), seconds=arguments.seconds)
        problems, lines = untuned(dtype, grid, arguments.shapes, arguments.seed), []
        print("| shape | borrowed from | predicted | real |\n|---|---|--:|--:|")
        for answer in stack.enter_context(Client(fleet.url)).look_up(problems):
            assert answer.best, answer.reason
            lines.append(line := measure(fleet, answer.problem, answer.best, arguments.seconds))
            predicted = f"{line['predicted']:.3f}" if line["predicted"] else "–"
            print(f"| {line['problem']} | {line['from']} | {predicted} | {line['real']:.3f} |", flush=True)
            if arguments.out:
                arguments.out.write_text(json.dumps(lines, indent=1))
        print(f"\n{summary(lines)}")


if __name__ == "__main__":
    main()
