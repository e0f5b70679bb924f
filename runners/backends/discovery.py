"""Finds this machine's devices, in a child process, so that the caller loads no driver."""

import importlib
import importlib.util
import re
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from types import ModuleType
from typing import TYPE_CHECKING

from tilewright.kernels.errors import InvalidInput
from tilewright.runners.faults import RunnerError
from tilewright.runners.process.child import Child, begin_step
from tilewright.runners.process.steps import Step

if TYPE_CHECKING:  # the child imports this module too, and answers sooner without pydantic
    from tilewright.runners.backends.base import Backend
    from tilewright.runners.local_device import LocalDevice

_LIBRARIES = {"cuda": "cupy", "sycl": "dpctl"}


def backend_type(name: str) -> type["Backend"]:
    found: type[Backend] = _module(name, "backend").BACKEND
    return found


def in_process(name: str) -> list["LocalDevice"]:
    """One back end's devices, for a program that runs kernels itself."""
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
    return [name for name, library in _LIBRARIES.items() if importlib.util.find_spec(library)]


def _preload() -> None:
    importlib.import_module("tilewright.runners.worker.worker")
    for name in _installed()[:1]:
        backend_type(name)


def start_early() -> Child[None]:
    """For a command that is still loading: begins the search, and starts a process that can become the worker."""
    _look()
    spare = Child(_preload)
    spare.start_in_background()
    return spare


@cache
def _look() -> dict[str, Future[Sequence[object]]]:
    """Starts the search in the background, with each library that is installed."""

    def ask(name: str, answer: Future[Sequence[object]]) -> None:
        try:
            with closing(Child(partial(_module, name, "devices"), temp_files=False)) as child:
                answer.set_result(child.call(_list_devices))
        except Exception as error:
            answer.set_exception(error)

    answers = {name: Future[Sequence[object]]() for name in _installed()}
    for asked in answers.items():
        threading.Thread(target=ask, args=asked, name="discovery", daemon=True).start()
    return answers


@cache
def discover() -> list["LocalDevice"]:
    """Every device, GPUs first. Raises InvalidInput, with what to do about it, if there is none."""
    found: list[LocalDevice] = []
    troubles = []
    for name, answer in _look().items():
        try:
            found += _validated(answer.result())
        except RunnerError as trouble:
            troubles.append(f" {_LIBRARIES[name]} reports: {trouble}")
    if not found:
        raise InvalidInput(
            "no device found. For an NVIDIA GPU install Tilewright with the extra cuda13 or cuda12; "
            "for a CPU or an Intel GPU, with the extra sycl." + "".join(troubles)
        )
    return sorted(found, key=lambda local: local.device.kind != "gpu")


def choose(selector: str | None) -> "LocalDevice":
    return choose_all(selector)[0]


def choose_all(selector: str | None) -> list["LocalDevice"]:
    """The devices that match, without a CPU if there is a GPU among them: its runner would disturb theirs."""
    devices = discover()
    if matching := [local for local in devices if selector is None or local.device.answers_to(selector)]:
        return [local for local in matching if local.device.kind == "gpu"] or matching[:1]
    present = ", ".join(f"{local.device.local_name} ({local.device.model})" for local in devices)
    raise InvalidInput(f"no device here matches {selector!r}; there is {present}")


def renamed(local: "LocalDevice", host: str) -> "LocalDevice":
    if not re.fullmatch(r"[\w.,:@+-]{1,150}", host, re.ASCII):
        raise InvalidInput(f"{host[:200]!r} is no name for a host: use letters, digits and . , : @ + - _")
    return replace(local, device=local.device.model_copy(update={"name": f"{host}/{local.device.local_name}"}))
