"""What the routes of one process share. None of it is state: that is all in the database."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, TypeVar, TypeVarTuple

from fastapi import Depends, Request

from tilewright.service.bell import Bell
from tilewright.service.database import Database
from tilewright.service.dispatch import Dispatcher
from tilewright.service.reports import Inbox
from tilewright.service.scopes import Caller

# Python runs one thread at a time, so more would only take turns from the lookups.
_RUNNER_THREADS = 2

A = TypeVarTuple("A")
T = TypeVar("T")


class Context:
    def __init__(self, database: Database, lease_s: float) -> None:
        self.database, self.lease_s = database, lease_s
        self.queued, self.ended, self.closing = Bell(), Bell(), threading.Event()
        self.inbox = Inbox(database, lease_s)
        self.dispatcher = Dispatcher(database, self.queued, self.closing.is_set)
        self._runner_threads = ThreadPoolExecutor(_RUNNER_THREADS, "runners")

    def patient(self, deadline: float) -> bool:
        """Whether a long poll should go on waiting."""
        return time.monotonic() < deadline and not self.closing.is_set()

    async def for_runner(self, work: Callable[[*A], T], *args: *A) -> T:
        """Claims and finishes have threads of their own, so that no fleet can use up those that answer people."""
        return await asyncio.get_running_loop().run_in_executor(self._runner_threads, work, *args)

    def close(self) -> None:
        self._runner_threads.shutdown(cancel_futures=True)
        self.database.close()


async def _context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


async def _caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


Service = Annotated[Context, Depends(_context)]
Asker = Annotated[Caller, Depends(_caller)]
