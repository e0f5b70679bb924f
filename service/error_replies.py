"""Turns every error into an HTTP reply of one format."""

import json
import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from tilewright.kernels.errors import InvalidInput, explain
from tilewright.protocol.errors import ErrorReply
from tilewright.service.db.engine import AWAY
from tilewright.service.errors import Refusal, Unauthorized

MAX_MESSAGE_CHARS = 4000

_MEANINGS = {
    404: "`not_found`: the message says what is missing.",
    409: "`lease_lost`: the attempt expired, or the job was cancelled. Stop working on it.",
    422: "`invalid_input`, `cannot_serve` or `ambiguous_device`: the message names the cause.",
    "default": "`unauthorized` (401), `forbidden` or `device_taken` (403), `too_large` (413), `compressed` (415), "
    "`queue_full` (429), or `unavailable` (503), which is worth another try.",
}
_log = logging.getLogger(__name__)


def documented(*statuses: int | str) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": ErrorReply, "description": _MEANINGS[status]} for status in statuses}


def error_reply(status: int, code: str, message: str, headers: Mapping[str, str] | None = None) -> Response:
    # A message may quote input, which may be long or hold a lone surrogate.
    message = message[:MAX_MESSAGE_CHARS].encode(errors="replace").decode()
    return Response(json.dumps({"error": {"code": code, "message": message}}), status, headers, "application/json")


def handle_errors(app: FastAPI) -> None:
    for kind in (Refusal, InvalidInput, RequestValidationError, HTTPException, *AWAY, Exception):
        app.add_exception_handler(kind, _reply)


async def _reply(request: Request, error: Exception) -> Response:
    return reply_to(request, error)


def reply_to(request: Request, error: Exception) -> Response:
    match error:
        case Unauthorized():
            return error_reply(error.status, error.code, str(error), {"WWW-Authenticate": "Bearer"})
        case Refusal():
            return error_reply(error.status, error.code, str(error))
        case InvalidInput():
            return error_reply(422, "invalid_input", str(error))
        case RequestValidationError():
            return error_reply(422, "invalid_input", _explain(error))
        case HTTPException(status_code=400):
            return error_reply(422, "invalid_input", "the body is not JSON in UTF-8")
        case HTTPException():
            phrase = HTTPStatus(error.status_code).phrase.lower()
            message = f"{request.method} {request.scope['path']}: {phrase}; /docs lists the routes"
            return error_reply(error.status_code, phrase.replace(" ", "_"), message, error.headers)
    if isinstance(error, AWAY):
        _log.warning("the database failed: %s", getattr(error, "orig", error))
        return error_reply(503, "unavailable", "the database is away, busy or full; try again", {"Retry-After": "1"})
    return error_reply(500, "internal", "the service failed; its log has the details")


def _explain(error: RequestValidationError) -> str:
    first = error.errors()[0]
    if first["type"] == "json_invalid":
        return f"the body is not JSON: {first['ctx']['error']} at character {first['loc'][-1]}"
    if isinstance(error.body, bytes):
        return "send the body as JSON, with the header Content-Type: application/json"
    return explain(error.errors(), skip=1)
