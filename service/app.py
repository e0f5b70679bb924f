"""The service as an ASGI application. Any number of them may share a database."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.concurrency import run_in_threadpool
from fastapi_offline import FastAPIOffline
from sqlalchemy.exc import SQLAlchemyError
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from tilewright.service import leases
from tilewright.service.context import Context
from tilewright.service.database import Database
from tilewright.service.guard import Guard
from tilewright.service.metrics import TimeRequests, create_registry
from tilewright.service.replies import MAX_BODY_BYTES, documented, handle_errors
from tilewright.service.routes import health, jobs, results, runners

LEASE_S = 15.0

_DESCRIPTION = """Finds the fastest **correct** configuration of a GPU kernel, and remembers it with its evidence.

Submit a problem to `POST /api/v1/jobs`, wait for it with `GET /api/v1/jobs/{job_id}?wait_s=60`, and ask
`GET /api/v1/best` from then on. Times are in microseconds. Every error is `{"error": {"code": …, "message": …}}`."""
_TAGS = [
    {"name": "jobs", "description": "A job tunes one problem on one device. A sweep is a named set of jobs."},
    {"name": "results", "description": "What has been found, and on which devices."},
    {"name": "runners", "description": "How `tilewright runner` gets work and reports on it."},
    {"name": "operations", "description": "Health and metrics."},
]
_log = logging.getLogger(__name__)


def create_app(database_url: str, lease_s: float = LEASE_S) -> FastAPI:
    """Open and migrate the database; InvalidInput says why if that fails."""
    context = Context(Database(database_url), lease_s)
    app = FastAPIOffline(  # serves the assets of /docs itself: GPU machines are often offline
        title="Tilewright",
        version=version("tilewright"),
        description=_DESCRIPTION,
        openapi_tags=_TAGS,
        redoc_url=None,
        lifespan=_lifespan,
        separate_input_output_schemas=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.context, app.state.metrics = context, create_registry(context.database)
    for part in (jobs, results, runners):
        app.include_router(part.router, prefix="/api/v1", responses=documented(422, "default"))
    app.include_router(health.router, responses=documented("default"))
    handle_errors(app)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_BODY_BYTES)  # for bodies of no stated length
    app.add_middleware(Guard)
    app.add_middleware(TimeRequests, registry=app.state.metrics)
    return app


def end_long_polls(app: FastAPI) -> None:
    """Call it, from any thread, before stopping the server: long polls then answer within half a second."""
    app.state.context.closing.set()


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    context: Context = app.state.context
    reaper = asyncio.create_task(_expire_leases(context))
    yield
    reaper.cancel()
    with suppress(asyncio.CancelledError):
        await reaper
    context.database.close()


async def _expire_leases(context: Context) -> None:
    while True:
        # While the service or its database was away no runner could report, so each gets one lease to come back.
        await asyncio.sleep(context.lease_s)
        try:
            while True:
                for job_id in await run_in_threadpool(context.database.read, leases.overdue):
                    await run_in_threadpool(context.database.write, leases.expire, job_id)
                    context.queued.ring()
                await asyncio.sleep(context.lease_s / 15)
        except SQLAlchemyError as error:
            _log.warning("cannot expire leases: %s", getattr(error, "orig", error))
