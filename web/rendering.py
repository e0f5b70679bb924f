"""Templates as replies, under a content security policy; and refusals as pages."""

import math
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Generic, Self, TypeVar

from fastapi import APIRouter, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, StreamingResponse
from fastapi.routing import APIRoute
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from tilewright.kernels.errors import InvalidInput, explain
from tilewright.service.errors import Refusal
from tilewright.web import wording

FOLDER = Path(__file__).parent
PAGE_ROWS = 25

_HEADERS = {
    # Plotly writes style attributes. Its WebGL figures would need `unsafe-eval` too, so none is used.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    "base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}
_templates = Environment(loader=FileSystemLoader(FOLDER / "templates"), autoescape=True, undefined=StrictUndefined)
_templates.filters.update(wording.FILTERS)
_templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}

T = TypeVar("T")
PageNumber = Annotated[int, Query(ge=1)]


@dataclass(frozen=True)
class Paged(Generic[T]):
    rows: Sequence[T]
    number: int
    pages: int
    total: int

    @classmethod
    def of(cls, rows: Sequence[T], number: int) -> Self:
        pages = max(1, math.ceil(len(rows) / PAGE_ROWS))
        number = min(number, pages)
        return cls(rows[(number - 1) * PAGE_ROWS : number * PAGE_ROWS], number, pages, len(rows))


def server_of(request: Request) -> str:
    return str(request.base_url).rstrip("/")


def render(request: Request, template: str, status_code: int = 200, /, **values: Any) -> Response:
    return HTMLResponse(_encoded(_pieces(request, template, values)), status_code, _HEADERS)


def render_in_two(request: Request, template: str, /, **values: Any) -> Response:
    """Sends the page up to its `<!-- flush -->` at once, so that the browser loads scripts while the rest is made."""
    pieces = _pieces(request, template, values)

    def parts() -> Iterator[bytes]:
        head = []
        for piece in pieces:
            head.append(piece)
            if "<!-- flush -->" in piece:
                break
        yield _encoded(head)
        yield _encoded(pieces)

    return StreamingResponse(parts(), headers=_HEADERS, media_type="text/html")


def _pieces(request: Request, template: str, values: Mapping[str, Any]) -> Iterator[str]:
    def link(**changes: object) -> str:
        """This page with some parameters changed; None removes one."""
        kept = {name: value for name, value in changes.items() if value is not None}
        return "?" + request.url.remove_query_params(list(changes)).include_query_params(**kept).query

    around = {"path": request.url.path, "server": server_of(request), "caller": request.state.caller, "link": link}
    return _templates.get_template(template).generate(**around, **values)


def _encoded(pieces: Iterable[str]) -> bytes:
    return "".join(pieces).encode(errors="replace")


class _PageRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_or_explain(request: Request) -> Response:
            try:
                return await handle(request)
            except Refusal as refusal:
                return render(request, "refusal.html", refusal.status, status=refusal.status, message=str(refusal))
            except InvalidInput as error:
                return render(request, "refusal.html", 422, status=422, message=str(error))
            except RequestValidationError as error:
                return render(request, "refusal.html", 422, status=422, message=explain(error.errors(), skip=1))

        return handle_or_explain


def page_router() -> APIRouter:
    """Its refusals are pages, where the API's are JSON."""
    return APIRouter(route_class=_PageRoute)
