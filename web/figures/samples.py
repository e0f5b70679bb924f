"""Raw samples: of a job's finalists side by side, and of one trial in the order taken."""

from collections.abc import Sequence

from tilewright.protocol.jobs import Job, Tie
from tilewright.protocol.results import StoredTrial
from tilewright.web import wording
from tilewright.web.figures.canvas import (
    ACCENT,
    GOOD,
    MUTED,
    WARN,
    Figure,
    Trace,
    as_text,
    axis,
    figure,
    label,
    line,
    points,
)

_MOST_DOTS = 150


def role(job: Job, trial: StoredTrial) -> str:
    def is_it(other: Tie) -> bool:
        return (other.kernel, other.config) == (trial.kernel, trial.config)

    if trial.status != "ok":
        return trial.status
    if trial.stage == "screen":
        return "screened"
    if job.best and is_it(job.best):
        return "winner"
    return "tie" if job.best and any(map(is_it, job.best.ties)) else "finalist"


def finalists(job: Job, ranked: Sequence[StoredTrial]) -> Figure | None:
    sampled = [trial for trial in ranked if trial.samples_us]
    if not sampled:
        return None
    traces: list[Trace] = []
    for place, trial in enumerate(sampled, 1):
        color = {"winner": GOOD, "tie": ACCENT}.get(part := role(job, trial), MUTED)
        box = _box(f"{place}. {part}", trial.samples_us, color, label(trial.kernel, wording.settings(trial.config)))
        traces.append(box | {"customdata": [f"/jobs/{job.id}/trials/{trial.id}"] * len(box["x"])})
    traces += [_box(as_text(each.name), each.samples_us, WARN, label(each.name)) for each in job.baselines]
    # One stray sample would squeeze every box into a line. A double click shows it.
    ends = [sorted(trace["x"]) for trace in traces if trace["x"]]
    low, high = min(each[0] for each in ends), max(each[int(0.9 * len(each))] for each in ends)
    margin = 0.1 * (high - low) or 0.05 * low
    xaxis = axis("time of one call (µs)", range=[low - margin, high + margin])
    return figure(traces, showlegend=False, xaxis=xaxis, yaxis=axis("", type="category", autorange="reversed"))


def _box(name: str, samples_us: Sequence[float], color: str, about: str) -> Trace:
    return {
        "type": "box",
        "name": name,
        "x": [round(each, 3) for each in samples_us],
        "text": [about] * len(samples_us),
        "boxpoints": "all" if len(samples_us) <= _MOST_DOTS else "outliers",
        "pointpos": 0,
        "jitter": 0.6,
        "hoveron": "points",
        "hovertemplate": "<b>%{x:,.2f} µs</b> %{text}<extra></extra>",
        "marker": {"color": color, "size": 3.5, "opacity": 0.55},
        "line": {"color": color, "width": 1.5},
        "fillcolor": "transparent",
    }


def in_order(trial: StoredTrial) -> Figure | None:
    """Drift and disturbances show here, where a box would hide them."""
    if not (trial.samples_us and trial.median_us):
        return None
    count = len(trial.samples_us)
    traces = [
        points("sample", range(1, count + 1), trial.samples_us, "%{y:,.2f} µs", marker={"color": ACCENT}),
        line("median", (0.5, count + 0.5), [trial.median_us] * 2, MUTED, dash="dash"),
    ]
    xaxis = axis("samples, in the order taken", showgrid=False, dtick=max(1, count // 50 * 10 or count // 10))
    return figure(traces, xaxis=xaxis, yaxis=axis("time of one call (µs)"))
