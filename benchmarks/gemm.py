"""Times a suite of GEMMs beside the vendor's best, cold or under sustained load, in a few seconds for each.

    python -m benchmarks.gemm ../shared/suites/gemm-aligned.csv [--sustained]

Of each family it screens the `--top` configs by estimate, as a job would first, and ranks the fastest again. The
finalists get all the checks, and are timed beside the baselines, which decides the winner and the vendor's best.
Then they take new samples in turn, and only those are reported.
"""

import argparse
import random
import statistics
import time
from collections.abc import Sequence
from concurrent.futures import Future, wait
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from benchmarks.configs import best_estimates
from benchmarks.suites import read_suite
from tilewright.runners.backends.discovery import choose
from tilewright.runners.candidate import Candidate
from tilewright.runners.tuning.timing_samples import sample_us
from tilewright.runners.tuning.worker_client import Subject, WorkerClient
from tilewright.runners.worker.job_setup import JobSetup

_HOPELESS = 1.1  # times the best estimate


@dataclass(frozen=True)
class Stage:
    """Rounds in which each subject gets one sample: a single call, or a burst of calls."""

    rounds: int
    burst_s: float = 0.0
    enough_if_steady: int | None = None  # rounds, if no subject's samples then differ by more than 1%

    def medians_us(self, worker: WorkerClient, subjects: Sequence[Subject]) -> dict[Subject, float]:
        """Return the subjects' median times, the fastest first."""
        samples: dict[Subject, list[float]] = {subject: [] for subject in subjects}
        order = random.Random(0)
        for done in range(self.rounds):
            if done == self.enough_if_steady and all(max(own) <= 1.01 * min(own) for own in samples.values()):
                break
            for subject in order.sample(subjects, len(subjects)):
                samples[subject].append(sample_us(worker, subject, self.burst_s))
        medians_us = {subject: statistics.median(own) for subject, own in samples.items()}
        return dict(sorted(medians_us.items(), key=lambda item: item[1]))


@dataclass(frozen=True)
class Method:
    screen: Stage
    leaders: int  # that go to the playoff
    playoff: Stage
    finalists: int  # that get all the checks
    choice: Stage  # among those and among the baselines, which also heats the device for the finals
    finals: Stage


COLD = Method(Stage(3), 16, Stage(25), 4, Stage(25), Stage(41))
SUSTAINED = Method(Stage(1, 0.002), 8, Stage(3, 0.024), 1, Stage(1, 0.1), Stage(6, 0.1, enough_if_steady=2))


def compare(worker: WorkerClient, candidates: list[Candidate], method: Method) -> dict[Subject, float]:
    """Return the times of the fastest config and of the fastest baseline. Raises Fault if a config fails a check."""
    leaders = list(method.screen.medians_us(worker, candidates))[: method.leaders]
    finalists = list(method.playoff.medians_us(worker, leaders))[: method.finalists]
    for finalist in finalists:
        assert isinstance(finalist, Candidate)
        worker.verify(finalist)
    ranked = list(method.choice.medians_us(worker, [*finalists, *worker.baselines()]))
    winner = next(each for each in ranked if each in finalists)
    baseline = [each for each in ranked if each not in finalists][:1]
    times_us = method.finals.medians_us(worker, [*finalists, *baseline])
    return {each: times_us[each] for each in (winner, *baseline)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", type=Path)
    parser.add_argument("--sustained", action="store_true")
    parser.add_argument("--top", type=int, default=250, help="of each family, this many configs (default: 250)")
    parser.add_argument("--device")
    parser.add_argument("--compile-only", action="store_true", help="fill the cache of binaries, and time nothing")
    options = parser.parse_args()
    method, ratios = SUSTAINED if options.sustained else COLD, []
    with closing(WorkerClient(choose(options.device))) as worker:
        work, binaries = [], list[Future[bytes | None]]()
        if not options.compile_only:
            worker.start_in_background()
        for problem in read_suite(options.suite):  # everything compiles ahead, while the first problems are measured
            setup = JobSetup(problem, cold=not options.sustained, burst_s=method.screen.burst_s)
            work.append((setup, best_estimates(problem, worker.device, options.top, _HOPELESS)))
            worker.begin(setup)
            binaries += map(worker.compile, work[-1][1])
        if options.compile_only:
            wait(binaries)
            return
        for setup, candidates in work:
            began_s = time.monotonic()
            worker.begin(setup)
            times_us = compare(worker, candidates, method)
            winner = next(each for each in times_us if isinstance(each, Candidate))
            if not (baseline := next((each for each in times_us if isinstance(each, str)), None)):
                parser.error(f"{setup.problem} has no baseline on {worker.device.name}")
            ratios.append(times_us[baseline] / times_us[winner])
            figures = f"{times_us[winner]:.2f} µs, {baseline} {times_us[baseline]:.2f} µs, {ratios[-1]:.3f}×"
            print(f"{setup.problem}: {figures}\n  {winner.key}, in {time.monotonic() - began_s:.1f} s", flush=True)
    print(f"Geometric mean {statistics.geometric_mean(ratios):.3f}×, minimum {min(ratios):.3f}×.")


if __name__ == "__main__":
    main()
