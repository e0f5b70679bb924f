"""Compares a runner's release with the service's: the version, and the revisions of the built-in kernels."""

from collections.abc import Mapping
from functools import cache
from importlib import metadata

from tilewright.kernels import catalog


@cache
def version() -> str:
    return metadata.version("tilewright")


@cache
def kernel_digests(backend: str) -> dict[str, str]:
    return {family.name: family.digest for op in catalog.OPERATIONS for family in catalog.built_in(op, backend)}


def mismatch(runner_version: str, backend: str, runner_digests: Mapping[str, str]) -> str | None:
    """Say how a runner differs from this service, or return None. It quotes no runner's text, so it suits a header."""
    faults = [] if runner_version == version() else [f"is not of the service's version, {version()}"]
    if changed := [name for name, own in kernel_digests(backend).items() if runner_digests.get(name) != own]:
        faults.append(f"has other kernel sources than the service ({', '.join(changed)}), whose results count as stale")
    return f"the runner {', and '.join(faults)}; install the same Tilewright on both" if faults else None
