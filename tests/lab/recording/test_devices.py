import shutil
from pathlib import Path

import pytest
from helpers import write

from rlvrambench import RlvrambenchError
from rlvrambench.lab.recording import devices
from rlvrambench.lab.recording.devices import Meter


def test_the_runs_gpus_are_those_whose_use_rose_and_nothing_is_subtracted(amd):
    amd.set(0, used=700)
    amd.set(1, used=50000)
    shutil.copytree(amd.folder / "card0", amd.folder / "card0-DP-1")
    meter = Meter()
    for used in (30000, 41000, 700):
        amd.set(0, used=used)
        amd.set("0-DP-1", used=used)
        amd.set(1, used=50100)
        meter.poll()
    (gpu,) = meter.used_by_run({})
    assert (gpu.name, gpu.peak_mib, gpu.capacity_mib) == ("AMD Instinct MI250X", 41000, 65520)
    assert meter.problems({}) == []


def peaks_seen(amd, environment):
    """Twelve cards all rise, each to a peak that tells its number."""
    meter = Meter()
    for card in range(12):
        amd.set(card, used=9000 + card)
    meter.poll()
    return [gpu.peak_mib - 9000 for gpu in meter.used_by_run(environment)]


@pytest.mark.parametrize(
    ("environment", "cards"),
    [
        ({"ROCR_VISIBLE_DEVICES": "2,10"}, [2, 10]),
        ({"ROCR_VISIBLE_DEVICES": "4,5,6", "HIP_VISIBLE_DEVICES": "1"}, [5]),
        ({"CUDA_VISIBLE_DEVICES": "0, 1"}, [0, 1]),
        ({"ROCR_VISIBLE_DEVICES": "GPU-4b2c1a9f"}, list(range(12))),
    ],
)
def test_on_a_shared_amd_node_only_the_cards_that_the_job_sees_count(amd, environment, cards):
    for card in range(12):
        amd.set(card)
    assert peaks_seen(amd, environment) == cards


def test_nor_do_cards_that_the_scheduler_keeps_closed(amd, monkeypatch):
    monkeypatch.setattr(devices, "DEVICE_FILES", Path("dri"))
    for card in range(12):
        amd.set(card)
        (amd.folder / f"card{card}/device/drm/renderD{128 + card}").mkdir(parents=True)
    write("dri/renderD134", "")
    write("dri/renderD135", "")
    assert peaks_seen(amd, {"ROCR_VISIBLE_DEVICES": "0,1"}) == [6, 7]


def test_memory_in_use_before_the_start_is_a_problem_that_says_how_much(amd):
    amd.set(0, used=12345)
    meter = Meter()
    amd.set(0, used=40000)
    meter.poll()
    (problem,) = meter.problems({})
    assert "12345" in problem


def test_gpus_of_different_sizes_are_a_problem_only_if_the_run_uses_them(amd):
    amd.set(2, total=196592)
    meter = Meter()
    amd.set(0, used=9000)
    meter.poll()
    assert meter.problems({}) == []
    amd.set(2, used=9000, total=196592)
    meter.poll()
    (problem,) = meter.problems({})
    assert "65520 and 196592" in problem


@pytest.mark.parametrize(("failures", "problems"), [(2, 0), (3, 1)])
def test_a_gap_that_could_hide_a_peak_is_a_problem(amd, failures, problems):
    meter = Meter()
    (amd.folder / "card0/device/mem_info_vram_used").write_text("")
    for _ in range(failures):
        meter.poll()
    amd.set(0, used=9000)
    meter.poll()
    assert len(meter.problems({})) == problems


def test_a_machine_without_gpus_is_refused(amd):
    shutil.rmtree(amd.folder)
    with pytest.raises(RlvrambenchError, match="no GPU"):
        Meter()


def test_mig_slices_unified_memory_and_lost_gpus_are_refused_before_the_command_starts(nvidia):
    for index, state in enumerate(["mig", "unified", "lost", "mig"]):
        nvidia.set(index, state=state)
    done = nvidia.record("--", "touch", "started")
    assert done.returncode == 1 and b"Traceback" not in done.stderr
    assert not Path("started").exists() and not Path("runs").exists()
