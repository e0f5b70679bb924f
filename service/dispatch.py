"""Idle runners' long polls. One look at the queue serves them all, and wakes only as many as there are jobs."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from tilewright.service import claims
from tilewright.service.bell import POLL_S, Bell, pause
from tilewright.service.claims import Poll
from tilewright.service.database import AWAY, Database

_REST_S = 0.02  # however often the bell rings


class Dispatcher:
    def __init__(self, database: Database, queued: Bell, closing: Callable[[], bool]) -> None:
        self._database, self._queued, self._closing = database, queued, closing
        self._asleep: dict[Poll, asyncio.Future[None]] = {}  # longest asleep first

    async def sleep(self, poll: Poll, at_most_s: float, hang_up: Awaitable[object]) -> bool:
        """Wait until the poll has a reason to look again. False if its runner hung up."""
        woken = self._asleep[poll] = asyncio.get_running_loop().create_future()
        gone = asyncio.ensure_future(hang_up)
        try:
            await asyncio.wait([woken, gone], timeout=at_most_s, return_when=asyncio.FIRST_COMPLETED)
            return not gone.done()
        finally:
            self._asleep.pop(poll, None)
            gone.cancel()

    async def run(self) -> None:
        while True:
            ring = self._queued.next
            if self._closing():
                for poll in list(self._asleep):
                    self._wake(poll)
            elif self._asleep:
                with suppress(*AWAY):  # the polls run out by themselves, and then meet the error
                    self._match(await asyncio.to_thread(self._database.read, claims.outlook))
            await asyncio.sleep(_REST_S)
            await pause(ring, POLL_S - _REST_S)

    def _match(self, outlook: claims.Outlook) -> None:
        unclaimed = {selector: pile.jobs for selector, pile in outlook.piles.items()}
        for poll in list(self._asleep):
            if not unclaimed:
                return
            if piles := poll.worth_a_look(outlook, unclaimed):
                self._wake(poll)
                unclaimed[piles[0]] -= 1
                if not unclaimed[piles[0]]:
                    del unclaimed[piles[0]]

    def _wake(self, poll: Poll) -> None:
        self._asleep.pop(poll).set_result(None)
