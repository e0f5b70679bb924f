"""Decides which scope a request needs, from its method and path alone, before routing.

So no route can forget to ask: reading needs `read`, and anything else needs `admin` until it is listed here.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self, get_args

from starlette.routing import compile_path

from tilewright.protocol.tokens import Scope
from tilewright.service.errors import Forbidden

RULES: dict[str, Scope | None] = {  # None lets anyone in
    "GET /healthz": None,
    "GET /docs": None,
    "GET /openapi.json": None,
    "GET /static/{file:path}": None,
    "GET /static-offline-docs/{file:path}": None,
    "GET /login": None,
    "POST /login": None,
    "POST /logout": None,
    "POST /new": "submit",
    "POST /new/preview": "submit",
    "POST /api/v1/best": "read",
    "POST /api/v1/jobs": "submit",
    "POST /api/v1/jobs/{job_id}/cancel": "submit",
    "DELETE /api/v1/jobs/{job_id}": "submit",  # the route asks for `admin` if the job is another token's
    "POST /api/v1/sweeps": "submit",
    "POST /api/v1/sweeps/{sweep_id}/cancel": "submit",
    "DELETE /api/v1/sweeps/{sweep_id}": "submit",  # likewise
    "POST /api/v1/retests": "submit",
    "POST /api/v1/imports": "submit",
    "GET /api/v1/queue": "runner",
    "POST /api/v1/claims": "runner",
    "POST /api/v1/jobs/{job_id}/reports": "runner",
    "POST /api/v1/jobs/{job_id}/finish": "runner",
    "POST /api/v1/calls/best": "read",
    "POST /api/v1/calls/claims": "runner",
    "POST /api/v1/calls/{job_id}/finish": "runner",
    "GET /api/v1/tokens": "admin",
    "POST /api/v1/tokens": "admin",
    "POST /api/v1/tokens/{token_id}/revoke": "admin",
    "POST /api/v1/tokens/{token_id}/withdraw": "admin",
    "POST /api/v1/jobs/{job_id}/reinstate": "admin",
    "POST /api/v1/devices/{device_id}/retire": "admin",
    "POST /api/v1/prunes": "admin",
}
_PATTERNS = [(rule.split()[0], compile_path(rule.split()[1])[0], scope) for rule, scope in RULES.items()]
_INCLUDED: dict[Scope, tuple[Scope, ...]] = {
    "submit": ("read",),
    "upload": ("read", "submit"),
    "admin": get_args(Scope),
}


@lru_cache(maxsize=64)
def needed(method: str, path: str) -> Scope | None:
    method = "GET" if method == "HEAD" else method
    for listed, pattern, scope in _PATTERNS:
        if listed == method and pattern.match(path):  # the router's own way of matching
            return scope
    return "read" if method == "GET" else "admin"


@dataclass(frozen=True)
class Caller:
    """The sender of a request. `token_id` is None for an anonymous caller, and for the local user."""

    token_id: int | None
    name: str
    scopes: frozenset[Scope]

    @classmethod
    def holding(cls, token_id: int | None, name: str, scopes: list[Scope]) -> Self:
        included = (each for scope in scopes for each in _INCLUDED.get(scope, ()))
        return cls(token_id, name, frozenset((*scopes, *included)))

    def require(self, scope: Scope) -> None:
        if scope not in self.scopes:
            raise Forbidden(f"this needs the scope `{scope}`, which the token {self.name!r} does not have")


OWNER = Caller.holding(None, "local", ["admin"])
ANONYMOUS = Caller.holding(None, "anonymous", [])
