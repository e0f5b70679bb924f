"""The service as an ASGI application. Any number of them may share a database."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from fastapi import FastAPI
from fastapi.concurrency import run_in_threadpool
from fastapi_offline import FastAPIOffline
from sqlalchemy.exc import SQLAlchemyError

from tilewright.protocol import release
from tilewright.service.auth import scopes
from tilewright.service.auth.csrf import CsrfMiddleware
from tilewright.service.auth.middleware import Access, AuthMiddleware
from tilewright.service.db.engine import Database
from tilewright.service.error_replies import documented, handle_errors
from tilewright.service.http.body_limit import BodyLimits
from tilewright.service.http.context import Context
from tilewright.service.http.fast_lookups import FastLookups
from tilewright.service.http.metrics import TimeRequests, create_registry
from tilewright.service.http.routes import (
    autotune,
    comparisons,
    health,
    import_export,
    jobs,
    lookups,
    runners,
    tokens,
    upkeep,
)
from tilewright.service.http.user_signatures import KnownSignatures
from tilewright.service.queue import leases

_DESCRIPTION = """Finds the fastest **correct** configuration of a GPU kernel, and remembers it with its evidence.

Submit a problem to `POST /api/v1/jobs`, wait for it with `GET /api/v1/jobs/{job_id}?wait_s=60`, and ask
`GET /api/v1/best` from then on. Times are in microseconds. Every error is `{"error": {"code": …, "message": …}}`."""
_TAGS = [
    {"name": "jobs", "description": "A job tunes one problem on one device. A sweep is a named set of jobs."},
    {"name": "results", "description": "What has been found, and on which devices."},
    {"name": "runners", "description": "How `tilewright runner` gets work and reports on it."},
    {"name": "tokens", "description": "Who gets in. A service on loopback that never had a token needs none."},
    {"name": "upkeep", "description": "Undoing and cleaning up."},
    {"name": "operations", "description": "Health and metrics."},
]
_log = logging.getLogger(__name__)


def create_app(
    database_url: str,
    lease_s: float = leases.LEASE_S,
    access: Access | None = None,
    tune_after: int | None = None,
    preload: bool = False,
) -> FastAPI:
    """Open and migrate the database, and return the application. Raises InvalidInput if the database cannot be used.

    With `tune_after`, a problem that is borrowed badly is tuned once it has been looked up so many times. `preload`
    keeps the latest winners in memory, which pays in a service that runs for long.
    """
    context, access = Context(Database(database_url), lease_s, tune_after), access or Access()
    app = FastAPIOffline(  # serves the assets of /docs itself: GPU machines are often offline
        title="Tilewright",
        version=release.version(),
        description=_DESCRIPTION,
        openapi_tags=_TAGS,
        redoc_url=None,
        lifespan=_lifespan,
        separate_input_output_schemas=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.preload = preload
    app.state.context, app.state.metrics = context, create_registry(context.database)
    app.state.access = access
    busiest_first = (runners, lookups, jobs, comparisons, import_export, autotune, tokens, upkeep)
    for part in busiest_first:
        app.include_router(part.router, prefix="/api/v1", responses=documented(422, "default"))
    app.include_router(health.router, responses=documented("default"))
    handle_errors(app)
    _document_scopes(app)
    # A request meets these from the last to the first.
    app.add_middleware(KnownSignatures, database=context.database)
    app.add_middleware(BodyLimits)
    app.add_middleware(FastLookups, service=context)
    app.add_middleware(AuthMiddleware, database=context.database, access=access)
    app.add_middleware(CsrfMiddleware, allowed_hosts=access.allowed_hosts)
    app.add_middleware(TimeRequests, registry=app.state.metrics)
    return app


def _document_scopes(app: FastAPI) -> None:
    """Add each route's scope to the OpenAPI document. FastAPI cannot see them: they are checked before routing."""
    describe = app.openapi

    def openapi() -> dict[str, Any]:
        spec = describe()
        spec["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        for path, operations in spec["paths"].items():
            for method, operation in operations.items():
                if scope := scopes.needed(method.upper(), path):
                    operation["security"] = [{"token": [scope]}]
        return spec

    app.openapi = openapi  # type: ignore[method-assign]


def end_long_polls(app: FastAPI) -> None:
    """Make long polls answer within half a second. Call it, from any thread, before stopping the server."""
    app.state.context.closing.set()


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    context: Context = app.state.context
    preloading = [context.preloader.run()] if app.state.preload else []
    background = asyncio.gather(_expire_leases(context), context.dispatcher.run(), *preloading)
    yield
    background.cancel()
    with suppress(asyncio.CancelledError):
        await background
    context.close()


async def _expire_leases(context: Context) -> None:
    while True:
        # While the service or its database was away no runner could report, so each gets one lease to come back.
        await asyncio.sleep(context.lease_s)
        try:
            while True:
                began = time.monotonic()
                await asyncio.sleep(context.lease_s / 15)
                overdue = await run_in_threadpool(context.database.read, leases.overdue)
                if time.monotonic() - began > context.lease_s / 2:  # frozen is as good as away
                    break
                for job_id in overdue:
                    await run_in_threadpool(context.database.write, leases.expire, job_id)
                    context.queued.notify()
        except SQLAlchemyError as error:
            _log.warning("cannot expire leases: %s", getattr(error, "orig", error))
