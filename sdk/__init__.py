"""Finds the fastest correct configuration of a GPU kernel, and remembers it with its evidence.

Names load on first use, so that importing the package, or one part of it, costs nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tilewright._autotune.decorator import autotune as autotune
    from tilewright._client import Client
    from tilewright._kernel.kernel import Kernel, load
    from tilewright._operations import attention, dot, gemm, grouped_gemm, paged_attention, ragged_attention
    from tilewright.kernels.errors import InvalidInput
    from tilewright.protocol.client import ServiceError

__all__ = [
    "Client",
    "InvalidInput",
    "Kernel",
    "ServiceError",
    "__version__",
    "attention",
    "dot",
    "gemm",
    "grouped_gemm",
    "load",
    "paged_attention",
    "ragged_attention",
]
__version__ = "0.1.0"

_MODULES = {
    "Client": "_client",
    "Kernel": "_kernel.kernel",
    "load": "_kernel.kernel",
    "autotune": "_autotune.decorator",  # not in `__all__`, since it needs Triton
    "InvalidInput": "kernels.errors",
    "ServiceError": "protocol.client",
    **dict.fromkeys(("attention", "dot", "gemm", "grouped_gemm", "paged_attention", "ragged_attention"), "_operations"),
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tilewright' has no attribute {name!r}")
    return globals().setdefault(name, getattr(importlib.import_module(f"tilewright.{_MODULES[name]}"), name))


def __dir__() -> list[str]:
    return __all__
