"""Buffers with a halo on each side, which show what a kernel read or wrote out of bounds."""

from functools import cache, lru_cache
from typing import Any, NoReturn

import numpy as np

from tilewright.kernels.correctness.boolean_reductions import anywhere, first_true
from tilewright.kernels.correctness.strided_view import view
from tilewright.kernels.dtypes import INTEGERS, Array, ArrayModule, size_of
from tilewright.kernels.plan import Scratch, round_up
from tilewright.kernels.problem import Operand
from tilewright.runners.backends.base import ALIGNMENT, Backend
from tilewright.runners.faults import Fault

# A byte repeated. The first is a NaN in every float type: read, it spoils the result. The second is finite in every
# one, so that a canary changes even under `c[i] += x`, and a stray write of NaN shows too.
NAN = 0xFF
FINITE = 0x40

_HALO_BYTES = 64 * 2**10
_LARGEST_HALO_BYTES = 16 * 2**20
_HALO_ROWS = 128


@cache
def _patterns(xp: ArrayModule, storage: Any) -> dict[int, Array]:
    """Return, for each of the two bytes, one element that is filled with it."""
    size = np.dtype(storage).itemsize
    return {byte: xp.asarray(np.full(size, byte, "uint8").view(storage)) for byte in (NAN, FINITE)}


@cache
def _intact_halo(xp: ArrayModule) -> Array:
    return xp.asarray(np.full(_HALO_BYTES, FINITE, "uint8"))


@lru_cache(maxsize=256)  # timed runs change the same elements again and again
def _slices(flat: int, shape: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(slice(index, index + 1) for index in map(int, np.unravel_index(flat, shape)))


class GuardedOperand:
    """One operand's buffer between two halos. The gaps between padded rows are guarded like them."""

    def __init__(self, backend: Backend, operand: Operand) -> None:
        self.operand, self._xp, self._arrays = operand, backend.xp, backend.arrays
        row_bytes = max(map(abs, operand.strides[-2:])) * size_of(operand.dtype)
        self._halo = round_up(min(max(_HALO_BYTES, _HALO_ROWS * row_bytes), _LARGEST_HALO_BYTES), ALIGNMENT)
        self._raw = backend.allocate(round_up(operand.span_bytes, 8) + 2 * self._halo)
        self._inside = slice(self._halo, self._halo + operand.span_bytes)
        self.data = self._raw[self._inside]
        self._elements = view(self._xp, self.data, operand)
        self._dense = self._elements.flags.c_contiguous and not operand.offset

    def image(self, values: Array | None) -> Array:
        """Return a copy of the whole buffer with these values, or with NaNs for an output that has none."""
        image = self._xp.empty_like(self._raw)
        self._arrays.fill(image, FINITE if self.operand.output else NAN)
        elements = view(self._xp, image[self._inside], self.operand)
        if values is None:
            self._fill(image, elements, NAN)
        else:
            self._arrays.encode(elements, values, self.operand.dtype)
        return image

    def _fill(self, raw: Array, elements: Array, byte: int) -> None:
        """Set every byte of the elements, which are a view of `raw`."""
        if self._dense:
            self._arrays.fill(raw[self._inside], byte)
        else:
            elements[...] = _patterns(self._xp, elements.dtype)[byte]

    def values_in(self, image: Array) -> Array:
        return self._arrays.decode(view(self._xp, image[self._inside], self.operand), self.operand.dtype)

    def load(self, image: Array) -> None:
        self._arrays.copy(self._raw, image)
        self._image, self._pristine = image, view(self._xp, image[self._inside], self.operand)

    def stored(self, image: Array, flat: int) -> Array:
        """Return a copy of one element of an image, in its storage type."""
        return self._arrays.clone(view(self._xp, image[self._inside], self.operand)[_slices(flat, self.operand.shape)])

    def put(self, flat: int, element: Array) -> None:
        """Write one element, both in the buffer and in the image that it is compared with."""
        index = _slices(flat, self.operand.shape)
        for each in (self._elements, self._pristine):
            self._arrays.copy(each[index], element)

    def poison(self, byte: int) -> None:
        """Make an output ready for a run. One that is updated, or that cannot hold NaNs, gets its image's values."""
        if self.operand.updated or self.operand.dtype in INTEGERS:
            self._restore()
        else:
            self._fill(self._raw, self._elements, byte)

    def take(self) -> Array:
        """Return the output's values, leaving it as its image has it for the next run."""
        values = self._arrays.decode(self._elements, self.operand.dtype)
        self._restore()
        return values

    def _restore(self) -> None:
        self._arrays.copy(self._elements, self._pristine)

    @property
    def size_bytes(self) -> int:
        return int(self._raw.size)

    def guards(self) -> list[tuple[Array, Array]]:
        """Return the arrays that a run must not change, each with what it must hold."""
        return [(self._raw.view("uint64"), self._image.view("uint64"))]

    def blame(self) -> NoReturn:
        """Raise the Fault that says where the buffer has changed."""
        operand = self.operand
        offset = (first_true(self._raw != self._image) - self._halo) // size_of(operand.dtype)
        length = operand.span_bytes // size_of(operand.dtype)
        if not 0 <= offset < length:
            where = "before the start" if offset < 0 else "past the end"
            message = f"wrote {where} of {operand.name}, first at element {offset} of a buffer of {length}"
        elif operand.output:
            message = f"wrote into the padding between the rows of {operand.name}, first at element {offset}"
        else:
            message = f"changed its input {operand.name}, first at element {offset} of {length}"
            raise Fault("wrong", message, "inputs unchanged", taints=True)
        raise Fault("wrong", message, "canaries", taints=True)


class GuardedScratch:
    """A scratch buffer between two halos. It is poisoned before every run, so that it cannot carry an answer."""

    def __init__(self, backend: Backend, scratch: Scratch) -> None:
        self._scratch, self._fill = scratch, backend.arrays.fill
        self._raw = backend.allocate(scratch.size_bytes + 2 * _HALO_BYTES)
        self._fill(self._raw, FINITE)
        self.data = self._raw[_HALO_BYTES : _HALO_BYTES + scratch.size_bytes]
        halos = self._raw[:_HALO_BYTES], self._raw[_HALO_BYTES + scratch.size_bytes :]
        self._guards = [(halo, _intact_halo(backend.xp)) for halo in halos]
        if scratch.counter and scratch.size_bytes:
            self._guards.append((self.data, backend.xp.zeros(scratch.size_bytes, "uint8")))
        if scratch.counter:
            self._fill(self.data, 0)

    def poison(self, byte: int) -> None:
        if not self._scratch.counter:
            self._fill(self.data, byte)

    def guards(self) -> list[tuple[Array, Array]]:
        """Return the arrays that a run must leave as they were, each with what it must hold."""
        return self._guards

    def blame(self) -> None:
        """Raise the Fault that says where the buffer is not as it should be."""
        name, size = self._scratch.name, self._scratch.size_bytes
        for start, where in ((0, "before the start"), (_HALO_BYTES + size, "past the end")):
            halo = self._raw[start : start + _HALO_BYTES]
            if anywhere(halo != FINITE):
                offset = start + first_true(halo != FINITE) - _HALO_BYTES
                message = f"wrote {where} of the scratch buffer {name}, first at byte {offset} of {size}"
                raise Fault("wrong", message, "canaries", taints=True)
        if self._scratch.counter and size and anywhere(self.data != 0):
            raise Fault("wrong", f"left byte {first_true(self.data != 0)} of {name} other than zero", "counters")
