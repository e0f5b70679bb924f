"""Keeps the probes of a slow reference within bounds, since nothing tells how its cost grows with the sizes."""

from tilewright.kernels.problem import Problem

_SLOW_S = 1.0
_PROBES_S = 30.0


class Pace:
    """Notes how long one call of the reference takes on each problem."""

    def __init__(self, tuned: Problem) -> None:
        self._tuned = tuned
        self._calls_s: dict[Problem, float] = {}
        self._probes_s = 0.0

    def note(self, problem: Problem, seconds: float) -> None:
        """Record one call."""
        self._calls_s[problem] = min(seconds, self._calls_s.get(problem, seconds))
        self._probes_s += seconds * (problem != self._tuned)

    def allows(self, probe: Problem) -> bool:
        """Whether a probe is worth its time. Probes come smallest first, so those that are left out are the largest.

        A reference may be quadratic in a length. So once a call is slow, no probe is longer in that size.
        """
        tuned_s = self._calls_s.get(self._tuned, 0.0)
        if probe in self._calls_s:
            return True
        slow = [each for each, seconds in self._calls_s.items() if seconds > max(_SLOW_S, 2 * tuned_s)]
        return self._probes_s < _PROBES_S + 20 * tuned_s and not any(_as_long(probe, each) for each in slow)


def _as_long(probe: Problem, slow: Problem) -> bool:
    longest = max(slow.sizes, key=lambda size: getattr(slow, size))
    return bool(getattr(probe, longest) >= getattr(slow, longest))
