"""Finds this machine's devices, in a child process, so that the caller loads no driver."""

import importlib
import importlib.util
from contextlib import closing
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
    devices = discover()
    for local in devices:
        if selector is None or local.device.answers_to(selector):
            return local
    present = ", ".join(f"{local.device.local_name} ({local.device.model})" for local in devices)
    raise InvalidInput(f"no device here matches {selector!r}; there is {present}")
