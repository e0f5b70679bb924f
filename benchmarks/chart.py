"""Draws attention's rate against the sequence length, from a run of `benchmarks.suites`.

python -m benchmarks.suites ../shared/workloads/flash_attention_bench.csv --seconds 3 --out build/flash
python -m benchmarks.chart build/flash.json docs/images/attention.png
"""

import argparse
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.suites import Run
from tilewright.kernels.attention.problem import Attention

NAMES = {"cudnn": "cuDNN", "flash-attention-2": "FlashAttention-2"}

Rates = dict[str, dict[int, float]]  # TFLOP/s by contender and length


def panels(run: Run) -> dict[tuple[int, int], Rates]:
    """By causality and head size."""
    found: dict[tuple[int, int], Rates] = defaultdict(lambda: defaultdict(dict))
    for row in (row for rows in run.suites.values() for row in rows):
        if isinstance(problem := row.problem, Attention) and row.job and row.job.best:
            times_us = {"Tilewright": row.job.best.median_us}
            times_us |= {NAMES.get(each.name, each.name): each.median_us for each in row.job.baselines}
            for name, time_us in times_us.items():
                found[problem.causal, problem.head_dim][name][problem.kv_len] = problem.flops / time_us / 1e6
    return found


def draw(run: Run) -> Figure:
    if not (found := panels(run)):
        raise ValueError("the run has no attention problem with a winner")
    figure = Figure(figsize=(3 * len(found), 3.6), layout="constrained")
    plots = figure.subplots(1, len(found), sharey=True, squeeze=False)[0]
    for plot, ((causal, head_dim), rates) in zip(plots, sorted(found.items()), strict=True):
        for (name, by_length), marker in zip(rates.items(), "os^D", strict=False):
            plot.plot(*zip(*sorted(by_length.items()), strict=True), marker=marker, label=name)
        lengths = sorted(rates["Tilewright"])
        plot.set(title=f"head {head_dim}{', causal' * causal}", xlabel="tokens", xscale="log")
        plot.set_xticks(lengths, [f"{length // 1024}k" if length % 1024 == 0 else str(length) for length in lengths])
        plot.minorticks_off()
        plot.grid(alpha=0.3)
    plots[0].set_ylabel("TFLOP/s")
    plots[0].set_ylim(bottom=0)
    plots[0].legend(loc="lower right")
    figure.suptitle(f"Attention, forward, on an {run.device.model}")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path, help="the JSON file of `benchmarks.suites`")
    parser.add_argument("image", type=Path, help="its suffix decides the format")
    arguments = parser.parse_args()
    try:
        draw(Run.model_validate_json(arguments.run.read_bytes())).savefig(arguments.image, dpi=110)
    except (ValueError, OSError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
