"""Changes of single input elements in place, which expose a kernel that answers from what it has seen before."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from random import Random

import numpy as np

from tilewright.kernels.correctness.reference import Case
from tilewright.kernels.dtypes import Array
from tilewright.kernels.problem import Problem
from tilewright.runners.backends.transfers import overwrite

_SAMPLED = 1024


@dataclass(frozen=True)
class Change:
    """A case's inputs with one element replaced in each of `names`, or with two swapped, which keeps any checksum."""

    case: Case
    names: tuple[str, ...]
    swap: bool = False


@dataclass(frozen=True)
class Edit:
    """The element `target` of an input takes the value of its element `source`. Both are flat indices."""

    name: str
    target: int
    source: int
    before: float
    after: float


def edits_of(change: Change, problem: Problem, values: Mapping[str, Array], seed: int) -> list[Edit]:
    """Return the edits that make the change in a case's inputs. There are none if no element can be changed alone."""
    random = Random(f"{seed} {problem} {change}")
    return [edit for name in change.names for edit in _edits(name, values[name], change.swap, random)]


def apply(edits: Iterable[Edit], values: Mapping[str, Array]) -> None:
    for edit in edits:
        element = values[edit.name].ravel()[edit.target : edit.target + 1]
        overwrite(element, np.full(1, edit.after, element.dtype))


def _edits(name: str, values: Array, swap: bool, random: Random) -> list[Edit]:
    """Give a random element the most different value that is nearby. Taken from the input, it is a valid one."""
    flat, target = values.ravel(), random.randrange(values.size)
    start = random.randrange(max(1, values.size - _SAMPLED))
    before, sample = flat[target].item(), flat[start : start + _SAMPLED].tolist()
    finite = [value for value in sample if math.isfinite(value)]
    if not (finite and math.isfinite(before)):
        return []
    after = max(min(finite), max(finite), key=lambda value: abs(value - before))
    source = start + sample.index(after)
    edits = [Edit(name, target, source, before, after), Edit(name, source, target, after, before)]
    return edits[: 1 + swap] if after != before else []
