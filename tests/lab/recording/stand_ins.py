"""Machines with GPUs, for tests on a machine that has none."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

HERE = Path(__file__).parent
TRAINER = [sys.executable, str(HERE / "trainer.py")]
RECORD = [sys.executable, "-m", "rlvrambench", "record"]
A100 = "NVIDIA A100-SXM4-40GB"


def build_driver(folder):
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler to build the stand-in for NVIDIA's driver")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", folder / "libnvidia-ml.so.1", HERE / "driver.c"], check=True)
    return folder


class Nvidia:
    """Idle GPUs, which a process that has `environment` reads through the real nvidia-ml-py."""

    def __init__(self, driver, folder, count=4):
        self.folder = Path(folder).absolute()
        self.folder.mkdir()
        for index in range(count):
            self.set(index)
        libraries = os.pathsep.join(filter(None, [str(driver), os.environ.get("LD_LIBRARY_PATH")]))
        self.environment = {**os.environ, "LD_LIBRARY_PATH": libraries, "STAND_IN_GPUS": str(self.folder)}
        self.environment.pop("PYTHONUNBUFFERED", None)

    def set(self, index, used=500, total=40960, state="ok", name=A100):
        (self.folder / "new").write_text(f"{used} {total} {state} {name}\n")
        (self.folder / "new").replace(self.folder / str(index))

    def record(self, *arguments, **variables):
        """Run `rlvrambench record` to its end, with these further environment variables."""
        environment = self.environment | {name: str(value) for name, value in variables.items()}
        return subprocess.run([*RECORD, *map(str, arguments)], env=environment, capture_output=True, timeout=120)


class Amd:
    """A made-up /sys/class/drm, with idle GPUs."""

    def __init__(self, folder, count=2):
        self.folder = Path(folder).absolute()
        for index in range(count):
            self.set(index)
            (self.folder / f"card{index}/device/product_name").write_text("AMD Instinct MI250X\n")

    def set(self, index, used=10, total=65520):
        device = self.folder / f"card{index}/device"
        device.mkdir(parents=True, exist_ok=True)
        (device / "mem_info_vram_total").write_text(f"{total * 2**20}\n")
        (device / "mem_info_vram_used").write_text(f"{used * 2**20}\n")


def records(folder="runs"):
    return [json.loads(path.read_text()) for path in sorted(Path(folder).glob("*.json"))]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
