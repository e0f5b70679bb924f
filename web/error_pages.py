"""Shows errors as pages, where the API answers with JSON."""

from collections.abc import Callable, Coroutine, Mapping
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute

from tilewright.kernels.errors import InvalidInput
from tilewright.service.db.engine import AWAY
from tilewright.service.error_replies import reply_to
from tilewright.service.errors import Refusal
from tilewright.web.rendering import render


def page_router() -> APIRouter:
    """Return a router whose routes answer an error with a page."""
    return APIRouter(route_class=_PageRoute)


async def unknown_address(request: Request, error: Exception) -> Response:
    """Answer a browser with a page, and a program with the API's error."""
    path = request.url.path
    if path.startswith("/api/") or "text/html" not in request.headers.get("accept", ""):
        return reply_to(request, error)
    return _page(request, 404, f"there is no page at {path[:200]}")


class _PageRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_or_explain(request: Request) -> Response:
            try:
                return await handle(request)
            except Refusal as refusal:
                return _page(request, refusal.status, str(refusal))
            except InvalidInput as error:
                return _page(request, 422, str(error))
            except RequestValidationError as error:
                return _bad_address(request, error.errors()[0])
            except AWAY as error:
                return _page(request, reply_to(request, error).status_code, "the database is away or busy; try again")

        return handle_or_explain


def _bad_address(request: Request, error: Mapping[str, Any]) -> Response:
    place, name = error["loc"][:2]
    if place == "path":
        return _page(request, 404, f"there is no page at {request.url.path[:200]}")
    if error["type"] == "missing":
        return _page(request, 422, f"the address lacks its {name}")
    rule = str(error["msg"]).removeprefix("Input ").removeprefix("String ").partition(", unable")[0]
    rule = rule.replace("'', ", "").replace("'", "")
    without = f"{request.url.path}?{request.url.remove_query_params(name).query}"
    return _page(request, 422, f"{name} in the address cannot be “{str(error['input'])[:60]}”: it {rule}", without)


def _page(request: Request, status: int, message: str, without: str | None = None) -> Response:
    return render(request, "error.html", status, status=status, message=message, without=without)
