"""Describes the interpreter's one device."""

import socket
from typing import Any

import psutil

from tilewright.runners.compile.triton.versions import installed

_MODEL = "Triton interpreter"


def found() -> list[dict[str, Any]]:
    """Return the fields of its `LocalDevice`."""
    device = {
        "name": f"{socket.gethostname()}/interpreter:0",
        "model": _MODEL,
        "backend": "interpreter",
        "kind": "cpu",
        "compute_units": 1,
        "max_group_size": 1,
        "shared_bytes": 0,
        "cache_bytes": 0,
        "memory_bytes": psutil.virtual_memory().total,
        "sub_group_sizes": (),
        "features": ("fp16", "fp64", "triton"),
    }
    environment = {
        "device_model": _MODEL,
        "driver": "none",
        "compiler": f"Triton {installed()}",
        "timing": "wall clock",
    }
    return [{"device": device, "environment": environment, "index": 0}]
