"""How a long poll waits."""

import asyncio
from contextlib import suppress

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
        async with asyncio.timeout(min(at_most_s, POLL_S)):
            await ring.wait()
