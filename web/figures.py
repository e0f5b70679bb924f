"""Plotly figures. Colours are the style sheet's variables, which the page fills in for its theme."""

import html

import pandas as pd
import plotly.graph_objects as go

from tilewright.protocol.jobs import Job
from tilewright.web import wording

MAX_POINTS = 3000
_AXIS = {"gridcolor": "var(--line)", "linecolor": "var(--line)", "zeroline": False, "automargin": True}
_HOVER = "%{text}<br>%{y:,.2f} µs<extra></extra>"


def search(job: Job, outcomes: pd.DataFrame) -> str:
    """Every config's time in the order tried, under the best so far and beside the vendor's libraries."""
    timed = outcomes[(outcomes["status"] == "ok") & outcomes["median_us"].notna()]
    record = timed.assign(best_us=timed["screen_us"].cummin())
    steps = pd.concat([record.drop_duplicates("best_us"), record.tail(1)])
    figure = go.Figure(layout=_layout())
    screened = _thinned(timed[timed["stage"] == "screen"])
    figure.add_trace(_points(screened, "screened", color="var(--accent)", size=7, opacity=0.55))
    figure.add_scatter(
        x=steps["order"].tolist(),
        y=steps["best_us"].tolist(),
        name="best screened so far",
        mode="lines",
        line={"shape": "hv", "color": "var(--accent)", "width": 2},
        hoverinfo="skip",
    )
    finalists = timed[timed["stage"] == "final"]
    figure.add_trace(_points(finalists, "finalist", color="var(--good)", size=11, symbol="diamond"))
    for baseline, dash in zip(job.baselines, ("dash", "dot", "dashdot", "longdash") * 2, strict=False):
        figure.add_scatter(
            x=[0.5, len(outcomes) + 0.5],
            y=[baseline.median_us] * 2,
            name=_as_text(baseline.name),
            mode="lines",
            line={"dash": dash, "color": "var(--muted)", "width": 1.5},
            hovertemplate="%{y:,.2f} µs",
        )
    if len(failures := outcomes[outcomes["status"] != "ok"]):
        _add_failures(figure, _thinned(failures))
    times_us = [*timed["median_us"], *(baseline.median_us for baseline in job.baselines)]
    if times_us and 6 < max(times_us) / min(times_us) < 1000:  # left alone, Plotly labels every digit, and they overlap
        figure.update_layout(yaxis_dtick="D2")
    return str(figure.to_json())


def _add_failures(figure: go.Figure, failures: pd.DataFrame) -> None:
    """They have no time, so they get a strip of their own."""
    strip = {"domain": [0.94, 1], "anchor": "x", "visible": False, "fixedrange": True}
    figure.update_layout(yaxis_domain=[0, 0.92], yaxis2=strip)
    figure.add_scatter(
        x=failures["order"].tolist(),
        y=[0] * len(failures),
        yaxis="y2",
        text=[f"{label}<br>{status}" for label, status in zip(_labels(failures), failures["status"], strict=True)],
        name="failed",
        mode="markers",
        marker={"color": "var(--bad)", "size": 7, "symbol": "x"},
        hovertemplate="%{text}<extra></extra>",
    )


def _layout() -> go.Layout:
    return go.Layout(
        template={},
        uirevision="kept",  # a live update leaves the zoom alone
        margin={"l": 10, "r": 10, "t": 10, "b": 10},
        paper_bgcolor="var(--card)",
        plot_bgcolor="var(--card)",
        font={"color": "var(--muted)", "family": "system-ui, sans-serif"},
        legend={"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom"},
        hoverlabel={"bgcolor": "var(--card)", "bordercolor": "var(--line)", "font": {"color": "var(--text)"}},
        xaxis={**_AXIS, "title": "configs, in the order tried", "showgrid": False},
        yaxis={**_AXIS, "title": "median time (µs)", "type": "log", "tickformat": ",~r", "nticks": 7},
    )


def _points(rows: pd.DataFrame, name: str, **marker: object) -> go.Scatter:
    x, y = rows["order"].tolist(), rows["median_us"].tolist()
    return go.Scatter(x=x, y=y, text=_labels(rows), name=name, mode="markers", marker=marker, hovertemplate=_HOVER)


def _thinned(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.iloc[:: len(rows) // MAX_POINTS + 1]


def _labels(rows: pd.DataFrame) -> list[str]:
    pairs = zip(rows["kernel"], rows["config"], strict=True)
    return [f"{_as_text(kernel)}<br>{_as_text(wording.settings(config))}" for kernel, config in pairs]


def _as_text(text: str) -> str:
    """Plotly reads some HTML in its labels."""
    return html.escape(text, quote=False)
