"""This machine's GPUs, and the highest use of memory on those that a run took."""

import math
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pynvml

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import MIB
from rlvrambench.lab.recording.record import NO_ANSWER

SYSFS, DEVICE_FILES = Path("/sys/class/drm"), Path("/dev/dri")

IDLE_MIB = 1024  # the driver's reserve, which is part of every reading, is up to 900 MiB
LEAST_RISE_MIB = 256  # less than one process's GPU context, and more than a display's changes
MOST_FAILED_READINGS = 2  # in a row; a peak of 300 ms could hide behind three
LONGEST_WAIT_S = 3  # for one round of readings; the driver may be slow while processes start

_READING_ERRORS = (pynvml.NVMLError, OSError, ValueError)


class Gpu:
    """One GPU, with what its readings have shown so far."""

    def __init__(self, name: str, capacity_mib: int, read_used_mib: Callable[[], int]) -> None:
        self.name, self.capacity_mib = name, capacity_mib
        self.before_mib = self.peak_mib = read_used_mib()
        self.has_gap = False
        self._read_used_mib = read_used_mib
        self._failed_readings = 0

    def poll(self) -> None:
        """Take one reading."""
        try:
            self.peak_mib = max(self.peak_mib, self._read_used_mib())
            self._failed_readings = 0
        except _READING_ERRORS:
            self._failed_readings += 1
            self.has_gap |= self._failed_readings > MOST_FAILED_READINGS


class Meter:
    """Every GPU whose memory can be read. It is an error if there is none."""

    def __init__(self) -> None:
        self._amd, self._nvidia = _find_gpus()
        self._answer_due = math.inf
        self._was_late = False

    def poll(self) -> None:
        """Read each GPU once. A driver may never return from this."""
        self._answer_due = time.monotonic() + LONGEST_WAIT_S
        for gpu in self._amd + self._nvidia:
            gpu.poll()
        self._was_late, self._answer_due = self._has_been_late(), math.inf

    def _has_been_late(self) -> bool:
        return self._was_late or time.monotonic() >= self._answer_due

    def _visible(self, environment: Mapping[str, str]) -> list[Gpu]:
        """On a shared node sysfs lists other jobs' cards too. ROCm narrows the cards down, and then HIP does."""
        hip = environment.get("HIP_VISIBLE_DEVICES") or environment.get("CUDA_VISIBLE_DEVICES")
        cards = self._amd
        for choice in filter(None, [environment.get("ROCR_VISIBLE_DEVICES"), hip]):
            by_number = {str(number): card for number, card in enumerate(cards)}
            numbers = dict.fromkeys(number.strip() for number in choice.split(","))
            if numbers.keys() <= by_number.keys():  # otherwise they are ids, or count among cards that are hidden
                cards = [by_number[number] for number in numbers]
        return cards + self._nvidia

    def used_by_run(self, environment: Mapping[str, str]) -> list[Gpu]:
        """The GPUs whose use rose, of those that a job with this environment can see."""
        return [gpu for gpu in self._visible(environment) if gpu.peak_mib - gpu.before_mib >= LEAST_RISE_MIB]

    def problems(self, environment: Mapping[str, str]) -> list[str]:
        """Why the peak on the run's GPUs may mislead."""
        used, problems = self.used_by_run(environment), []
        watched = used or self._visible(environment)
        if (before := max((gpu.before_mib for gpu in watched), default=0)) > IDLE_MIB:
            problems.append(f"A GPU was busy: {before} MiB were in use before the start, by another job.")
        if len(sizes := sorted({gpu.capacity_mib for gpu in used})) > 1:
            problems.append(f"The GPUs are of different sizes: {' and '.join(map(str, sizes))} MiB.")
        if self._has_been_late() or any(gpu.has_gap for gpu in watched):
            problems.append(NO_ANSWER)
        return problems


def _find_gpus() -> tuple[list[Gpu], list[Gpu]]:
    """AMD's, and NVIDIA's."""
    reasons = []

    def opened(open_gpu: Callable[[Any], Gpu], devices: Iterable[Any]) -> Iterator[Gpu]:
        for device in devices:
            try:
                yield open_gpu(device)
            except _READING_ERRORS as error:
                reasons.append(f"a GPU: {error}")

    amd, nvidia = list(opened(_amd_gpu, _amd_devices())), []
    try:
        pynvml.nvmlInit()
        nvidia = list(opened(_nvidia_gpu, range(pynvml.nvmlDeviceGetCount())))
    except pynvml.NVMLError as error:
        reasons.append(f"NVIDIA's driver: {error}")
    if not amd and not nvidia:
        raise RlvrambenchError(
            f"there is no GPU whose memory can be read ({'; '.join(dict.fromkeys(reasons)) or 'none is listed'}). "
            "Record on the node that trains, with whole NVIDIA or AMD GPUs: MIG slices and unified memory give no "
            "reading. The command was not started."
        )
    return amd, nvidia


def _nvidia_gpu(index: int) -> Gpu:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    with suppress(pynvml.NVMLError):  # a GPU that cannot be split does not answer this
        if pynvml.nvmlDeviceGetMigMode(handle)[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
            raise ValueError("it is split into MIG slices")
    # The first version of this call counts the driver's reserve as used, as the benchmark's peaks do.
    memory = partial(pynvml.nvmlDeviceGetMemoryInfo, handle)
    return Gpu(pynvml.nvmlDeviceGetName(handle), _mib(memory().total), lambda: _mib(memory().used))


def _amd_devices() -> list[Path]:
    """In the order of their numbers. A scheduler keeps a job from opening the cards of others."""
    cards = [file.parents[1] for file in SYSFS.glob("card*/device/mem_info_vram_used")]
    cards = [card for card in cards if re.fullmatch(r"card\d+", card.name)]  # card0-DP-1 is a connector
    devices = [card / "device" for card in sorted(cards, key=lambda card: int(card.name.removeprefix("card")))]
    return list(filter(_can_be_opened, devices)) or devices


def _can_be_opened(device: Path) -> bool:
    for node in device.glob("drm/renderD*"):
        with suppress(OSError):
            os.close(os.open(DEVICE_FILES / node.name, os.O_RDWR))
            return True
    return False


def _amd_gpu(device: Path) -> Gpu:
    def read(name: str) -> int:
        return _mib(int((device / name).read_text()))

    name = ""
    with suppress(*_READING_ERRORS):  # only some cards state it
        name = (device / "product_name").read_text().strip()
    return Gpu(name or "AMD GPU", read("mem_info_vram_total"), partial(read, "mem_info_vram_used"))


def _mib(size: int) -> int:
    return round(size / MIB)
