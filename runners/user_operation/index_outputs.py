"""Recognises an integer output that indexes an input, as argmax, top-k, argsort and pooling do.

Perturbed runs show only some members of a large group of equal values, and judge each element alone. Once the output is
known for an index, every member of the group is right and nothing else is. Along one axis, none may stand twice.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tilewright.kernels.dtypes import Array


@dataclass(frozen=True)
class IndexOutput:
    """An output and the input that it indexes, each as [before the axis, along it, after it]."""

    exact: Array
    keys: Array
    closeness: float  # the relative difference within which two keys tie
    flat: bool  # whether an index runs over several axes, as in pooling, where windows that overlap may share one

    @classmethod
    def find(
        cls, exact: Array, alternatives: Iterable[Array], inputs: Iterable[Array], closeness: float
    ) -> Self | None:
        """Return the first reading under which all the values that perturbed runs gave are ties with the exact ones."""
        alternatives = [(np.flatnonzero(each != exact), each.ravel()) for each in alternatives]
        for keys in inputs:
            for before, after, flat in _splits(keys.shape, exact.shape):
                found = cls(exact.reshape(before, -1, after), keys.reshape(before, -1, after), closeness, flat)
                indexes = exact.min() >= 0 and exact.max() < found.keys.shape[1]
                if indexes and all(found.ties(places, values[places]).all() for places, values in alternatives):
                    return found
        return None

    def ties(self, places: Array, got: Array) -> Array:
        """Return which of the indices, found at these flat places, select a key that ties with the reference's."""
        before, _, after = np.unravel_index(places, self.exact.shape)
        inside = (got >= 0) & (got < self.keys.shape[1])
        own, right = (self.keys[before, index, after] for index in (got * inside, self.exact.ravel()[places]))
        return inside & (np.abs(own - right) <= self.closeness * np.abs(right))

    def repeats(self, places: Array, got: Array) -> Array:
        """Return which of the indices stand twice along the axis, given all that differ from the reference's."""
        if self.flat or _repeated(self.exact).any():
            return np.zeros(places.size, "bool")
        output = self.exact.copy()
        output.ravel()[places] = got
        return _repeated(output).ravel()[places]


def _splits(keys: tuple[int, ...], output: tuple[int, ...]) -> Iterator[tuple[int, int, bool]]:
    """Yield the element counts before and after each axis that the output lacks or has in another length.

    Then do so for the last few axes taken as one, and say that they are several.
    """
    for axis in reversed(range(len(keys))):
        others = keys[:axis] + keys[axis + 1 :]
        if others in (output, output[:axis] + output[axis + 1 :]):
            yield int(np.prod(keys[:axis])), int(np.prod(keys[axis + 1 :])), False
    if np.prod(output) == 1:
        yield 1, 1, False
    for axis in reversed(range(len(keys) - 1)):
        if keys[:axis] == output[:axis]:
            yield int(np.prod(keys[:axis])), 1, True


def _repeated(indices: Array) -> Array:
    order = np.argsort(indices, axis=1)
    same = np.diff(np.take_along_axis(indices, order, axis=1), axis=1) == 0
    in_order, repeated = np.zeros((2, *indices.shape), "bool")
    in_order[:, 1:] |= same
    in_order[:, :-1] |= same
    np.put_along_axis(repeated, order, in_order, axis=1)
    return repeated
