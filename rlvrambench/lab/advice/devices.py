"""The GPU that a run is meant for: by its name in data/gpus.csv, by its size, or by both."""

import csv
import re
from dataclasses import dataclass
from functools import cache
from numbers import Real

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import DATA, read_text
from rlvrambench.predictors.builtin.staged.model import SAME_DEVICE
from rlvrambench.states import MIB_PER_GIB
from rlvrambench.text import listing, printable, quote, squash

SIZE_RANGE_MIB = (4096, 2**20)

# Words of a driver's name for a device, such as 'NVIDIA H100 80GB HBM3', that do not change its capacity.
_DECORATION = re.compile(
    r"\b(nvidia|amd|instinct|geforce|sxm\d?|pcie|oam|hbm\de?|generation|blackwell|server|workstation|edition)\b",
    re.IGNORECASE,
)
_VENDOR_WORDS = {"NVIDIA": re.compile("nvidia|tesla|geforce|rtx"), "AMD": re.compile("amd|instinct|radeon")}
_SIZE = re.compile(r"\b(\d{2,3}) ?(?:gi?b|g)\b", re.IGNORECASE)
_SAME_SIZE = 0.08  # a '48 GB' L40S has 46,068 MiB


@dataclass(frozen=True)
class Device:
    """One GPU."""

    capacity_mib: float  # as the driver reports it
    name: str | None = None  # None if only its size was given
    vendor: str | None = None  # NVIDIA or AMD; None if neither its name nor its size tells

    @property
    def is_unlisted(self) -> bool:
        """Whether it has a name that the table lacks. Such a GPU may lack what the measured ones have, as bfloat16."""
        return self.name is not None and not _of_kind(self.name)


@cache
def _table() -> list[dict[str, str]]:
    return list(csv.DictReader(read_text(DATA / "gpus.csv").splitlines()))


@cache
def named_devices() -> tuple[Device, ...]:
    """The rows of the table of GPUs."""
    return tuple(Device(float(row["capacity_mib"]), row["name"], row["vendor"]) for row in _table())


def choose_device(gpu: str | None, device_mib: float | None) -> Device:
    """The device of a name, in any case or as its driver spells it. A size replaces the table's, and suits any name."""
    if device_mib is None:
        if gpu is None:
            raise RlvrambenchError(f"give --gpu NAME ({_names(named_devices())}) or --device-mib N")
        return _by_name(str(gpu))
    low, high = SIZE_RANGE_MIB
    if not isinstance(device_mib, Real) or not low <= float(device_mib) <= high:
        raise RlvrambenchError(f"the device size is in MiB, from {low:,} to {high:,}: a 40 GB A100 has 40960")
    return device_of(printable(str(gpu)[:80]) if gpu else None, float(device_mib))


@cache
def device_of(name: str | None, size: float) -> Device:
    """Its vendor follows from its name, or else is that of the table's nearest GPU of about this size."""
    by_name = {str(device.vendor) for device in _of_kind(name or "")}
    by_name |= {vendor for vendor, words in _VENDOR_WORDS.items() if words.search((name or "").lower())}
    nearest = min(named_devices(), key=lambda device: abs(device.capacity_mib - size))
    by_size = nearest.vendor if abs(nearest.capacity_mib / size - 1) < SAME_DEVICE else None
    return Device(size, name, by_name.pop() if len(by_name) == 1 else by_size)


@cache
def _of_kind(name: str) -> list[Device]:
    return [device for device in named_devices() if _kind_and_size(str(device.name))[0] == _kind_and_size(name)[0]]


def _by_name(name: str) -> Device:
    for device, row in zip(named_devices(), _table(), strict=True):
        if row["driver_name"] and squash(row["driver_name"]) == squash(name):
            return device
    fitting, (kind, size_gb) = _of_kind(name), _kind_and_size(name)
    if size_gb is not None:
        # A size also tells a model from its later editions, as in 'H20 141GB' for the H20-3e.
        editions = [device for device in named_devices() if squash(str(device.name).partition("-")[0]) == kind]
        fitting = _of_size(fitting, size_gb) or _of_size(editions, size_gb)
    fitting = [device for device in fitting if squash(str(device.name)) == kind] or fitting
    if len(fitting) > 1:
        raise RlvrambenchError(f"the GPU {quote(name)} comes in several sizes; choose from {_names(fitting)}")
    if not fitting:
        raise RlvrambenchError(
            f"unknown GPU {quote(name)}; choose from {_names(named_devices())}, or add its size with --device-mib"
        )
    return fitting[0]


def _of_size(devices: list[Device], size_gb: int) -> list[Device]:
    return [device for device in devices if abs(device.capacity_mib / MIB_PER_GIB - size_gb) <= _SAME_SIZE * size_gb]


def _kind_and_size(name: str) -> tuple[str, int | None]:
    """'NVIDIA A100-SXM4-40GB' as ('a100', 40)."""
    plain = _DECORATION.sub(" ", name.replace("_", " "))
    size = _SIZE.search(plain)
    return squash(_SIZE.sub(" ", plain, count=1)), int(size[1]) if size else None


def _names(devices: list[Device] | tuple[Device, ...]) -> str:
    return listing((str(device.name) for device in devices), limit=30)
