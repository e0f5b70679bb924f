"""The worker's side of a call: it runs configs on guarded copies of the call's tensors, and compares their answers."""

import math
import statistics
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from cachetools import LRUCache

from tilewright.kernels.dtypes import Array
from tilewright.kernels.plan import round_up
from tilewright.protocol.trials import Conditions
from tilewright.runners.backends.base import ALIGNMENT, Backend, Call
from tilewright.runners.backends.discovery import backend_type
from tilewright.runners.compile.toolchains import link
from tilewright.runners.faults import Fault
from tilewright.runners.local_device import LocalDevice
from tilewright.runners.process.step_deadlines import COMPILE, Step, begin_step
from tilewright.runners.triton_autotune.comparison import BYTES, TOLERANCES, Comparer, Difference, compared_as
from tilewright.runners.triton_autotune.messages import BufferSpec, Image, Invocation, Program

REFERENCE = "the reference"  # the key of its answer, beside the keys of configs
_POISON = 0xFF  # a NaN in every float type
_HALO_BYTES = (2**16, 2**24)  # the least and the most on each side of a buffer, which is otherwise a quarter of it
_ANSWERS_KEPT = 3
_FILLED_CACHES = 4
_LOAD_DEADLINE_S = 60.0

_Answer = Mapping[str, Array]  # each judged buffer's contents after a run


@dataclass(frozen=True)
class Tolerance:
    """How far floats may differ: as stated, or else by the coarser of a buffer's type and the kernel's arithmetic."""

    stated: float | None = None
    arithmetic: str | None = None
    factor: float = 1.0

    def of(self, dtype: str) -> float:
        derived = max(TOLERANCES.get(dtype, 0.0), TOLERANCES.get(self.arithmetic or dtype, 0.0))
        return self.factor * derived if self.stated is None else self.stated


class _Guarded:
    """A buffer between two halos. They hold NaN, which spoils a result that reads them and shows a stray write."""

    def __init__(self, backend: Backend, spec: BufferSpec) -> None:
        self._backend, self.dtype = backend, compared_as(spec.dtype)
        halo = round_up(min(max(spec.size_bytes // 4, _HALO_BYTES[0]), _HALO_BYTES[1]), ALIGNMENT)
        whole, start = backend.allocate(2 * halo + spec.misalignment + spec.size_bytes), halo + spec.misalignment
        backend.arrays.fill(whole, _POISON)
        self.data = whole[start : start + spec.size_bytes]
        self.halos = {"before its start": whole[:start], "past its end": whole[start + spec.size_bytes :]}
        self.outer_halves = whole[: halo // 2], whole[-halo // 2 :]

    def fill_halos(self, byte: int) -> None:
        for halo in self.halos.values():
            self._backend.arrays.fill(halo, byte)


@dataclass(frozen=True)
class _Loaded:
    call: Call
    arrays: Mapping[str, Array]  # kept alive, since the call holds only their addresses
    images: Mapping[str, Image]
    deadline_s: float


def _wrong(message: str, check: str) -> Fault:
    """Return the verdict on a config. It needs a step with a check, or the parent would blame the worker."""
    begin_step(Step(check=check))
    return Fault("wrong", message, check)


class CallWorker:
    """Runs configs in the worker. Every run starts from a fresh copy of the call's tensors."""

    def __init__(self, local: LocalDevice) -> None:
        self._kind, self._backend = local.device.kind, backend_type(local.device.backend)(local)
        self._monitor = self._backend.monitor()
        self._filler = self._backend.allocate(_FILLED_CACHES * local.device.cache_bytes)
        self._cache_states = (False, True) if local.device.cache_bytes else (False,)
        np.seterr(all="ignore")
        self.end()

    def begin(self, specs: Sequence[BufferSpec]) -> None:
        self.end()
        self._buffers = {spec.name: _Guarded(self._backend, spec) for spec in specs}
        self._initial = {spec.name: self._contents(spec.image) for spec in specs}
        self._poison = self._backend.allocate(_HALO_BYTES[1] + ALIGNMENT)
        self._backend.arrays.fill(self._poison, _POISON)

    def load_comparer(self, programs: Mapping[str, Program]) -> None:
        self._comparer = Comparer(self._backend, self._kind, programs)

    def end(self) -> None:
        self._buffers, self._initial = {}, {}
        self._images: dict[Image, Array] = {}
        self._loaded: dict[str, _Loaded] = {}
        self._answers: LRUCache[str, _Answer] = LRUCache(_ANSWERS_KEPT)
        self._expected: _Answer = {}
        self._backend.release()

    def load(self, key: str, invocation: Invocation, binary: bytes | None, deadline_s: float) -> tuple[Any, Any]:
        """Bind a config under a key, and return its registers and its shared bytes."""
        begin_step(Step(_LOAD_DEADLINE_S, COMPILE))
        program = self._backend.load(invocation.build, binary)
        begin_step(Step(check="launch"))
        try:
            plan = link(invocation.build, binary, invocation.plan)
        except ValueError as error:  # a descriptor that TMA does not take
            raise Fault("launch_error", str(error)) from None
        arrays = {name: each.data for name, each in self._buffers.items()}
        arrays |= {view: arrays[buffer][offset:] for view, (buffer, offset) in invocation.views.items()}
        arrays |= {each.name: self._backend.allocate(each.size_bytes) for each in plan.scratch}
        call = self._backend.bind(program, plan, arrays)
        self._loaded[key] = _Loaded(call, arrays, invocation.images, deadline_s)
        return call.registers, call.shared_bytes

    def screen(self, key: str, tolerance: Tolerance) -> None:
        """Check that a config neither writes out of bounds nor depends on what lies there. Raises Fault."""
        self._run(key, "canaries")
        self._check_halos()
        answer = self._copy_answer()
        for each in self._buffers.values():
            each.fill_halos(0)
        try:
            self._run(key, "NaN halos")
        finally:
            for each in self._buffers.values():
                each.fill_halos(_POISON)
        if mismatch := self._mismatch(answer, tolerance):
            self._run(key, "repeated runs")
            if again := self._mismatch(answer, tolerance):
                raise _wrong(f"two runs give different results. {again}", "repeated runs")
            raise _wrong(f"it reads out of bounds: its result changes with what lies there. {mismatch}", "NaN halos")

    def expect(self, images: Mapping[str, Image | None]) -> None:
        """Take the reference's answer."""
        self._expected = {
            name: self._contents(image) if image else self._initial[name] for name, image in images.items()
        }

    def differs(self, key: str, truth: str, tolerance: Tolerance, poisoned: Collection[str] = ()) -> str | None:
        """Run a config, and say how its answer differs from that of another config or of `REFERENCE`, if it does."""
        answer = self._answer(truth)
        self._run(key, "poisoned outputs" if poisoned else "repeated runs", poisoned)
        return self._mismatch(answer, tolerance)

    def changed(self, key: str) -> list[str]:
        """Return the buffers that a config changes."""
        return [name for name, data in self._answer(key).items() if data is not self._initial[name]]

    def sample_us(self, key: str, truth: str | None, tolerance: Tolerance) -> float:
        """Return the mean of two runs: after L2 was emptied by reads, and by writes, as `triton.autotune` does it.

        In a program a kernel finds both kinds of line there, and configs that tie on one can differ by a tenth on the
        other. If there is a `truth`, the answers are checked too.
        """
        return statistics.fmean(self._time_us(key, truth, tolerance, dirty) for dirty in self._cache_states)

    def _time_us(self, key: str, truth: str | None, tolerance: Tolerance, dirty: bool) -> float:
        answer, loaded = truth and self._answer(truth), self._loaded[key]
        self._reset(loaded)
        if dirty:
            self._backend.arrays.fill(self._filler, 0)
        begin_step(Step(loaded.deadline_s, "timed runs"))
        time_us = loaded.call.time_us(cold=not dirty)
        begin_step(Step())
        if answer and (mismatch := self._mismatch(answer, tolerance)):
            raise _wrong(f"a timed run gave another result. {mismatch}", "timed runs")
        return max(time_us, 0.001)

    def start_monitor(self) -> None:
        self._monitor = self._backend.monitor()

    def throttled(self) -> bool:
        return self._monitor.throttled()

    def conditions(self) -> Conditions:
        return self._monitor.conditions()

    def _contents(self, image: Image) -> Array:
        if image not in self._images:
            self._images[image] = self._backend.xp.asarray(np.fromfile(image.file, "uint8"))
        return self._images[image]

    def _reset(self, loaded: _Loaded) -> None:
        begin_step(Step())
        for name, each in self._buffers.items():
            image = loaded.images.get(name)
            self._backend.xp.copyto(each.data, self._contents(image) if image else self._initial[name])

    def _run(self, key: str, check: str, poisoned: Collection[str] = ()) -> None:
        loaded = self._loaded[key]
        self._reset(loaded)
        for name in set(poisoned) - loaded.images.keys():
            self._backend.arrays.fill(self._buffers[name].data, _POISON)
        begin_step(Step(loaded.deadline_s, check))
        loaded.call.run()
        begin_step(Step())

    def _check_halos(self) -> None:
        for name, each in self._buffers.items():
            for side, halo in each.halos.items():
                if found := self._damage(halo):
                    # What reaches far into a halo may have reached beyond it, into the copies that judge the others.
                    far = any(self._damage(outer) for other in self._buffers.values() for outer in other.outer_halves)
                    for other in self._buffers.values():
                        other.fill_halos(_POISON)
                    raise replace(_wrong(f"it writes {found.count:,} bytes of {name} {side}", "canaries"), taints=far)

    def _damage(self, halo: Array) -> Difference | None:
        return self._comparer.difference(halo, self._poison[: halo.size], BYTES)

    def _copy_answer(self) -> _Answer:
        return {
            name: self._copy(each.data) if self._comparer.difference(each.data, initial, BYTES) else initial
            for (name, each), initial in zip(self._buffers.items(), self._initial.values(), strict=True)
        }

    def _copy(self, data: Array) -> Array:
        copy = self._backend.allocate(data.size)
        self._backend.xp.copyto(copy, data)  # a plain copy of memory, where CuPy's `copy` compiles a kernel
        return copy

    def _answer(self, key: str) -> _Answer:
        if key != REFERENCE and key not in self._answers:
            self._run(key, "repeated runs")
            self._answers[key] = self._copy_answer()
        return self._expected if key == REFERENCE else self._answers[key]

    def _mismatch(self, answer: _Answer, tolerance: Tolerance) -> str | None:
        if tolerance.stated == math.inf:
            return None
        for name, want in answer.items():
            each = self._buffers[name]
            found = self._comparer.difference(each.data, want, each.dtype, tolerance.of(each.dtype))
            if found:
                return f"In {name}, {found}"
        return None
