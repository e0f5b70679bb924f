"""Prometheus metrics: the queue and the fleet from the database, and this process's requests."""

import time
from collections.abc import Iterator
from functools import cache

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import func, select
from sqlalchemy.orm import Session
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tilewright.service.db.engine import Database
from tilewright.service.db.tables import AttemptRow, JobRow, now
from tilewright.service.fleet import runners
from tilewright.service.queue import listings


class _Stored(Collector):
    def __init__(self, database: Database) -> None:
        self._database = database

    def collect(self) -> Iterator[Metric]:
        jobs = GaugeMetricFamily("tilewright_jobs", "Jobs in each state.", labels=["state"])
        counts = self._database.read(listings.job_counts)
        for state, count in counts.items():
            jobs.add_metric([state], count)
        yield jobs
        depth = counts["queued"] + counts["running"]
        yield GaugeMetricFamily("tilewright_queue_depth", "Jobs that are queued or running, to scale on.", depth)
        devices = GaugeMetricFamily("tilewright_devices", "Devices in each state.", labels=["state"])
        states = [device.state for device in self._database.read(runners.statuses)]
        for name in ("idle", "busy", "offline"):
            devices.add_metric([name], sum(each == name for each in states))
        yield devices
        waited_s, lost = self._database.read(_longest_wait_and_lost_leases)
        yield GaugeMetricFamily("tilewright_longest_wait_seconds", "The age of the oldest queued job.", waited_s)
        yield CounterMetricFamily("tilewright_lost_leases", "Attempts whose runner stopped answering.", lost)


def _longest_wait_and_lost_leases(session: Session) -> tuple[float, int]:
    oldest = session.scalar(select(JobRow.created_at).where(JobRow.state == "queued").order_by(JobRow.id).limit(1))
    lost = session.scalars(select(func.count()).where(AttemptRow.ending == "lost")).one()
    return (now() - oldest).total_seconds() if oldest else 0.0, lost


def create_registry(database: Database) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_Stored(database))
    ProcessCollector(registry=registry)
    return registry


class TimeRequests:
    """ASGI middleware that records each request's duration."""

    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        seconds = Histogram(
            "tilewright_request_seconds", "Time until the answer starts.", ["route", "status"], registry=registry
        )
        self._series = cache(seconds.labels)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = time.perf_counter()

        async def timed(message: Message) -> None:
            if message["type"] == "http.response.start":
                # By the route's name: a path would let any caller make new series without end.
                route = getattr(scope.get("route"), "name", None) or "other"
                self._series(route, message["status"]).observe(time.perf_counter() - start)
            await send(message)

        await self._app(scope, receive, timed)
