"""Caches the known devices, which are parsed once for each change of the fleet."""

import json
import math
import threading
import time
import typing
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache

from sqlalchemy import Text, cast, select
from sqlalchemy.orm import Session

from tilewright.kernels.device import Device
from tilewright.protocol.fleet import Environment
from tilewright.protocol.roofline import Ceilings
from tilewright.service.db import cache_invalidation
from tilewright.service.db.tables import DeviceRow, EnvironmentRow

# As text, so that when one device joins a large fleet the others are recognised, and not parsed again.
_TEXTS = (DeviceRow.description, DeviceRow.kernel_digests, EnvironmentRow.description, EnvironmentRow.ceilings)
_ROWS = (
    select(DeviceRow.id, DeviceRow.environment_id, DeviceRow.token_id, DeviceRow.retired_at)
    .add_columns(*(cast(each, Text).label(None) for each in _TEXTS))
    .join_from(DeviceRow, EnvironmentRow)
    .order_by(DeviceRow.name)
)


@dataclass(frozen=True)
class KnownDevice:
    id: int
    name: str
    device: Device
    environment_id: int
    environment: Environment
    kernel_digests: dict[str, str]
    ceilings: Ceilings | None
    token_id: int | None
    retired_at: datetime | None


class DeviceRegistry:
    """A snapshot of the known devices, active and retired."""

    def __init__(self, session: Session) -> None:
        self.by_id = {row.id: _known(*row) for row in session.connection().execute(_ROWS).all()}
        self.devices = tuple(known for known in self.by_id.values() if not known.retired_at)
        self.retired = tuple(known for known in self.by_id.values() if known.retired_at)
        self.matching = lru_cache(maxsize=256)(self._matching)

    def _matching(self, selector: str | None) -> tuple[KnownDevice, ...]:
        """Return the active devices that a selector matches, oldest first; if there are none, the retired ones."""
        meant = [known for known in self.by_id.values() if selector is None or known.device.answers_to(selector)]
        # A model's whole name means that model, though it be part of another's, as "NVIDIA H100" is.
        meant = [known for known in meant if known.environment.device_model == selector] or meant
        return tuple(sorted([known for known in meant if not known.retired_at] or meant, key=lambda known: known.id))


_latest: tuple[str, DeviceRegistry] | None = None
_reading = threading.Lock()  # or each request that came meanwhile would read it too


def of(session: Session) -> DeviceRegistry:
    global _latest
    if pinned := session.info.get(DeviceRegistry):
        return typing.cast(DeviceRegistry, pinned)
    stamp = cache_invalidation.stamp(session, cache_invalidation.DEVICES)
    with _reading:
        # Stamps are random, so one database's is never taken for another's.
        registry = _latest[1] if _latest and _latest[0] == stamp else DeviceRegistry(session)
        _latest = (stamp, registry) if stamp else None
    return registry


class KeptRegistry:
    """Saves one session after another the statement that checks the registry, until the process notices a change."""

    def __init__(self, changes: cache_invalidation.Changes) -> None:
        self._changes, self._read_at = changes, -math.inf

    def pin(self, session: Session) -> None:
        if self._changes.since(self._read_at, cache_invalidation.DEVICES):  # as it has since minus infinity
            self._read_at, self._registry = time.monotonic(), of(session)
        session.info[DeviceRegistry] = self._registry


@lru_cache(maxsize=4096)
def _known(
    device_id: int,
    environment_id: int,
    token_id: int | None,
    retired_at: datetime | None,
    description: str,
    digests: str,
    environment: str,
    ceilings: str | None,
) -> KnownDevice:
    device = Device.model_validate_json(description)
    return KnownDevice(
        device_id,
        device.name,
        device,
        environment_id,
        Environment.model_validate_json(environment),
        json.loads(digests),
        Ceilings.model_validate_json(ceilings) if ceilings else None,
        token_id,
        retired_at,
    )
