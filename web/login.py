"""Logs a browser in with a token, and out again. The auth middleware sends it here when it has no login."""

import re
from urllib.parse import parse_qsl

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader

from tilewright.service.auth import tokens
from tilewright.service.auth.middleware import COOKIE
from tilewright.service.errors import Refusal
from tilewright.service.http.context import Service

_HEADERS = {"Content-Security-Policy": "default-src 'self'; form-action 'self'; frame-ancestors 'none'"}
# Browsers read `//host` and `/\host` as other sites, and drop tabs and newlines first.
_OWN_PATH = re.compile(r"/(?![/\\])[^\x00-\x1f]*")
_templates = Environment(loader=PackageLoader("tilewright.web"), autoescape=True)

router = APIRouter()


def _form(wanted: str, objection: str | None = None, status: int = 200) -> Response:
    return HTMLResponse(
        _templates.get_template("login.html").render(wanted=wanted, objection=objection), status, _HEADERS
    )


@router.get("/login")
def login_page(request: Request) -> Response:
    return _form(request.query_params.get("next", "/"))


@router.post("/login")
async def log_in(service: Service, request: Request) -> Response:
    fields = dict(parse_qsl((await request.body()).decode(errors="replace")))
    wanted = fields.get("next", "/")
    try:
        cookie = await run_in_threadpool(service.database.write, tokens.log_in, fields.get("token", "").strip())
    except Refusal as refusal:
        return _form(wanted, str(refusal), refusal.status)
    reply = RedirectResponse(wanted if _OWN_PATH.fullmatch(wanted) else "/", 303)
    secure = request.headers.get("origin", "").startswith("https:")  # the browser's view, whatever proxy is between
    reply.set_cookie(COOKIE, cookie, int(tokens.LOGIN_LIFE.total_seconds()), secure=secure, httponly=True)
    return reply


@router.post("/logout")
def log_out(service: Service, request: Request) -> Response:
    service.database.write(tokens.log_out, request.cookies.get(COOKIE, ""))
    reply = RedirectResponse("/login", 303)
    reply.delete_cookie(COOKIE)
    return reply
