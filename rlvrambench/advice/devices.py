"""The GPU that a run is meant for: by its name in data/gpus.csv, or by its size alone."""

import csv
import re
from dataclasses import dataclass
from functools import cache
from numbers import Real

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import DATA, read_text
from rlvrambench.states import MIB_PER_GIB
from rlvrambench.text import listing, quote, squash

SIZE_RANGE_MIB = (4096, 2**20)

# Words of a driver's name for a device, such as 'NVIDIA H100 80GB HBM3', that do not change its capacity.
_DECORATION = re.compile(r"\b(nvidia|amd|instinct|geforce|sxm\d?|pcie|hbm\de?)\b", re.IGNORECASE)
_SIZE = re.compile(r"\b(\d{2,3}) ?(?:gi?b|g)\b", re.IGNORECASE)
_SAME_SIZE = 0.08  # a '48 GB' L40S has 46,068 MiB


@dataclass(frozen=True)
class Device:
    """One GPU.

    Attributes:
        capacity_mib: Its memory, as the driver reports it.
        name: Its name in the table, or None if only its size was given.
        vendor: NVIDIA or AMD, or None likewise.
    """

    capacity_mib: float
    name: str | None = None
    vendor: str | None = None


@cache
def named_devices() -> tuple[Device, ...]:
    """Read the table of GPUs."""
    rows = csv.DictReader(read_text(DATA / "gpus.csv").splitlines())
    return tuple(Device(float(row["capacity_mib"]), row["name"], row["vendor"]) for row in rows)


def choose_device(gpu: str | None, device_mib: float | None) -> Device:
    """Find the device that a user means."""
    if (gpu is None) == (device_mib is None):
        raise RlvrambenchError(f"give either --gpu NAME ({_names(named_devices())}) or --device-mib N")
    if gpu is not None:
        return _by_name(str(gpu))
    low, high = SIZE_RANGE_MIB
    if not isinstance(device_mib, Real) or not low <= float(device_mib) <= high:
        raise RlvrambenchError(f"the device size is in MiB, from {low:,} to {high:,}: a 40 GB A100 has 40960")
    return Device(float(device_mib))


def _by_name(name: str) -> Device:
    kind, size_gb = _kind_and_size(name)
    fitting = [
        device
        for device in named_devices()
        if _kind_and_size(str(device.name))[0] == kind
        and (size_gb is None or abs(device.capacity_mib / MIB_PER_GIB - size_gb) <= _SAME_SIZE * size_gb)
    ]
    if len(fitting) > 1:
        raise RlvrambenchError(f"the GPU {quote(name)} comes in several sizes; choose from {_names(fitting)}")
    if not fitting:
        raise RlvrambenchError(
            f"unknown GPU {quote(name)}; choose from {_names(named_devices())}, or give its size with --device-mib"
        )
    return fitting[0]


def _kind_and_size(name: str) -> tuple[str, int | None]:
    """'NVIDIA A100-SXM4-40GB' as ('a100', 40)."""
    plain = _DECORATION.sub(" ", name.replace("_", " "))
    size = _SIZE.search(plain)
    return squash(_SIZE.sub(" ", plain, count=1)), int(size[1]) if size else None


def _names(devices: list[Device] | tuple[Device, ...]) -> str:
    return listing((str(device.name) for device in devices), limit=30)
