"""Starts the processes of a local tuning before the caller's own imports, which take as long as theirs."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from tilewright._local.service_process import ServiceProcess
from tilewright.runners.backends.discovery import Spares, start_early

_LEAST_CORES = 4  # on fewer, the imports that a second process repeats cost more than the overlap gains


@dataclass(frozen=True)
class Started:
    spares: Spares
    service: ServiceProcess | None  # None where the service is better run on a thread


@contextmanager
def started_early() -> Iterator[Started]:
    with ExitStack() as stack:
        spares = stack.enter_context(closing(start_early()))
        apart = len(os.sched_getaffinity(0)) >= _LEAST_CORES and "tilewright._local.service_host" not in sys.modules
        yield Started(spares, stack.enter_context(closing(ServiceProcess())) if apart else None)
