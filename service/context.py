"""What the routes of one process share. None of it is state: that is all in the database."""

import asyncio
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import Depends, Request

from tilewright.service.database import Database
from tilewright.service.scopes import OWNER, Caller

POLL_S = 0.5


class Bell:
    """Wakes this process's long polls early. They see what other processes do within `POLL_S`."""

    def __init__(self) -> None:
        self.next = asyncio.Event()

    def ring(self) -> None:
        self.next.set()
        self.next = asyncio.Event()


async def pause(ring: asyncio.Event, at_most_s: float) -> None:
    """`ring` is the bell's `next` from before the last look, so that nothing since then is missed."""
    with suppress(TimeoutError):
        await asyncio.wait_for(ring.wait(), min(at_most_s, POLL_S))


@dataclass(frozen=True)
class Context:
    database: Database
    lease_s: float
    queued: Bell = field(default_factory=Bell)
    ended: Bell = field(default_factory=Bell)
    closing: threading.Event = field(default_factory=threading.Event)

    def patient(self, deadline: float) -> bool:
        """Whether a long poll should go on waiting."""
        return time.monotonic() < deadline and not self.closing.is_set()


async def _context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


async def _caller(request: Request) -> Caller:
    caller: Caller = getattr(request.state, "caller", OWNER)
    return caller


Service = Annotated[Context, Depends(_context)]
Asker = Annotated[Caller, Depends(_caller)]
