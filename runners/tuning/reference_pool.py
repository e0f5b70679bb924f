"""Runs a user's reference on the host's idle cores while a GPU screens, so that the checks find their draws ready.

The pool only saves time. The worker computes every draw that it does not find, and so is the one to report a fault.
"""

import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import psutil

from tilewright.kernels.correctness.reference import Case, reference_of
from tilewright.kernels.device import Device
from tilewright.kernels.problem import Problem
from tilewright.kernels.user.operation.problem import UserProblem
from tilewright.runners.process.child import Child
from tilewright.runners.process.process import light_process
from tilewright.runners.process.temp_folder import TempFolder
from tilewright.runners.user_operation.expected_outputs import elements_of
from tilewright.runners.worker.job_setup import JobSetup
from tilewright.runners.worker.probes import Probe
from tilewright.runners.worker.reference_process import ReferenceProcess

_MOST_PROCESSES = 8  # as many as the tuned size has draws
# For each element of a problem: the memory of one process, and the files of all its draws with room to spare.
_MEMORY_BYTES, _FILE_BYTES = 100, 400
_MOST_ELEMENTS = 2**26


def pool_width(device: Device, devices: int = 1) -> int:
    """Return the processes for each of so many devices. On a CPU they would disturb the timing."""
    width = min(len(os.sched_getaffinity(0)) // 2 // devices, _MOST_PROCESSES)
    return width if device.kind == "gpu" and width > 1 else 0


@dataclass
class _Job:
    setup: JobSetup
    folder: TempFolder
    most_elements: int
    tasks: dict[Hashable, Future[None]] = field(default_factory=dict)
    over: bool = False  # it has ended, or the user's code has failed once

    def remove_files(self) -> None:
        wait(list(self.tasks.values()))
        self.folder.remove()


class ReferencePool:
    """Its processes start on demand, and stay for the next job. Its futures never fail."""

    def __init__(self, width: int) -> None:
        self.width, self.new_process = width, light_process
        self._threads = ThreadPoolExecutor(max(1, width), "reference")
        self._own, self._submitting = threading.local(), threading.Lock()
        self._children: list[Child[ReferenceProcess]] = []
        self._job: _Job | None = None

    @property
    def active(self) -> bool:
        return self._job is not None and not self._job.over

    def begin(self, setup: JobSetup) -> JobSetup:
        """Start the tuned size's draws unless they are under way, and return the setup with their folder."""
        if self._job and replace(self._job.setup, draws_folder=None) != setup:
            self.end()
        operation = setup.kernel and setup.kernel.operation
        if not self._job and self.width and operation and operation.reference:
            with suppress(OSError):
                in_memory = psutil.virtual_memory().available // (_MEMORY_BYTES * self.width)
                most = min(_MOST_ELEMENTS, in_memory, shutil.disk_usage(tempfile.gettempdir()).free // _FILE_BYTES)
                folder = TempFolder()
                self._job = _Job(replace(setup, draws_folder=folder.path), folder, most)
                self.timed_draws()
                self.tuned_draws()
        return self._job.setup if self._job else setup

    def timed_draws(self) -> list[Future[None]]:
        """Return the futures of the two draws that a screen needs."""
        if not self._job:
            return []
        problem = self._job.setup.problem
        first = self._cases(problem, [reference_of(problem).timed_case()])
        return [*first, *self._submit(ReferenceProcess.compute_timed_change, problem)]

    def tuned_draws(self) -> list[Future[None]]:
        if not self._job:
            return []
        problem = self._job.setup.problem
        return [future for case in reference_of(problem).cases() for future in self._cases(problem, [case])]

    def probe_draws(self, probes: Sequence[Probe]) -> list[Future[None]]:
        """Start the draws of these probes, the largest first, and return their futures."""
        cases = ((probe.problem, probe.cases(reference_of(probe.problem))) for probe in probes[::-1] if self.active)
        return [future for problem, own in cases for future in self._cases(problem, own)]

    def end(self) -> None:
        """Stop the job's work, and remove its files in the background."""
        if job := self._job:
            self._job, job.over = None, True
            threading.Thread(target=job.remove_files, name="removing draws").start()

    def close(self) -> None:
        self.end()
        for child in self._children:
            child.kill()
        self._threads.shutdown()
        for child in self._children:
            child.close()

    def _cases(self, problem: Problem, cases: Sequence[Case]) -> list[Future[None]]:
        return self._submit(ReferenceProcess.compute, problem, tuple(cases))

    def _submit(self, method: Callable[..., None], problem: Problem, *args: Hashable) -> list[Future[None]]:
        """Queue a call unless it has been queued before, and return its future, if it is to be made at all."""
        assert isinstance(problem, UserProblem)
        if not (job := self._job) or job.over or elements_of(problem) > job.most_elements:
            return []
        with self._submitting:
            if (key := (method, problem, *args)) not in job.tasks:
                job.tasks[key] = self._threads.submit(self._call, job, method, problem, *args)
        return [job.tasks[key]]

    def _call(self, job: _Job, method: Callable[..., None], *args: Any) -> None:
        """Call the process that belongs to this thread."""
        own = self._own
        if job.over:
            return
        if not hasattr(own, "child"):
            own.child, own.job = Child(ReferenceProcess, lambda: own.job.over, self.new_process), None
            self._children.append(own.child)
        try:
            if own.job is not job:
                own.job = job
                own.child.call(ReferenceProcess.begin, job.setup)
            own.child.call(method, *args)
        except Exception:  # the worker will meet the same trouble, and report it
            job.over = True
