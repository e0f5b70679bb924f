"""Finds which Triton is installed, and checks that its internals are those that the toolchain relies on."""

import importlib
import inspect
import os
from functools import cache, reduce
from typing import Any

from tilewright.kernels.errors import InvalidInput

TESTED = ("3.6", "3.7", "3.8", "3.9")
# Triton has no public way to compile ahead with its own specialisation. We use these, whose parameters begin so.
_INTERNALS = {
    "runtime.jit:create_function_from_signature": "sig kparams backend",
    "runtime.jit:JITFunction._pack_args": "self backend kwargs bound_args specialization options",
    "runtime.jit:native_specialize_impl": None,  # which has no signature
    "_utils:canonicalize_dtype": "dtype",
    "runtime.cache:triton_key": "",
    "compiler.compiler:ASTSource": "fn signature constexprs attrs",
    "backends.nvidia.driver:make_tensordesc_arg": "arg metadata",
    "backends.nvidia.driver:CudaLauncher.__call__": "self gridX gridY gridZ stream function",
}
_HARMLESS_SETTINGS = ("CACHE", "PRINT", "HOME", "DUMP")  # words in the names of those that change no binary


@cache
def installed() -> str | None:
    """Return Triton's version, without importing it. PyTorch's nightly builds ship it under another name."""
    from importlib import metadata

    found = (each for name in ("triton", "pytorch-triton") for each in metadata.distributions(name=name))
    return next((each.version for each in found), None)


def cache_key() -> str:
    """Return the version, with the environment variables by which Triton compiles differently."""
    names = (name for name in os.environ if name.startswith(("TRITON_", "PTXAS_", "DISABLE_PTXAS", "DISABLE_LLVM")))
    settings = [f"{name}={os.environ[name]}" for name in names if not any(word in name for word in _HARMLESS_SETTINGS)]
    return " ".join([f"Triton {installed()}", *sorted(settings)])


@cache
def require() -> None:
    """Raise InvalidInput unless Triton is there, with the internals of the tested versions."""
    try:
        version = importlib.import_module("triton").__version__
    except ImportError as error:
        raise InvalidInput(f"Triton cannot be imported ({error}); install Tilewright with the extra triton") from None
    for place, parameters in _INTERNALS.items():
        if not _matches(place, parameters):
            raise InvalidInput(
                f"Triton {version} is not supported: its {place.replace(':', '.')} differs from that of the tested "
                f"versions, {TESTED[0]} to {TESTED[-1]}. Install one, such as triton=={TESTED[0]}.*"
            )


def _matches(place: str, parameters: str | None) -> bool:
    module, path = place.split(":")
    try:
        found: Any = reduce(getattr, path.split("."), importlib.import_module(f"triton.{module}"))
    except (ImportError, AttributeError):
        return False
    return parameters is None or " ".join(inspect.signature(found).parameters).startswith(parameters)
