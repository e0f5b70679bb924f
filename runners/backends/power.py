"""Measures a device's mean power from its energy counter.

The counter moves in steps, about ten times a second on an H100. Two readings at arbitrary moments would be off by up to
a step, so a thread notes when each step appears, and the power is the slope of a line through those points.
"""

import statistics
import threading
import time
from collections.abc import Callable, Sequence
from typing import Self

_POLL_S = 0.001
_SETTLING_S = 0.08  # a step that appears sooner still holds energy from before the load


class PowerWindow:
    """Follows an energy counter while the `with` block runs. The device must be busy throughout."""

    def __init__(self, read_mj: Callable[[], int]) -> None:
        self._read_mj, self._ended = read_mj, threading.Event()
        self._thread = threading.Thread(target=self._poll, name="energy counter", daemon=True)
        self.steps: list[tuple[float, int]] = []  # seconds into the window, and the counter's new value

    def __enter__(self) -> Self:
        self._began_s, self._last_mj = time.perf_counter(), self._read_mj()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._thread.join()

    def _poll(self) -> None:
        while not self._ended.wait(_POLL_S):
            asked_s, energy_mj = time.perf_counter(), self._read_mj()
            if energy_mj != self._last_mj and not self._ended.is_set():
                self.steps.append(((asked_s + time.perf_counter()) / 2 - self._began_s, energy_mj))
            self._last_mj = energy_mj

    @property
    def power_w(self) -> float | None:
        """Return the mean power, or None if the window was too short for the counter."""
        return slope_w([step for step in self.steps if step[0] >= _SETTLING_S])


def slope_w(steps: Sequence[tuple[float, int]]) -> float | None:
    """Return the power that fits the counter's steps best, or None if there are too few to tell."""
    if len(steps) < 2:
        return None
    times_s, energies_mj = zip(*steps, strict=True)
    power_w = statistics.linear_regression(times_s, [each - energies_mj[0] for each in energies_mj]).slope / 1000
    return power_w if power_w > 0 else None
