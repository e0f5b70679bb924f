"""NumPy's basic indexing as arithmetic on shapes and strides."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import Self, TypeAlias

Index: TypeAlias = tuple[int | slice | EllipsisType | None, ...]


@dataclass(frozen=True)
class View:
    """Part of a row-major array. Element [i, j, …] of it is element `start + i·strides[0] + j·strides[1] + …`."""

    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, shape: tuple[int, ...], index: Index) -> Self:
        """Index an array of this shape. Raises ValueError where NumPy would, and where nothing is selected."""
        taken = sum(isinstance(part, int | slice) for part in index)
        if taken > len(shape):
            raise ValueError(f"has {taken} indices, and the shape has only {len(shape)}")
        if index.count(...) > 1:
            raise ValueError("has more than one ellipsis")
        gap = index.index(...) if ... in index else len(index)
        whole = (*index[:gap], *[slice(None)] * (len(shape) - taken), *index[gap + 1 :])
        axes = iter((side, math.prod(shape[axis + 1 :])) for axis, side in enumerate(shape))
        start, kept = 0, []
        for part in whole:
            side, stride = (1, 0) if part is None else next(axes)
            if isinstance(part, int):
                if not -side <= part < side:
                    raise ValueError(f"has the index {part}, which is outside a side of {side}")
                start += part % side * stride
            elif chosen := range(side)[part if isinstance(part, slice) else slice(None)]:
                start += chosen.start * stride
                kept.append((len(chosen), stride * max(-side, min(side, chosen.step))))
            else:
                raise ValueError(f"selects nothing from a side of {side}")
        sides, strides = zip(*kept or [(1, 1)], strict=True)
        return cls(start, sides, strides)

    @property
    def lowest(self) -> int:
        return self.start + sum((side - 1) * min(0, step) for side, step in zip(self.shape, self.strides, strict=True))

    def broadcast(self, shape: tuple[int, ...]) -> Self:
        """Broadcast the view to a shape. Raises ValueError unless NumPy could assign it to one."""
        padding = [(1, 0)] * (len(shape) - len(self.shape))
        axes = [*padding, *zip(self.shape, self.strides, strict=True)]
        surplus, axes = axes[: -len(shape)], axes[-len(shape) :]
        pairs = list(zip(axes, shape, strict=True))
        if any(side != 1 for side, _ in surplus) or any(side not in (1, wanted) for (side, _), wanted in pairs):
            raise ValueError(
                f"has the shape {format_shape(self.shape)}, which does not broadcast to {format_shape(shape)}"
            )
        return type(self)(self.start, shape, tuple(stride if side == wanted else 0 for (side, stride), wanted in pairs))


def collapsed(views: Sequence[View]) -> list[View]:
    """Merge the axes of views of one shape as far as possible, and give the last view positive strides.

    Each element is computed on its own, so an axis may be traversed from either end as long as all views agree.
    """
    starts = [view.start for view in views]
    axes = [(side, [view.strides[axis] for view in views]) for axis, side in enumerate(views[0].shape)]
    merged: list[tuple[int, list[int]]] = []
    for side, strides in [each for each in axes if each[0] > 1] or axes[-1:]:
        if strides[-1] < 0:
            starts = [start + (side - 1) * stride for start, stride in zip(starts, strides, strict=True)]
            strides = [-stride for stride in strides]
        continues = bool(merged) and merged[-1][1] == [side * stride for stride in strides]
        merged.append((merged.pop()[0] * side if continues else side, strides))
    shape = tuple(side for side, _ in merged)
    return [View(start, shape, tuple(strides[at] for _, strides in merged)) for at, start in enumerate(starts)]


def format_shape(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))
