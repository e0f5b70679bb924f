"""Every known device, parsed once for each change of the fleet instead of once for each request."""

from dataclasses import dataclass
from functools import lru_cache

from sqlalchemy import select
from sqlalchemy.orm import Session

from tilewright.kernels.device import Device
from tilewright.protocol.fleet import Environment
from tilewright.protocol.roofline import Ceilings
from tilewright.service import ceilings, revisions
from tilewright.service.tables import DeviceRow


@dataclass(frozen=True)
class KnownDevice:
    id: int
    name: str
    device: Device
    environment_id: int
    environment: Environment
    kernel_digests: dict[str, str]
    ceilings: Ceilings | None


class Roster:
    def __init__(self, session: Session) -> None:
        self.devices = tuple(_known(row) for row in session.scalars(select(DeviceRow).order_by(DeviceRow.name)))
        self.by_id = {known.id: known for known in self.devices}
        self.matching = lru_cache(maxsize=256)(self._matching)

    def _matching(self, selector: str | None) -> tuple[KnownDevice, ...]:
        return tuple(known for known in self.devices if selector is None or known.device.answers_to(selector))


_latest: tuple[str, Roster] | None = None


def of(session: Session) -> Roster:
    global _latest
    stamp, latest = revisions.stamp(session, revisions.DEVICES), _latest
    if latest and latest[0] == stamp:  # stamps are random, so one database's is never taken for another's
        return latest[1]
    roster = Roster(session)
    _latest = (stamp, roster) if stamp else None
    return roster


def _known(row: DeviceRow) -> KnownDevice:
    environment = Environment.model_validate(row.environment.description)
    return KnownDevice(
        row.id,
        row.name,
        Device(**row.description),
        row.environment_id,
        environment,
        row.kernel_digests,
        ceilings.of(row.environment),
    )
