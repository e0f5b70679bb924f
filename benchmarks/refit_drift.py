"""Fits the constants of `gemm_wgmma`'s drift, and prints their table for cost_constants.toml.

    python -m benchmarks.borrowing --shapes 1000 --jsonl times.jsonl
    python -m benchmarks.refit_drift times.jsonl

Run both on the same device. Drift strikes only some of the configs that are open to it, so no fit can predict their
times. This one minimises what each problem's first choice loses, and counts a large loss far more than a small one.
"""

import argparse
import dataclasses
import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.cli.problem_arguments import problem_from
from tilewright.kernels.device import Device
from tilewright.kernels.gemm.cuda import WGMMA, cost_constants
from tilewright.kernels.gemm.cuda.cost_constants import DriftRates
from tilewright.kernels.gemm.cuda.hopper_cost import Estimate, passes_us
from tilewright.kernels.gemm.cuda.hopper_cost_terms import Sizes, Terms
from tilewright.kernels.gemm.cuda.vectorised_cost import stacked
from tilewright.runners.backends.discovery import choose

_STEPS = (0.2, 0.2, 0.1, 0.1, 0.05, 0.05, 0.025, 0.025)  # of a constant's logarithm, for each pass over them all
_NEAR_TIE = 0.015  # estimates so close are about as likely to be chosen
_SQUARED_LOSS, _SQUARED_ERROR = 20, 8  # their weights beside the loss itself


class TimedProblem:
    """A problem's measured configs, and their estimates without drift."""

    def __init__(self, rows: Sequence[dict[str, Any]], device: Device) -> None:
        problem: Any = problem_from([rows[0]["problem"]])
        rates, configs = cost_constants.of(device), [row["config"] for row in rows]
        terms = stacked([Terms(problem, each, device, rates.wgmma) for each in configs])
        self._estimate = Estimate(problem, Sizes(problem, device, rates.wgmma), terms, device, rates, np)
        self._plain_us = self._estimate.total_us(np.array([passes_us(problem, each, rates) for each in configs]))
        self._times_us = np.array([row["time_us"] for row in rows])
        self._losses = self._times_us / self._times_us.min() - 1

    def first_loss(self, drift: DriftRates | None) -> float:
        return float(self._losses[(self._plain_us + (self._estimate.drift_us(drift) if drift else 0)).argmin()])

    def penalty(self, drift: DriftRates) -> float:
        logs = np.log(self._plain_us + self._estimate.drift_us(drift))
        chances, errors = np.exp((logs.min() - logs) / _NEAR_TIE), logs - np.log(self._times_us)
        expected = chances @ (self._losses + _SQUARED_LOSS * self._losses**2) / chances.sum()
        return float(expected + _SQUARED_ERROR * errors.var())


def fit(problems: Sequence[TimedProblem], drift: DriftRates) -> DriftRates:
    """Move one constant at a time, by ever smaller steps."""
    least = sum(each.penalty(drift) for each in problems)
    for step in _STEPS:
        for name in vars(drift):
            for factor in np.exp([step, -step]).tolist():
                moved = dataclasses.replace(drift, **{name: getattr(drift, name) * factor})
                if (penalty := sum(each.penalty(moved) for each in problems)) < least:
                    drift, least = moved, penalty
                    break
        print(f"# steps of {step}: {summary(problems, drift)}", flush=True)
    return drift


def summary(problems: Sequence[TimedProblem], drift: DriftRates | None) -> str:
    losses = np.array([each.first_loss(drift) for each in problems])
    return f"the first choice loses {losses.mean():.1%} on average, and over 15% on {(losses > 0.15).sum()}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--device")
    options = parser.parse_args()
    device, by_problem = choose(options.device).device, defaultdict(list)
    for row in (json.loads(line) for path in options.files for line in path.read_text().splitlines()):
        if row["kernel"] == WGMMA.name and row["problem"].startswith("gemm "):
            by_problem[row["problem"]].append(row)
    if not by_problem:
        parser.error(f"the files hold no times of {WGMMA.name} on a dense problem")
    problems = [TimedProblem(rows, device) for rows in by_problem.values()]
    before = cost_constants.of(device).wgmma_drift
    print(f"# {len(problems)} problems on {device.model}\n# without drift: {summary(problems, None)}")
    print(f"# before: {summary(problems, before)}", flush=True)
    for constant, value in vars(fit(problems, before)).items():
        print(f"{constant} = {float(f'{value:.3g}')}")


if __name__ == "__main__":
    main()
