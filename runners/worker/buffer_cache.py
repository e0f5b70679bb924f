"""Keeps a job's buffers and references, so that the next finalist finds them ready."""

from collections.abc import Callable
from typing import Any

from tilewright.kernels.correctness.random_inputs import Draws
from tilewright.kernels.correctness.reference import Reference
from tilewright.kernels.device import Device
from tilewright.kernels.problem import Problem
from tilewright.runners.backends.base import Backend
from tilewright.runners.process.step_deadlines import Step, begin_step
from tilewright.runners.worker.job_setup import JobSetup
from tilewright.runners.worker.problem_buffers import Inputs, ProblemBuffers

_HOST_CACHE_BYTES = 2 * 2**30


class BufferCache:
    """Holds the tuned problem's buffers, and those of probes while they take a modest share of the free memory."""

    def __init__(
        self, backend: Backend, device: Device, setup: JobSetup, reference_of: Callable[[Problem], Reference[Any]]
    ) -> None:
        self._backend, self.reference_of, self._draws = backend, reference_of, Draws(backend.xp, setup.seed)
        self._room_bytes = (backend.free_bytes() or device.memory_bytes) // 8
        if device.kind == "cpu":
            self._room_bytes = min(self._room_bytes, _HOST_CACHE_BYTES)
        begin_step(Step())
        self.tuned = ProblemBuffers(backend, reference_of(setup.problem), self._draws)
        self._probes: dict[Problem, ProblemBuffers] = {}
        self._probe_bytes = 0

    def probe(self, problem: Problem) -> ProblemBuffers:
        """Return the buffers of another size. Once the room is used up, the latest ones are not kept."""
        if problem not in self._probes:
            begin_step(Step())
            if self._probes:
                latest = next(reversed(self._probes.values()))
                if self._probe_bytes + (size_bytes := latest.held_bytes) > self._room_bytes:
                    self._probes.popitem()
                else:
                    self._probe_bytes += size_bytes
            self._probes[problem] = ProblemBuffers(self._backend, self.reference_of(problem), self._draws)
        return self._probes[problem]

    def load(self, operands: ProblemBuffers, inputs: Inputs) -> None:
        """Load the inputs unless they are there. Computing a reference is no config's step, and has no deadline."""
        if operands.loaded != inputs:
            begin_step(Step())
            if operands is self.tuned and not operands.holds(inputs) and operands.held_bytes > 2 * self._room_bytes:
                operands.forget()
            operands.load(inputs)
