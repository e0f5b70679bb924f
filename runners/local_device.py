"""A device of this machine, with the software environment in which it runs."""

from dataclasses import dataclass

from tilewright.kernels.device import Device
from tilewright.protocol.fleet import Environment


@dataclass(frozen=True)
class LocalDevice:
    device: Device
    environment: Environment
    index: int  # among its back end's devices
    slot: str | None = None  # where a GPU sits in this machine, whatever number this process knows it by
