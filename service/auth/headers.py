"""Reads a request's headers for the middleware, which every request meets."""

from starlette.types import Scope


def headers_of(scope: Scope) -> dict[str, str]:
    """Return each header's first value, as Starlette's `Headers` would. That raises an error inside for each miss."""
    return {name.decode("latin-1"): value.decode("latin-1") for name, value in reversed(scope["headers"])}
