"""Records what a child process is doing, where its parent can read it at any time, even after the child has died."""

import ctypes
import os
import pickle
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

COMPILE = "compile"
REFERENCE = "reference"  # runs the Python of a user's operation, so a failure is the job's and no config's

_CLOSE_ON_EXEC = 1
_DUE = struct.Struct("d")


@dataclass(frozen=True)
class Step:
    """What the child is about to do. A step with a `check` runs a config's code, which is to blame if it fails."""

    deadline_s: float = 900.0
    check: str | None = None
    problem: str | None = None


@dataclass(frozen=True)
class StepFile:
    """A file that holds the latest step. A message for each would wake the parent, which takes longer than a kernel."""

    descriptor: int

    @classmethod
    def blank(cls) -> "StepFile":
        """Make a file in memory, so that a full disk stops no job. Some builds of Python lack `os.memfd_create`."""
        return cls(ctypes.CDLL(None).memfd_create(b"step", _CLOSE_ON_EXEC))

    def write(self, step: Step) -> None:
        os.pwrite(self.descriptor, _DUE.pack(time.monotonic() + step.deadline_s) + _pickled(step), 0)

    def overdue(self) -> Step | None:
        """Return the step if its time is up. It is decoded only then, since the child may be writing another."""
        record = self._record()
        return _step_in(record) if time.monotonic() > _DUE.unpack_from(record)[0] else None

    def read(self) -> Step:
        """Return the last step. Call it only after the child has answered or died."""
        return _step_in(self._record())

    def _record(self) -> bytes:
        return os.pread(self.descriptor, os.fstat(self.descriptor).st_size, 0)


@lru_cache(maxsize=1024)  # every run takes the same few steps
def _pickled(step: Step) -> bytes:
    return pickle.dumps(step)


def _step_in(record: bytes) -> Step:
    step: Step = pickle.loads(record[_DUE.size :])
    return step


_own_file: StepFile | None = None


def record_in(step_file: StepFile) -> None:
    """In a child: name the file that `begin_step` writes."""
    global _own_file
    _own_file = step_file


def begin_step(step: Step) -> None:
    """In a child: start the next step's deadline. Elsewhere it does nothing."""
    if _own_file:
        _own_file.write(step)


@contextmanager
def nested_step(step: Step) -> Iterator[None]:
    """In a child: take a step within another, whose deadline starts anew afterwards."""
    outer = _own_file.read() if _own_file else Step()
    begin_step(step)
    try:
        yield
    finally:
        begin_step(outer)
