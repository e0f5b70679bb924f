"""Finds this machine's devices, in a child process, so that the caller loads no driver."""

import importlib
import importlib.util
import re
from contextlib import closing
from dataclasses import replace
from functools import cache, partial

from tilewright.kernels.errors import InvalidInput
from tilewright.runners.backend import Backend, LocalDevice
from tilewright.runners.child import Child, Step, announce
from tilewright.runners.faults import Breakdown

_LIBRARIES = {"cuda": "cupy", "sycl": "dpctl"}


def backend_type(name: str) -> type[Backend]:
    found: type[Backend] = importlib.import_module(f"tilewright.runners.{name}.backend").BACKEND
    return found


def _list_devices(backend: type[Backend]) -> list[LocalDevice]:
    announce(Step(deadline_s=120))
    return backend.devices()


@cache
def discover() -> list[LocalDevice]:
    """Every device, GPUs first. Raises InvalidInput, with what to do about it, if there is none."""
    found: list[LocalDevice] = []
    troubles = []
    for name, library in _LIBRARIES.items():
        if importlib.util.find_spec(library):
            with closing(Child(partial(backend_type, name))) as child:
                try:
                    found += child.call(_list_devices)
                except Breakdown as trouble:
                    troubles.append(f" {library} reports: {trouble}")
    if not found:
        raise InvalidInput(
            "no device found. For an NVIDIA GPU install Tilewright with the extra cuda13 or cuda12; "
            "for a CPU or an Intel GPU, with the extra sycl." + "".join(troubles)
        )
    return sorted(found, key=lambda local: local.device.kind != "gpu")


def choose(selector: str | None) -> LocalDevice:
    return choose_all(selector)[0]


def choose_all(selector: str | None) -> list[LocalDevice]:
    """The devices that match, without a CPU if there is a GPU among them: its runner would disturb theirs."""
    devices = discover()
    if matching := [local for local in devices if selector is None or local.device.answers_to(selector)]:
        return [local for local in matching if local.device.kind == "gpu"] or matching[:1]
    present = ", ".join(f"{local.device.local_name} ({local.device.model})" for local in devices)
    raise InvalidInput(f"no device here matches {selector!r}; there is {present}")


def renamed(local: LocalDevice, host: str) -> LocalDevice:
    if not re.fullmatch(r"[\w.,:@+-]{1,150}", host, re.ASCII):
        raise InvalidInput(f"{host[:200]!r} is no name for a host: use letters, digits and . , : @ + - _")
    return replace(local, device=local.device.model_copy(update={"name": f"{host}/{local.device.local_name}"}))
