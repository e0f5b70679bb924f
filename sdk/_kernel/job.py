"""A finished job with its trials at hand, for notebooks."""

from typing import TYPE_CHECKING, Any, Self

from pydantic import PrivateAttr

from tilewright.kernels.errors import InvalidInput
from tilewright.protocol.jobs import Job
from tilewright.protocol.trials import StoredTrial

if TYPE_CHECKING:
    import pandas


class TunedJob(Job):
    """A job as the HTTP API gives it, which can also list and draw its trials."""

    _trials: list[StoredTrial] = PrivateAttr([])

    @classmethod
    def of(cls, job: Job, trials: list[StoredTrial]) -> Self:
        tuned = cls(**dict(job))
        tuned._trials = trials
        return tuned

    def to_dataframe(self) -> "pandas.DataFrame":
        """Return a row for each config, by its last outcome and in the order tried, with a column for each parameter.

        The other columns are `status`, `median_us`, `low_us`, `high_us`, `energy_uj`, `stage`, `winner`, `elapsed_s`,
        `registers`, `max_error` and `failure`.
        """
        import pandas

        last = {(trial.kernel, *trial.config.items()): trial for trial in self._trials}
        first_s = {(trial.kernel, *trial.config.items()): trial.elapsed_s for trial in reversed(self._trials)}
        return pandas.DataFrame([trial.config | self._row(trial, first_s[key]) for key, trial in last.items()])

    def _row(self, trial: StoredTrial, elapsed_s: float) -> dict[str, Any]:
        low_us, high_us = trial.interval_us or (None, None)
        return {
            "status": trial.status,
            "median_us": trial.median_us,
            "low_us": low_us,
            "high_us": high_us,
            "energy_uj": trial.energy and trial.energy.median_uj,
            "stage": trial.stage,
            "winner": bool(self.best and self.best.config == trial.config),
            "elapsed_s": elapsed_s,
            "registers": trial.registers,
            "max_error": trial.max_error,
            "failure": trial.failure and trial.failure.message,
        }

    def plot(self, by: str | None = None) -> Any:
        """Return a Plotly figure of each correct config's time: as the search went on, or `by` any column.

        A notebook shows the figure; elsewhere, call its `show()` or `write_html(path)`.

        Raises:
            InvalidInput: if `by` is no column of `to_dataframe()`.
        """
        import plotly.graph_objects as plotly

        table, x = self.to_dataframe(), by or "elapsed_s"
        if self._trials and x not in table.columns:
            raise InvalidInput(f"cannot plot by {by!r}: choose one of {', '.join(table.columns)}")
        figure = plotly.Figure(layout={"title": str(self.problem), "xaxis_title": by or "seconds into the search"})
        figure.update_yaxes(title="median time, µs", type="log")
        if self._trials:
            names, passed = list(self._trials[0].config), table[table["status"] == "ok"]
            for label, rows, size in (
                ("configs", passed[~passed["winner"]], 7),
                ("winner", passed[passed["winner"]], 14),
            ):
                text = [" ".join(f"{name}={row[name]}" for name in names) for row in rows.to_dict("records")]
                figure.add_scatter(
                    x=rows[x], y=rows["median_us"], name=label, text=text, mode="markers", marker_size=size
                )
        return figure

    def __str__(self) -> str:
        counts = ", ".join(f"{count} {status}" for status, count in self.trials.items() if count) or "no trials"
        if not self.best:
            return f"job {self.id}, {self.problem}: no winner ({counts}): {self.reason or self.state}"
        config = " ".join(f"{name}={value}" for name, value in self.best.config.items())
        return f"job {self.id}, {self.problem}: {config} takes {self.best.median_us:,.2f} µs ({counts})"

    def __repr__(self) -> str:
        return f"<{self}>"
