"""One job's trials as tables: each config once, by its last outcome."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sqlalchemy import select
from sqlalchemy.orm import Session

from tilewright.service.db.tables import AttemptRow, TrialRow
from tilewright.service.results import trials

_COLUMNS = ("id", "candidate", "kernel", "config", "stage", "status", "median_us", "elapsed_s")
_DETAILS = ("max_error", "registers", "shared_bytes")
SORTS = ("order", "kernel", "status", "median_us", *_DETAILS)


@dataclass(frozen=True)
class Outcomes:
    # Without samples and logs. `order` and `tried_s` say when a config was first tried, `screen_us` how it did then.
    frame: pd.DataFrame
    # For each kernel, the parameters as ordered categories of text, with the index of `frame`.
    params: Mapping[str, pd.DataFrame]

    @classmethod
    def read(cls, session: Session, attempt: AttemptRow) -> Self:
        details = [TrialRow.details[name].as_float() for name in (*_DETAILS, ("energy", "median_uj"))]
        query = select(*(getattr(TrialRow, name) for name in _COLUMNS), *details).where(trials.comparable(attempt))
        rows = session.connection().execute(query.order_by(TrialRow.id)).all()
        numbers = dict.fromkeys(("median_us", "elapsed_s", *_DETAILS, "energy_uj"), float)
        frame = pd.DataFrame(list(map(tuple, rows)), columns=[*_COLUMNS, *_DETAILS, "energy_uj"]).astype(numbers)
        configs = frame.groupby("candidate", sort=False)
        frame = frame.assign(
            order=configs.ngroup() + 1,
            tried_s=configs["elapsed_s"].transform("first"),
            screen_us=configs["median_us"].transform("first"),
        )
        frame = frame.drop_duplicates("candidate", keep="last").sort_values("order")
        return cls(frame, {str(kernel): _params(own) for kernel, own in frame.groupby("kernel", sort=False)})

    @property
    def timed(self) -> pd.DataFrame:
        return self.frame[(self.frame["status"] == "ok") & self.frame["median_us"].notna()]

    def varied(self, kernel: str) -> pd.DataFrame:
        """The parameters that took more than one value."""
        own = self.params[kernel]
        return own[[name for name in own.columns if len(own[name].cat.categories) > 1]]

    def matching(self, status: str, kernel: str, wanted: Mapping[str, str]) -> pd.DataFrame:
        rows = self.frame
        if status:
            rows = rows[rows["status"] != "ok" if status == "failed" else rows["status"] == status]
        if kernel:
            rows = rows[rows["kernel"] == kernel]
        for name, value in wanted.items():
            hits = [own.index[own[name] == value] for own in self.params.values() if name in own.columns]
            rows = rows[rows.index.isin(np.concatenate(hits) if hits else [])]
        return rows

    def sorted(self, rows: pd.DataFrame, by: str, descending: bool) -> pd.DataFrame:
        """By one of SORTS, or by `param.NAME` among one kernel's rows. Otherwise finalists first, then the fastest."""
        ranked = rows.assign(failed=rows["status"] != "ok").sort_values(["failed", "stage", "median_us", "order"])
        if by in SORTS:
            return ranked.sort_values(by, ascending=not descending, kind="stable")
        name, kernels = by.removeprefix("param."), rows["kernel"].unique()
        if len(kernels) == 1 and name in self.params[kernels[0]].columns:
            values = self.params[kernels[0]].loc[ranked.index, name]
            return ranked.reindex(values.sort_values(ascending=not descending, kind="stable").index)
        return ranked


def _params(rows: pd.DataFrame) -> pd.DataFrame:
    values = pd.DataFrame(rows["config"].tolist(), index=rows.index, dtype=object)
    return pd.DataFrame({name: _ordered(values[name]) for name in values.columns}, index=rows.index)


def _ordered(column: "pd.Series[Any]") -> "pd.Categorical[str]":
    """Numbers by size, then words."""
    codes, values = pd.factorize(column.to_numpy(), use_na_sentinel=False)
    texts = ["–" if pd.isna(value) else str(value) for value in values]
    keys = {
        text: (1, text) if text == "–" or isinstance(each, str) else (0, each)
        for text, each in zip(texts, values, strict=True)
    }
    order = sorted(keys, key=keys.__getitem__)
    places = {text: place for place, text in enumerate(order)}
    return pd.Categorical.from_codes(np.array([places[text] for text in texts])[codes], pd.Index(order), ordered=True)
