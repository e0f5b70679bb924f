"""The rates behind the cost estimates. They are an H100's, scaled by the number of SMs."""

from tilewright.kernels.device import Device
from tilewright.kernels.plan import round_up

LAUNCH_US = 5.2
CLOCKS_PER_US = 1700
_BYTES_PER_SM_US = 23_800


def memory_us(moved_bytes: float, device: Device) -> float:
    return moved_bytes / (_BYTES_PER_SM_US * device.compute_units)


def overlapped(sharpness: float, *times: float) -> float:
    """Combine the times of concurrent activities by a smooth maximum, the p-norm with p = `sharpness`."""
    return float(sum(time**sharpness for time in times) ** (1 / sharpness))


def resident_blocks(device: Device, threads: int, shared_bytes: int, registers: int) -> int:
    """How many blocks an SM holds. The driver keeps 1 KiB of shared memory for each."""
    by_shared = (device.shared_bytes + 1024) // (shared_bytes + 1024)
    by_registers = 65536 // (threads * round_up(min(registers, 255), 8))
    return max(1, min(by_shared, by_registers, 1536 // threads))
