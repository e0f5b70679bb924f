"""How requests wait: long polls for news, and a crowd for its turn."""

import asyncio
from contextlib import suppress

POLL_S = 0.5


class Notifier:
    """Wakes this process's long polls early. They see what other processes do within `POLL_S`."""

    def __init__(self) -> None:
        self.next = asyncio.Event()

    def notify(self) -> None:
        self.next.set()
        self.next = asyncio.Event()


async def pause(notify: asyncio.Event, at_most_s: float) -> None:
    """`ring` is the bell's `next` from before the last look, so that nothing since then is missed."""
    with suppress(TimeoutError):
        async with asyncio.timeout(min(at_most_s, POLL_S)):
            await notify.wait()


class Throttle:
    """Lets a crowd through one for each round of the event loop, so that a lookup never waits behind all of it."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()

    async def enter(self) -> None:
        async with self._turn:
            await asyncio.sleep(0)
