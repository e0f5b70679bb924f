"""What a job's trials say about its parameters: which ones set the time, and which values go with failure."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tilewright.web.outcomes import Outcomes

LEAST_CONFIGS = 8
_ROUNDS = 12
_SHRINKAGE = 1.0  # in configs: the effect of a value that was seen once counts half
_MOST_CLUSTERS = 6


@dataclass(frozen=True)
class Effect:
    name: str
    share: float  # of the variance of all the effects
    best: str
    spread: float  # the time at its worst value over that at its best, with the others held equal


@dataclass(frozen=True)
class Importance:
    effects: list[Effect]  # the largest first
    explained: float  # the share of the variance of log time that the effects account for


def importance(params: pd.DataFrame, times_us: "pd.Series[float]") -> Importance | None:
    """Fits log time as a sum of one effect for each parameter's value.

    A search favours what is fast, so its parameters come correlated. Fitted together, one gets no credit for another.
    """
    columns = {name: params.loc[times_us.index, name].cat.remove_unused_categories() for name in params.columns}
    columns = {name: column for name, column in columns.items() if len(column.cat.categories) > 1}
    if len(times_us) < LEAST_CONFIGS or times_us.nunique() == 1 or not columns:
        return None
    logs = np.log(times_us.to_numpy())
    residuals = logs - logs.mean()
    codes = {name: column.cat.codes.to_numpy(dtype=np.intp) for name, column in columns.items()}
    weights = {name: np.bincount(own) + _SHRINKAGE for name, own in codes.items()}
    effects = {name: np.zeros(len(own)) for name, own in weights.items()}
    for _ in range(_ROUNDS):
        for name, own in codes.items():
            residuals += effects[name][own]
            effects[name] = np.bincount(own, residuals) / weights[name]
            residuals -= effects[name][own]
    variances = {name: float(effects[name][own].var()) for name, own in codes.items()}
    total = sum(variances.values()) or 1.0
    found = [
        Effect(name, variances[name] / total, columns[name].cat.categories[each.argmin()], float(np.exp(np.ptp(each))))
        for name, each in effects.items()
    ]
    return Importance(sorted(found, key=lambda effect: -effect.share), float(1 - residuals.var() / logs.var()))


@dataclass(frozen=True)
class Cluster:
    kernel: str
    setting: str  # such as `STAGES=5`, or empty for the kernel as a whole
    failed: int
    tried: int


def failure_clusters(outcomes: Outcomes) -> list[Cluster]:
    """The value that goes most with failure, then the one that does so among the remaining configs, and so on."""
    clusters = []
    for kernel in outcomes.params:
        params = outcomes.varied(kernel)
        failed = left = outcomes.frame.loc[params.index, "status"] != "ok"
        for _ in range(_MOST_CLUSTERS):
            if not (found := _most_telling(params, left)):
                break
            members = params[found[0]] == found[1]
            clusters.append(Cluster(kernel, "=".join(found), int(failed[members].sum()), int(members.sum())))
            left = left[~members[left.index]]
        if failed.any() and len(left) == len(failed):
            clusters.append(Cluster(kernel, "", int(failed.sum()), len(failed)))
    return sorted(clusters, key=lambda cluster: -cluster.failed)[:_MOST_CLUSTERS]


def _most_telling(params: pd.DataFrame, failed: "pd.Series[bool]") -> tuple[str, str] | None:
    """By the correlation between having the value and failing."""
    if failed.all() or not failed.any():
        return None
    best: tuple[float, tuple[str, str] | None] = (1e-9, None)
    for name, column in params.loc[failed.index].items():
        codes = column.cat.codes.to_numpy(dtype=np.intp)
        tried, failures = np.bincount(codes), np.bincount(codes, failed.to_numpy())
        scores = (failures - tried * failed.mean()) / np.sqrt(np.maximum(1, tried * (len(failed) - tried)))
        if scores.max() > best[0]:
            best = (scores.max(), (str(name), column.cat.categories[scores.argmax()]))
    return best[1]
