"""Simulated runners and readers. They speak HTTP over bare streams, to leave the cores to the service."""

import asyncio
import json
import random
import re
import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from tilewright.runners.agent.agent import LONG_POLL_S
from tilewright.runners.agent.reporter import INTERVAL_S

from . import stock

JOB_S = 60.0
TRIALS_IN_REPORT = 5

_READERS = 32
_TRIAL = stock.trial(0).model_dump_json().replace('"BAND":1', '"BAND":%d')
_FINAL = stock.trial(0, final=True).model_dump_json()


@dataclass(frozen=True)
class Target:
    port: int
    token: str


class Line:
    def __init__(self, target: Target, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._headers = f"Host: localhost\r\nAuthorization: Bearer {target.token}\r\nContent-Type: application/json"

    async def ask(self, path: str, body: str = "") -> bytes:
        """Anything but success ends the benchmark."""
        start = f"{'POST' if body else 'GET'} /api/v1/{path} HTTP/1.1"
        self._writer.write(f"{start}\r\n{self._headers}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        head = await self._reader.readuntil(b"\r\n\r\n")
        length = re.search(rb"content-length: (\d+)", head)
        reply = await self._reader.readexactly(int(length[1])) if length else b""
        if not head.startswith(b"HTTP/1.1 2"):
            raise RuntimeError(f"{start}: {reply.decode()}")
        return reply


@asynccontextmanager
async def connected(target: Target) -> AsyncIterator[Line]:
    reader, writer = await asyncio.open_connection("127.0.0.1", target.port)
    try:
        yield Line(target, reader, writer)
    finally:
        writer.close()


class Fleet:
    """Each runner claims, reports, finishes with a winner, and claims again. `tally` counts what was acknowledged."""

    def __init__(self, target: Target, batch: int, interval_s: float) -> None:
        self._target, self._batch, self._interval_s = target, batch, interval_s
        self.tally: Counter[str] = Counter()

    async def run(self, hosts: Sequence[str], ramp_s: float, seconds: float) -> dict[str, float]:
        """Rates, once all have come."""
        with suppress(TimeoutError):
            async with asyncio.timeout(ramp_s + seconds), asyncio.TaskGroup() as group:
                for number, host in enumerate(hosts):
                    group.create_task(self._serve(host, ramp_s * 0.8 * number / len(hosts)))
                await asyncio.sleep(ramp_s)
                self.tally.clear()
        return {f"{name}_per_s": round(count / seconds, 1) for name, count in self.tally.items()}

    async def _serve(self, host: str, delay_s: float) -> None:
        claim = f'{{"runner": {stock.runner(host).model_dump_json()}, "wait_s": {LONG_POLL_S}}}'
        await asyncio.sleep(delay_s)
        job_s = random.Random(host).uniform(0, JOB_S)  # so that they do not all finish together
        async with connected(self._target) as line:
            while True:
                lease = await line.ask("claims", claim)
                self.tally["claims"] += 1
                if lease:
                    await self._work(line, host, json.loads(lease), time.monotonic() + job_s)
                    job_s = JOB_S

    async def _work(self, line: Line, host: str, lease: dict[str, int], until: float) -> None:
        fence, first = f'"runner_id": "{host}", "attempt": {lease["attempt"]}', 0
        while time.monotonic() < until:
            await asyncio.sleep(self._interval_s)
            trials = ",".join(_TRIAL % number for number in range(first, first + self._batch))
            progress = '"progress": {"phase": "searching", "fraction": 0.5, "elapsed_s": 1}'
            await line.ask(
                f"jobs/{lease['job_id']}/reports", f'{{{fence}, "first": {first}, "trials": [{trials}], {progress}}}'
            )
            first += self._batch
            self.tally.update(reports=1, trials=self._batch)
        outcome = f'"outcome": {{"state": "done", "winner": {first}}}'
        await line.ask(
            f"jobs/{lease['job_id']}/finish", f'{{{fence}, "first": {first}, "trials": [{_FINAL}], {outcome}}}'
        )
        self.tally["jobs"] += 1


def real_pace(target: Target, hosts: Sequence[str], ramp_s: float, seconds: float) -> dict[str, float]:
    return asyncio.run(Fleet(target, TRIALS_IN_REPORT, INTERVAL_S).run(hosts, ramp_s, seconds))


async def ask_all(target: Target, queries: Sequence[str]) -> None:
    async with connected(target) as line:
        for query in queries:
            await line.ask(f"best?{query}")


async def latencies_ms(target: Target, queries: Sequence[str], per_s: float) -> list[float]:
    """Each is timed from when it was due, so a stall counts against all that it holds up."""
    times_ms, start = [0.0] * len(queries), time.monotonic() + 0.2

    async def reader(first: int) -> None:
        async with connected(target) as line:
            for number in range(first, len(queries), _READERS):
                due = start + number / per_s
                await asyncio.sleep(due - time.monotonic())
                await line.ask(f"best?{queries[number]}")
                times_ms[number] = (time.monotonic() - due) * 1e3

    await asyncio.gather(*map(reader, range(_READERS)))
    return times_ms
