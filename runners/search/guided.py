"""The default search: hints and estimates first, then batches chosen by a surrogate of each family."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cache
from statistics import NormalDist

import numpy as np
from threadpoolctl import ThreadpoolController

from tilewright.runners.search.acquisition import Acquisition, CandidatePool, Move
from tilewright.runners.search.encoding import Floats
from tilewright.runners.search.space import Pick, SearchSpace
from tilewright.runners.search.strategy import Search

_INITIAL_RESULTS = 5  # results that the first model waits for
_FAMILY_SLACK = 3.0  # a family estimated, or measured, this much slower than the best one still gets trials
_BATCH_SHARE, _LARGEST_BATCH = 10, 128
_ESTIMATE_EVERY = 4
_PATIENCE = 20  # results without a new best, after which restarts begin
_PROGRESSING: Sequence[Move] = ("best", "local", "best", "best")
_STUCK: Sequence[Move] = ("best", "local", "best", "restart")

_SHARES = np.linspace(0.0005, 0.9995, 1000)
_QUANTILES = np.array([NormalDist().inv_cdf(share) for share in _SHARES])


class Guided(Search):
    """Searches by Bayesian optimisation, with local moves and with restarts when it stops improving."""

    learns = True

    def _propose(self) -> Iterator[Pick]:
        ranked = {space: space.ranked(self._random) for space in self._spaces}
        self._pools = [CandidatePool(space, rows, self._random) for space, rows in ranked.items()]
        self._streams = {space: space.picks_starting_with(rows) for space, rows in ranked.items()}
        self._next_by_estimate = {space: next(stream) for space, stream in self._streams.items()}
        self._fastest_us: dict[SearchSpace, float] = {}
        self._move_counter = itertools.count()
        yield from self._hints[:1]
        for space in self._spaces:
            if space.least_cost_us <= _FAMILY_SLACK * self._spaces[0].least_cost_us:
                yield self._next_by_estimate[space]
        for hint in self._hints[1:]:
            yield hint
            yield from self._by_estimate()
        while len(self._asked) < self.size:
            ranking = self._ranking()
            # Spinning BLAS threads would take cores from the compilers, or from the very CPU that is being timed.
            with _blas().limit(limits=1):
                batch = (
                    self._model_batch(ranking) if len(self._times_us) >= _INITIAL_RESULTS and self._fastest_us else []
                )
            for pick in batch:
                yield pick
                if pick.space.least_cost_us and len(self._asked) % _ESTIMATE_EVERY == 0:
                    yield from self._by_estimate()
            for _ in range(0 if batch else 1 + len(ranking) // _BATCH_SHARE):
                yield from self._by_estimate()
            if not self._next_by_estimate:
                return

    def _ranking(self) -> list[Pick]:
        """Sort the configs tried, fastest first and failures last, and note each family's fastest time."""
        ranking = sorted(self._times_us, key=lambda pick: self._times_us[pick] or math.inf)
        self._fastest_us = {pick.space: time_us for pick in reversed(ranking) if (time_us := self._times_us[pick])}
        return ranking

    def _by_estimate(self) -> Iterator[Pick]:
        """Yield the untried config with the best estimate, if any is left."""
        for space, head in list(self._next_by_estimate.items()):
            if following := self._first_unasked(itertools.chain([head], self._streams[space])):
                self._next_by_estimate[space] = following
            else:
                del self._next_by_estimate[space]
        if self._next_by_estimate:
            yield min(self._next_by_estimate.values(), key=self._corrected_us)

    def _corrected_us(self, pick: Pick) -> float:
        """Return a config's estimate, scaled by how the family's best time compares with its best estimate."""
        least_us = pick.space.least_cost_us
        return pick.cost_us * self._fastest_us.get(pick.space, least_us) / least_us if least_us else 0.0

    def _model_batch(self, ranking: Sequence[Pick]) -> list[Pick]:
        scores = _scores(np.array([self._times_us[pick] or math.inf for pick in ranking]))
        acquisitions = self._acquisitions(ranking, scores)
        stuck = ranking[0] not in itertools.islice(reversed(self._times_us), _PATIENCE)
        moves = _STUCK if stuck else _PROGRESSING
        batch = []
        for _ in range(min(max(self._batch, len(ranking) // _BATCH_SHARE), _LARGEST_BATCH) if acquisitions else 0):
            move = moves[next(self._move_counter) % len(moves)]
            bests = ((*acquisition.best_for(move, scores[0]), acquisition) for acquisition in acquisitions)
            improvement, index, acquisition = max(bests, key=lambda best: best[0])
            if improvement == -math.inf:
                break
            batch.append(acquisition.take(index))
        return batch

    def _acquisitions(self, ranking: Sequence[Pick], scores: Floats) -> list[Acquisition]:
        """Score the untried configs of each family near the best time or, once those are used up, of the next best."""
        pending = self._asked - self._times_us.keys()
        acquisitions: list[Acquisition] = []
        best_us = min(self._fastest_us.values())
        for pool in sorted(self._pools, key=lambda pool: self._fastest_us.get(pool.space, math.inf)):
            if acquisitions and self._fastest_us.get(pool.space, math.inf) > _FAMILY_SLACK * best_us:
                break
            scored = {pick.row: score for pick, score in zip(ranking, scores, strict=True) if pick.space is pool.space}
            pending_rows = sorted(pick.row for pick in pending if pick.space is pool.space)
            if scored and (acquisition := pool.acquisition(scored, pending_rows)):
                acquisitions.append(acquisition)
        return acquisitions


def _scores(times_us: Floats) -> Floats:
    """Turn sorted times into standardised scores. Ranks limit slow outliers, and speeds keep the gaps at the top."""
    ranks = (np.searchsorted(times_us, times_us, "left") + np.searchsorted(times_us, times_us, "right")) / 2
    by_rank, by_speed = -np.interp(ranks / len(times_us), _SHARES, _QUANTILES), (times_us[0] / times_us) ** 2
    return _standardised(_standardised(by_rank) + _standardised(by_speed))


def _standardised(values: Floats) -> Floats:
    return np.asarray((values - values.mean()) / (values.std() + 1e-9))


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController()
