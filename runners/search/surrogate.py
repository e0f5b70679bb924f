"""A Gaussian process over one search space, which says how much each untried config is expected to improve on the best.

Two configs are alike by exp(−Σ weight · difference²) over the views of their parameters. The weights and the noise
are learnt, a few steps at a time. The family's estimate is both a trend and one more view.
"""

import math

import numpy as np

from tilewright.runners.search.encoding import Floats
from tilewright.runners.search.space import Rows, SearchSpace

_REACH = 4.0  # the sum over the parameters of their first weights
_NOISE = 0.02
_JITTER = 1e-3
_STEPS, _STEP_SIZE = 2, 0.25
_DOUBT = 2.0  # made-up observations, which keep the variance up while the real ones happen to agree
_ODD_VALUE = 0.1
_TREND, _TREND_POWER = 2.0, 4

_GAPS = np.linspace(-8, 8, 321)
_LOG_GAINS = np.log(
    [gap * math.erfc(-gap / math.sqrt(2)) / 2 + math.exp(-gap * gap / 2) / math.sqrt(2 * math.pi) for gap in _GAPS]
)


def _likeness(these: Floats, those: Floats) -> Floats:
    exponent = 2 * these @ those.T
    exponent -= (these * these).sum(1)[:, None]
    exponent -= (those * those).sum(1)
    return np.asarray(np.exp(np.clip(exponent, -30, 0, out=exponent), out=exponent))


class Surrogate:
    def __init__(self, space: SearchSpace) -> None:
        self._space, encoding = space, space.encoding
        self._view_of_column = np.append(encoding.view_of_column, len(encoding.weights))
        weights = np.append(encoding.weights, 1.0) * _REACH / max(encoding.dimensions, 1)
        self._prior = np.log(np.append(weights, _NOISE))
        self._logs = self._prior.copy()

    def forecast(self, tried: Rows, scores: Floats, pending: Rows, candidates: Rows) -> "Forecast":
        """Learn from the scores of the rows tried, where higher is better. Pending rows are as good as explored."""
        promise = self._promise(tried)
        residuals = scores - _TREND * promise
        level, centre = residuals.mean(), promise.mean()
        residuals = residuals - level
        features = self._features(tried)
        for _ in range(_STEPS):
            self._learn(features, promise - centre, residuals)
        scales, noise = self._scales()
        known = np.concatenate([tried, pending])
        seen, seen_trend = self._features(known) * scales, self._promise(known) - centre
        covariance = _likeness(seen, seen) + np.outer(seen_trend, seen_trend) + noise * np.eye(len(known))
        whitening = np.linalg.inv(np.linalg.cholesky(covariance))
        surprises = whitening[: len(tried), : len(tried)] @ residuals
        places, promise = (self._features(candidates) * scales).astype("f4"), self._promise(candidates).astype("f4")
        cross = _likeness(seen.astype("f4"), places)
        cross += np.outer(seen_trend.astype("f4"), promise - np.float32(centre))
        explained = whitening.astype("f4") @ cross
        means = level + _TREND * promise + surprises.astype("f4") @ explained[: len(tried)]
        means -= _ODD_VALUE * self._space.encoding.odd_values(self._space.points[candidates])
        spread = math.sqrt((surprises @ surprises + _DOUBT) / (len(tried) + _DOUBT))
        return Forecast(places, promise - np.float32(centre), means, explained, spread, noise)

    def _promise(self, rows: Rows) -> Floats:
        """1 for the best estimate, falling quickly towards 0; and 0 for all where there are no estimates."""
        least_us = self._space.least_cost_us
        if not 0 < least_us < math.inf:
            return np.zeros(len(rows))
        return (least_us / np.maximum(self._space.costs_us[rows], least_us)) ** _TREND_POWER

    def _features(self, rows: Rows) -> Floats:
        return np.column_stack([self._space.encoding.features(self._space.points[rows]), self._promise(rows)])

    def _scales(self) -> tuple[Floats, float]:
        return np.exp(self._logs[:-1] / 2)[self._view_of_column], math.exp(self._logs[-1]) + _JITTER

    def _learn(self, features: Floats, trend: Floats, residuals: Floats) -> None:
        """One step up the marginal likelihood, with a log-normal prior that holds each weight near its first value."""
        scales, noise = self._scales()
        seen = features * scales
        likeness = _likeness(seen, seen)
        inverse = np.linalg.inv(likeness + np.outer(trend, trend) + noise * np.eye(len(seen)))
        weighted = inverse @ residuals
        variance = (residuals @ weighted + _DOUBT) / (len(seen) + _DOUBT)
        pull = np.outer(weighted, weighted) / variance - inverse
        pairs = pull * likeness
        by_column = (seen * (pairs @ seen)).sum(0) - pairs.sum(1) @ (seen * seen)
        slopes = np.append(np.bincount(self._view_of_column, by_column), np.trace(pull) * noise / 2)
        slopes -= self._logs - self._prior
        self._logs += _STEP_SIZE * slopes / np.sqrt(1 + slopes * slopes / 4)


class Forecast:
    """Each candidate's predicted score. Taking one lowers the variance of similar ones, which spreads a batch out."""

    def __init__(
        self, places: Floats, trend: Floats, means: Floats, explained: Floats, spread: float, noise: float
    ) -> None:
        self._places, self._trend, self._means, self._spread, self._noise = places, trend, means, spread, noise
        self._explained, self._taken = explained, explained[:0]
        self._variances = 1 + trend * trend - np.einsum("ij,ij->j", explained, explained)
        self._open = np.ones(len(means), bool)

    def gains(self, score: float) -> Floats:
        """The log of each candidate's expected improvement on a score; −inf once it is taken."""
        deviations = self._spread * np.sqrt(np.maximum(self._variances, 1e-6))
        gaps = (self._means - score) / deviations
        gains = np.log(deviations) + np.interp(gaps, _GAPS, _LOG_GAINS) + np.minimum(gaps - _GAPS[0], 0)
        return np.where(self._open, gains, -math.inf)

    def take(self, index: int) -> None:
        self._open[index] = False
        shared = _likeness(self._places[index : index + 1], self._places)[0] + self._trend[index] * self._trend
        shared -= self._explained[:, index] @ self._explained + self._taken[:, index] @ self._taken
        shared /= math.sqrt(max(self._variances[index], 0) + self._noise)
        self._taken = np.vstack([self._taken, shared])
        self._variances -= shared * shared
