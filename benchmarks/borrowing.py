"""What a borrowed GEMM config really costs, beside what the lookup said it would.

    python -m benchmarks.borrowing [--db results/suites.db] [--shapes 40] [--seed 0]

The lookups are for random shapes among Llama-3-8B's layers. `--db` is a store of tuned neighbours, such as
`benchmarks.suites` leaves. Without one, the layers are timed here at five token counts, and stored as jobs.

Every shape's best-estimated configs go into one pool, so that few binaries serve all. A shape's "tuned" time is that of
the fastest among the pool's `--timed` best estimates. To time thousands of pairs in seconds, outputs are not checked.
"""

import argparse
import json
import math
import multiprocessing
import os
import random
import statistics
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.kernels import catalog
from tilewright.kernels.catalog import AnyProblem
from tilewright.kernels.device import Device
from tilewright.kernels.plan import Build, Plan
from tilewright.protocol import release
from tilewright.protocol.fleet import Claim, Finish, Outcome, Runner
from tilewright.protocol.jobs import JobRequest
from tilewright.protocol.lookups import Question
from tilewright.protocol.trials import Trial
from tilewright.runners.backends.discovery import backend_type, choose
from tilewright.runners.compile.binary_cache import BinaryCache
from tilewright.runners.compile.pool import CompilePool
from tilewright.runners.local_device import LocalDevice
from tilewright.runners.search import SearchSpace
from tilewright.service.auth.scopes import OWNER
from tilewright.service.db.engine import Database
from tilewright.service.lookup import resolver
from tilewright.service.queue import leases, submission
from tilewright.service.queue.claims import Poll

ROUNDS, FINALISTS = 9, 5
TUNED = {
    "gpu": ("bf16", (1, 16, 64, 256, 2048), ((6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336))),
    "cpu": ("f32", (16, 64, 256), ((128, 256), (512, 256))),
}
_TILING = ("SWAP", "TILE_M", "TILE_N", "SPLIT")
_HOPELESS = 1.6
_NOTABLE = 1.08  # a slowdown beyond which the two configs are shown

Entry = tuple[str, tuple[tuple[str, Any], ...]]  # a family's name and a config
Launchable = dict[Entry, tuple[Build, Plan]]


def gemm(dtype: str, m: int, n: int, k: int) -> AnyProblem:
    return catalog.parse_problem({"op": "gemm", "m": m, "n": n, "k": k, "dtype": dtype, "layout": "nt"})


def untuned(kind: str, count: int, seed: int) -> list[AnyProblem]:
    """Draw any m among the tuned ones, uniform in its logarithm, and a layer's n and k within half a doubling."""
    (dtype, tokens, layers), draw = TUNED[kind], random.Random(seed)
    sizes = ((round(tokens[0] * (tokens[-1] / tokens[0]) ** draw.random()), *draw.choice(layers)) for _ in range(count))
    return [gemm(dtype, m, *(64 * round(side * 2 ** draw.uniform(-0.5, 0.5) / 64) for side in nk)) for m, *nk in sizes]


def promising(device: Device, count: int, problem: AnyProblem) -> list[Entry]:
    """Return a problem's best-estimated configs, at most two of each tiling."""
    estimates_us: dict[Entry, float] = {}
    for family in catalog.fitting(problem, device):
        space = SearchSpace.of(family, problem, device, 0)
        estimates_us |= {
            (family.name, tuple(c.items())): us for c, us in zip(space.configs, space.costs_us, strict=True)
        }
    seen, kept = Counter[object](), []
    for name, config in sorted(estimates_us, key=estimates_us.__getitem__)[:500]:
        seen[tiling := (name, *(dict(config).get(each) for each in _TILING))] += 1
        kept += [(name, config)] * (seen[tiling] <= 2)
    return kept[:count]


def shortlist(
    device: Device, pool: Sequence[Entry], count: int, problem: AnyProblem, borrowed: Entry | None
) -> Launchable:
    """Return the pool's best estimates and the borrowed config. A neighbour gets only what its own search could try."""
    families = {family.name: family for family in catalog.fitting(problem, device)}
    params = {} if borrowed else {name: family.params(problem, device) for name, family in families.items()}
    estimates_us = {
        (name, config): families[name].cost_us(problem, dict(config), device)
        for name, config in pool
        if name in families and families[name].legal(problem, dict(config), device)
        if borrowed or all(value in params[name][key] for key, value in config)
    }
    best = sorted(estimates_us, key=estimates_us.__getitem__)[:count]
    wanted = [each for each in best if estimates_us[each] <= _HOPELESS * estimates_us[best[0]]] + [borrowed] * bool(
        borrowed
    )
    return {
        (name, config): (
            families[name].build(problem, dict(config), device),
            families[name].launches(problem, dict(config), device),
        )
        for name, config in filter(None, wanted)
    }


class Timer:
    """Times configs with a cold cache, on random operands that all problems share."""

    def __init__(self, local: LocalDevice, compilers: CompilePool, problems: Sequence[AnyProblem]) -> None:
        self._backend, self._compilers = backend_type(local.device.backend)(local), compilers
        self._programs: dict[Any, Any] = {}
        noise = np.random.default_rng(0).standard_normal(2**20, "float32")
        noise = noise.view("uint16")[1::2].copy() if problems[0].dtype == "bf16" else noise
        self._buffers = {}
        for place, operand in enumerate(problems[0].operands()):
            copies = math.ceil(max(each.operands()[place].span_bytes for each in problems) / noise.nbytes)
            buffer = self._buffers[operand.name] = self._backend.allocate(copies * noise.nbytes)
            buffer.reshape(copies, -1)[:] = self._backend.xp.asarray(noise.view("uint8"))

    def times_us(self, configs: Launchable, also: Entry | None = None) -> tuple[dict[Entry, float], dict[Entry, float]]:
        """Return every config's screened time, and the medians in turns of the fastest few and `also`."""
        calls = {entry: self._call(*each) for entry, each in configs.items()}
        rounds = [[call.time_us(cold=True) for call in calls.values()] for _ in range(2)]
        screened = dict(zip(calls, map(min, *rounds), strict=True))
        finalists = list(dict.fromkeys(filter(None, [*sorted(calls, key=screened.__getitem__)[:FINALISTS], also])))
        rounds = [[calls[each].time_us(cold=True) for each in finalists] for _ in range(ROUNDS)]
        return screened, dict(zip(finalists, map(statistics.median, zip(*rounds, strict=True)), strict=True))

    def _call(self, build: Build, plan: Plan) -> Any:
        if new := build.digest not in self._programs:
            self._programs[build.digest] = self._backend.load(build, self._compilers.submit(build, 120).result())
        scratch = {each.name: self._backend.allocate(each.size_bytes) for each in plan.scratch}
        for array in scratch.values():
            array.fill(0)
        call = self._backend.bind(self._programs[build.digest], plan, self._buffers | scratch)
        if new or scratch:  # a kernel's first launch loads it
            call.run()
        return call


def store(database: Database, local: LocalDevice, problem: AnyProblem, *stages: dict[Entry, float]) -> None:
    """Store a problem's screened and final times as one job."""
    about = {"version": release.version(), "kernel_digests": release.kernel_digests(local.device.backend)}
    runner = Runner(id="borrowing", device=local.device, environment=local.environment, **about)
    submission.submit_job(database, JobRequest(problem=problem), OWNER)
    lease = Poll(database, Claim(runner=runner), None, 60).look()
    assert lease
    trials = [
        Trial(
            kernel=name,
            kernel_digest=runner.kernel_digests[name],
            config=dict(config),
            stage=stage,
            status="ok",
            median_us=time_us,
            interval_us=(time_us, time_us),
        )
        for stage, times_us in zip(("screen", "final"), stages, strict=True)
        for (name, config), time_us in sorted(times_us.items(), key=lambda item: item[1])
    ]
    outcome = Outcome(state="done", winner=len(stages[0]))
    finish = Finish(runner_id=runner.id, attempt=lease.attempt, trials=trials, outcome=outcome)
    database.write(leases.finish, lease.job_id, None, finish, 60)


def measure(
    options: argparse.Namespace, local: LocalDevice, database: Database, cores: Executor, compilers: CompilePool
) -> None:
    device, (dtype, tokens, layers) = local.device, TUNED[local.device.kind]
    new = untuned(device.kind, options.shapes, options.seed)
    neighbours = [] if options.db else [gemm(dtype, m, *layer) for m in tokens for layer in layers]
    own = [
        cores.map(partial(promising, device, options.own), new),
        cores.map(partial(promising, device, 4 * options.own), neighbours),
    ]
    pool = list(dict.fromkeys(entry for lists in own for entries in lists for entry in entries))
    print(f"{len(pool)} configs in the pool", flush=True)

    def compiled(problems: Sequence[AnyProblem], borrowed: Sequence[Entry | None]) -> list[Launchable]:
        lists = list(cores.map(partial(shortlist, device, pool, options.timed), problems, borrowed))
        for binary in [compilers.submit(build, 120) for each in lists for build, _ in each.values()]:
            binary.result()
        return lists

    timer = Timer(local, compilers, new + neighbours)
    for problem, configs in zip(neighbours, compiled(neighbours, [None] * len(neighbours)), strict=True):
        store(database, local, problem, *timer.times_us(configs))
    question = Question(device=device.model)
    served = [database.read(resolver.best, problem, question) for problem in new]
    borrowed = [(best.kernel, tuple(best.config.items())) for best in served]
    print("| shape | borrowed from | expected | bound | real |\n|---|---|--:|--:|--:|")
    slowdowns, held = [], 0
    for problem, best, entry, configs in zip(new, served, borrowed, compiled(new, borrowed), strict=True):
        screened_us, finals_us = timer.times_us(configs, entry)
        for (name, config), time_us in screened_us.items() if options.jsonl else ():
            row = {"problem": problem.key, "kernel": name, "config": dict(config), "time_us": time_us}
            print(json.dumps(row), file=options.jsonl)
        slowdowns.append(real := finals_us[entry] / min(finals_us.values()))
        held += real <= (best.slowdown_bound or 0)
        ratios = " | ".join(
            f"{each:.3f}" if each else "–" for each in (best.expected_slowdown, best.slowdown_bound, real)
        )
        print(f"| {problem} | {best.measured_on} | {ratios} |", flush=True)
        if real > _NOTABLE:
            fastest = min(finals_us, key=finals_us.__getitem__)
            print(f"borrowed {entry[0]} {dict(entry[1])}\nfastest {fastest[0]} {dict(fastest[1])}", file=sys.stderr)
    print(
        f"\n{len(new)} shapes: median slowdown {statistics.median(slowdowns):.3f}, worst {max(slowdowns):.3f}; "
        f"{sum(each > _NOTABLE for each in slowdowns)} lost over 8%; the bound held for {held}, "
        f"and its median was {statistics.median(best.slowdown_bound or math.inf for best in served):.3f}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shapes", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--own", type=int, default=6, help="configs that a new shape adds to the pool; a neighbour, 4×")
    parser.add_argument("--timed", type=int, default=100, help="configs that are timed on each shape")
    parser.add_argument("--device")
    parser.add_argument("--db", type=Path)
    parser.add_argument("--jsonl", type=argparse.FileType("a"), help="append the new shapes' times, for a refit")
    options = parser.parse_args()
    local = choose(options.device)
    with ExitStack() as stack:
        cores = stack.enter_context(
            ProcessPoolExecutor(len(os.sched_getaffinity(0)), multiprocessing.get_context("fork"))
        )
        cores.submit(int).result()  # they fork before this process opens the device
        file = options.db or Path(stack.enter_context(tempfile.TemporaryDirectory()), "neighbours.db")
        database = stack.enter_context(closing(Database(f"sqlite:///{file}", create=not options.db)))
        compilers = stack.enter_context(closing(CompilePool(local.device, BinaryCache(local))))
        measure(options, local, database, cores, compilers)


if __name__ == "__main__":
    main()
