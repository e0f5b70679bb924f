"""Finds this machine's devices, in a child process, so that the caller loads no driver."""

import importlib
import importlib.util
import logging
import os
import re
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from tilewright.kernels.backends import BACKENDS
from tilewright.kernels.errors import InvalidInput
from tilewright.runners.faults import RunnerError
from tilewright.runners.process.child import Child
from tilewright.runners.process.fork_server import ForkServer
from tilewright.runners.process.process import Process, light_process
from tilewright.runners.process.step_deadlines import Step, begin_step

if TYPE_CHECKING:  # the child imports this module too, and answers sooner without pydantic
    from tilewright.runners.backends.base import Backend
    from tilewright.runners.local_device import LocalDevice

_log = logging.getLogger(__name__)

_PCI_DEVICES = Path("/sys/bus/pci/devices")
_DISPLAY_CLASS = "0x03"
_WORKER = "tilewright.runners.worker.worker"
_POOLS = (
    "tilewright.runners.compile.pool",
    "tilewright.runners.compile.nvrtc:load",
    "tilewright.runners.worker.reference_process",
)


def backend_type(name: str) -> type["Backend"]:
    found: type[Backend] = _module(name, "backend").BACKEND
    return found


def in_process(name: str) -> list["LocalDevice"]:
    """Return one back end's devices, for a program that runs kernels itself."""
    return _validated(_list_devices(_module(name, "devices")))


def _module(backend: str, name: str) -> ModuleType:
    return importlib.import_module(f"tilewright.runners.backends.{backend}.{name}")


def _list_devices(devices: ModuleType) -> Sequence[object]:
    begin_step(Step(deadline_s=120))
    return list(devices.found())


def _validated(found: Sequence[object]) -> list["LocalDevice"]:
    from pydantic import TypeAdapter

    from tilewright.runners.local_device import LocalDevice

    return TypeAdapter(list[LocalDevice]).validate_python(found)


def _installed() -> list[str]:
    return [
        name
        for name, spec in BACKENDS.items()
        if (spec.switch is None or os.environ.get(spec.switch) == "1") and importlib.util.find_spec(spec.library)
    ]


@dataclass(frozen=True)
class Spares:
    """Processes that are already importing what a worker needs and, on a GPU, what the pools' processes do."""

    worker: Process
    forks: ForkServer | None

    def close(self) -> None:
        self.worker.close()
        if self.forks:
            self.forks.close()


def start_early() -> Spares:
    """Begin the search for devices, and start the processes that the first job will need."""
    first = _installed()[:1]
    driver = [f"{__package__}.cuda.devices:{each}" for each in ("start_driver", "start_compiler") if first == ["cuda"]]
    worker = Process([*driver, _WORKER, *(f"{__package__}.{name}.backend" for name in first)])
    _search()
    return Spares(worker, ForkServer(_POOLS) if first == ["cuda"] else None)


@cache
def _search() -> dict[str, Future[Sequence[object]]]:
    """Start the search in the background, with each library that is installed."""

    def ask(name: str, answer: Future[Sequence[object]]) -> None:
        try:
            with closing(Child(partial(_module, name, "devices"), new_process=light_process)) as child:
                answer.set_result(child.call(_list_devices))
        except Exception as error:
            answer.set_exception(error)

    answers = {name: Future[Sequence[object]]() for name in _installed()}
    for asked in answers.items():
        threading.Thread(target=ask, args=asked, name="discovery", daemon=True).start()
    return answers


@cache
def discover() -> list["LocalDevice"]:
    """Return every device, GPUs first, and warn of a GPU that cannot be used. Raises InvalidInput if there is none."""
    found: list[LocalDevice] = []
    errors = []
    for name, answer in _search().items():
        try:
            found += _validated(answer.result())
        except RunnerError as error:
            errors.append(f" {BACKENDS[name].library} reports: {error}")
    if not found:
        raise InvalidInput(
            "no device found. For an NVIDIA GPU install Tilewright with the extra cuda13 or cuda12; "
            "for a CPU or an Intel GPU, with the extra sycl." + "".join(errors)
        )
    for warning in _unusable():
        _log.warning("%s", warning)
    return sorted(found, key=lambda local: local.device.kind != "gpu")


def _unusable() -> list[str]:
    """Return a warning for each back end that found no device although its vendor's GPU is installed."""
    sentences = []
    for name, spec in BACKENDS.items():
        if slots := _gpu_slots(spec.gpu_vendor):
            answer = _search().get(name)
            if answer is None:
                cause = f"{spec.library} is missing; install Tilewright with the extra {spec.extra}"
            elif answer.exception() or not answer.result():
                cause = str(answer.exception() or "its driver lists no device")
            else:
                continue
            sentences.append(f"The GPU at PCI {', '.join(slots)} cannot be used by the {name} back end: {cause}")
    return sentences


def _gpu_slots(vendor: str | None) -> list[str]:
    slots = []
    for slot in sorted(_PCI_DEVICES.glob("*")) if vendor else ():
        with suppress(OSError):
            if (slot / "vendor").read_text().strip() == vendor and (slot / "class").read_text().startswith(
                _DISPLAY_CLASS
            ):
                slots.append(slot.name)
    return slots


def choose(selector: str | None) -> "LocalDevice":
    return choose_all(selector)[0]


def choose_all(selector: str | None) -> list["LocalDevice"]:
    """Return the devices that match, without a CPU if there is a GPU among them: its runner would disturb theirs."""
    devices = discover()
    if matching := [local for local in devices if selector is None or local.device.answers_to(selector)]:
        return [local for local in matching if local.device.kind == "gpu"] or matching[:1]
    present = ", ".join(f"{local.device.local_name} ({local.device.model})" for local in devices)
    raise InvalidInput(
        f"no device here matches {selector!r}; there is {present}." + "".join(f" {each}" for each in _unusable())
    )


def renamed(local: "LocalDevice", host: str) -> "LocalDevice":
    if not re.fullmatch(r"[\w.,:@+-]{1,150}", host, re.ASCII):
        raise InvalidInput(f"{host[:200]!r} is no name for a host: use letters, digits and . , : @ + - _")
    return replace(local, device=local.device.model_copy(update={"name": f"{host}/{local.device.local_name}"}))
