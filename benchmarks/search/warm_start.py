"""How many trials a neighbour's winner saves: until a search comes within 3% of the best that any of them found.

python benchmarks/search/warm_start.py "gemm m=192 n=6144 k=4096 dtype=bf16 layout=nt" m=256
"""

import argparse
import math
import statistics
from contextlib import closing

from jobs import Direct

from tilewright.cli.words import problem_from
from tilewright.protocol.fleet import Hint
from tilewright.protocol.jobs import Budget, JobRequest
from tilewright.runners.discovery import choose
from tilewright.runners.rig import Rig

_NEAR = 1.03


def report(rig: Rig, words: str, change: str, trials: int, seeds: int) -> str:
    problem = problem_from(words.split())
    neighbour = problem.resized({name: int(size) for name, size in (word.split("=") for word in change.split())})

    def job(seed: int, hints: list[Hint], on: object = problem) -> Direct:
        return Direct(rig, JobRequest(problem=on, budget=Budget(trials=trials), seed=seed, check_only=True), hints)

    winner = job(seeds, [], neighbour).winner
    starts = {"cold": [], "warm": [Hint(kernel=winner.kernel, config=winner.config)]}
    runs: dict[str, list[list[float]]] = {start: [] for start in starts}
    for seed in range(seeds):
        for start, hints in starts.items():
            screened = (trial for trial in job(seed, hints).trials if trial.stage == "screen")
            runs[start].append([trial.median_us or math.inf for trial in screened])
    goal_us = _NEAR * min(min(run) for own in runs.values() for run in own)
    cells = []
    for own in runs.values():
        needed = [next((count for count, us in enumerate(run, 1) if us <= goal_us), math.inf) for run in own]
        cells.append(f"{statistics.median(needed):g} ({', '.join(f'{count:g}' for count in needed)})")
    return f"| {problem} | {change} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", nargs="+", help="a problem, then the sizes in which its tuned neighbour differs")
    parser.add_argument("--trials", type=int, default=60)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--device")
    options = parser.parse_args()
    print("| problem | neighbour | cold: median (each seed) | warm |\n|---|---|--:|--:|")
    with closing(Rig(choose(options.device))) as rig:
        rig.start()
        for words, change in zip(options.pairs[::2], options.pairs[1::2], strict=True):
            print(report(rig, words, change, options.trials, options.seeds), flush=True)


if __name__ == "__main__":
    main()
