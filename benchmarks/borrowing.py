"""What a borrowed config really costs, beside what the lookup said it would.

    python -m benchmarks.borrowing --trials 32 --shapes 30 --out borrowing.json

The layers of Llama-3-8B are tuned at five token counts, unless `--db` has them. Random shapes among them are looked
up, all before any of them is tuned. Each is then searched, and its winner and the borrowed config are timed in turns.
"""

import argparse
import json
import math
import random
import statistics
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from benchmarks.suites import Fleet
from tilewright import Client
from tilewright.kernels.catalog import AnyProblem, named, parse_problem
from tilewright.protocol.jobs import Winner
from tilewright.protocol.lookups import Best
from tilewright.runners.backends.discovery import choose
from tilewright.runners.candidate import Candidate
from tilewright.runners.tuning.worker_client import WorkerClient
from tilewright.runners.worker.job_setup import JobSetup

ROUNDS = 21
TUNED = {
    "gpu": ("bf16", (1, 16, 64, 256, 2048), ((6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336))),
    "cpu": ("f32", (16, 256), ((128, 256), (512, 256))),
}


def gemm(dtype: str, m: int, n: int, k: int) -> AnyProblem:
    return parse_problem({"op": "gemm", "m": m, "n": n, "k": k, "dtype": dtype, "layout": "nt"})


def untuned(kind: str, count: int, seed: int) -> list[AnyProblem]:
    """Any m among the tuned ones, uniform in its logarithm, and a layer's n and k changed by up to half a doubling."""
    (dtype, tokens, layers), draw = TUNED[kind], random.Random(seed)
    sizes = ((round(tokens[0] * (tokens[-1] / tokens[0]) ** draw.random()), *draw.choice(layers)) for _ in range(count))
    return [gemm(dtype, m, *(64 * round(side * 2 ** draw.uniform(-0.5, 0.5) / 64) for side in nk)) for m, *nk in sizes]


def slowdown(worker: WorkerClient, problem: AnyProblem, served: Winner, tuned: Winner) -> float:
    pair = [Candidate(named(problem.op, each.kernel), each.config) for each in (served, tuned)]
    worker.begin(JobSetup(problem))
    for candidate in pair:
        worker.screen(candidate)
    rounds_us = [[worker.sample_us(candidate) for candidate in pair] for _ in range(ROUNDS)]
    worker.end()
    served_us, tuned_us = map(statistics.median, zip(*rounds_us, strict=True))
    return float(served_us / tuned_us)


def measure(fleet: Fleet, worker: WorkerClient, problem: AnyProblem, served: Best, trials: int) -> dict[str, Any]:
    job = fleet.tune(problem, trials=trials, check_only=True).job
    assert job and job.best, job
    real = slowdown(worker, problem, served, job.best)
    return {"problem": problem.key, "from": served.measured_on.key, "predicted": served.expected_slowdown, "real": real}


def summary(lines: list[dict[str, Any]]) -> str:
    real = sorted(line["real"] for line in lines)
    predicted = [line["predicted"] for line in lines if line["predicted"]]
    said = f"{statistics.median(predicted):.3f} for {len(predicted)} shapes" if predicted else "nothing"
    return (
        f"{len(lines)} shapes: median slowdown {statistics.median(real):.3f}, 90th percentile "
        f"{real[math.ceil(0.9 * len(real)) - 1]:.3f}, worst {real[-1]:.3f}; predicted {said}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=4.0, help="the budget for each neighbour")
    parser.add_argument("--trials", type=int, default=100, help="the budget for each untuned shape")
    parser.add_argument("--shapes", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device")
    parser.add_argument("--db", type=Path, help="a SQLite file of earlier results, to which this run adds its own")
    parser.add_argument("--out", type=Path, help="a JSON file, rewritten after every shape")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        fleet, local = Fleet(stack, arguments.device, arguments.db), choose(arguments.device)
        worker, client = stack.enter_context(closing(WorkerClient(local))), stack.enter_context(Client(fleet.url))
        fleet.device()
        dtype, tokens, layers = TUNED[local.device.kind]
        neighbours = [gemm(dtype, m, *layer) for m in tokens for layer in layers]
        for answer in client.look_up(neighbours, device=local.device.model, exact=True):
            if not answer.best:
                fleet.tune(answer.problem, seconds=arguments.seconds)
        problems, lines = untuned(local.device.kind, arguments.shapes, arguments.seed), []
        print("| shape | borrowed from | predicted | real |\n|---|---|--:|--:|")
        for answer in client.look_up(problems, device=local.device.model):
            assert answer.best and not answer.best.verified, answer
            lines.append(line := measure(fleet, worker, answer.problem, answer.best, arguments.trials))
            predicted = f"{line['predicted']:.3f}" if line["predicted"] else "–"
            print(f"| {line['problem']} | {line['from']} | {predicted} | {line['real']:.3f} |", flush=True)
            if arguments.out:
                arguments.out.write_text(json.dumps(lines, indent=1))
        print(f"\n{summary(lines)}")


if __name__ == "__main__":
    main()
