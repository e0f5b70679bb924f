"""Every known device, parsed once for each change of the fleet instead of once for each request."""

import json
import threading
from dataclasses import dataclass
from functools import lru_cache

from sqlalchemy import Text, cast, select
from sqlalchemy.orm import Session

from tilewright.kernels.device import Device
from tilewright.protocol.fleet import Environment
from tilewright.protocol.roofline import Ceilings
from tilewright.service.db import invalidation
from tilewright.service.db.tables import DeviceRow, EnvironmentRow

# As text, so that when one device joins a large fleet the others are recognised, and not parsed again.
_TEXTS = (DeviceRow.description, DeviceRow.kernel_digests, EnvironmentRow.description, EnvironmentRow.ceilings)
_ROWS = (
    select(DeviceRow.id, DeviceRow.environment_id, *(cast(each, Text).label(None) for each in _TEXTS))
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


class DeviceRegistry:
    def __init__(self, session: Session) -> None:
        self.devices = tuple(_known(*row) for row in session.connection().execute(_ROWS).all())
        self.by_id = {known.id: known for known in self.devices}
        self.matching = lru_cache(maxsize=256)(self._matching)

    def _matching(self, selector: str | None) -> tuple[KnownDevice, ...]:
        return tuple(known for known in self.devices if selector is None or known.device.answers_to(selector))


_latest: tuple[str, DeviceRegistry] | None = None
_reading = threading.Lock()  # or each request that came meanwhile would read it too


def of(session: Session) -> DeviceRegistry:
    global _latest
    stamp = invalidation.stamp(session, invalidation.DEVICES)
    with _reading:
        # Stamps are random, so one database's is never taken for another's.
        roster = _latest[1] if _latest and _latest[0] == stamp else DeviceRegistry(session)
        _latest = (stamp, roster) if stamp else None
    return roster


@lru_cache(maxsize=4096)
def _known(
    device_id: int, environment_id: int, description: str, digests: str, environment: str, ceilings: str | None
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
    )
