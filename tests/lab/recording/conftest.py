import pytest
from lab.recording.stand_ins import Amd, Nvidia, build_driver

from rlvrambench.lab.recording import devices


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    return build_driver(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def nvidia(driver, tmp_path):
    return Nvidia(driver, tmp_path / "gpus")


@pytest.fixture
def amd(tmp_path, monkeypatch):
    """GPUs for a recorder in this process, which sees none of the machine's own."""
    monkeypatch.setattr(devices, "SYSFS", tmp_path / "drm")
    monkeypatch.setattr(devices.pynvml, "nvmlDeviceGetCount", lambda: 0)
    return Amd(tmp_path / "drm")
