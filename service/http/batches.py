"""Lets requests that arrive together share one piece of work."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

_MOST_ROUNDS = 16

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


class Batches(Generic[Item, Outcome]):
    """Items that come while `work` runs form its next batch. It returns an outcome, or None, for each item.

    If it raises, all get None. Their requests then go on alone, so that only the one that caused the error meets it.
    """

    def __init__(self, work: Callable[[list[Item]], Awaitable[Sequence[Outcome | None]]], most: int) -> None:
        self._work, self._most = work, most
        self._waiting: list[tuple[Item, asyncio.Future[Outcome | None]]] = []
        self._task: asyncio.Task[None] | None = None

    def submit(self, item: Item) -> asyncio.Future[Outcome | None]:
        self._waiting.append((item, asyncio.get_running_loop().create_future()))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain())
        return self._waiting[-1][1]

    async def _drain(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting[: self._most], self._waiting[self._most :]
            try:
                outcomes = await self._work([item for item, _ in batch])
            except Exception:
                outcomes = [None] * len(batch)
            for (_, future), outcome in zip(batch, outcomes, strict=True):
                if not future.cancelled():
                    future.set_result(outcome)
            await self._gather(min(2 * len(batch), _MOST_ROUNDS))

    async def _gather(self, rounds: int) -> None:
        """Let the event loop go round, so that replies go out and their clients' next requests join the next batch."""
        for _ in range(rounds):
            await asyncio.sleep(0)
            if len(self._waiting) >= self._most:
                break
