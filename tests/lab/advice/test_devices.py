import pytest
from lab.advice.asking import CANNOT_VOUCH, LARGE, MEDIUM, ask, judged

from rlvrambench.lab.advice.devices import choose_device, named_devices
from rlvrambench.lab.verl import keys


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("h100", "H100"),
        ("NVIDIA H100 80GB HBM3", "H100"),
        ("NVIDIA H100", "H100-64GB"),
        ("NVIDIA H100 PCIe", "H100"),
        ("NVIDIA H100 NVL", "H100-NVL"),
        ("NVIDIA A100-SXM4-80GB", "A100-80GB"),
        ("a100_40g", "A100-40GB"),
        ("NVIDIA GeForce RTX 4090", "RTX4090"),
        ("L40S 48GB", "L40S"),
        ("H20 96GB", "H20"),
        ("H20 141GB", "H20-3e"),
        ("NVIDIA RTX 6000 Ada Generation", "RTX6000Ada"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "RTXPRO6000"),
        ("AMD Instinct MI300X OAM", "MI300X"),
        *((device.name, device.name) for device in named_devices()),
    ],
)
def test_a_gpu_as_people_name_it(typed, name):
    assert choose_device(typed, None).name == name


@pytest.mark.parametrize(
    ("name", "size", "vendor"),
    [
        (None, 81920, "NVIDIA"),
        (None, 196608, "AMD"),
        (None, 73728, None),
        ("A100", 81920, "NVIDIA"),
        ("H100", 65520, "NVIDIA"),
        ("Tesla V100-SXM2-16GB", 16384, "NVIDIA"),
        ("AMD Instinct MI325X", 262144, "AMD"),
        ("Some card", 73728, None),
    ],
)
def test_a_size_is_kept_and_the_vendor_follows_from_the_name_or_else_the_size(name, size, vendor):
    device = choose_device(name, size)
    assert (device.capacity_mib, device.name, device.vendor) == (size, name, vendor)


def test_a_size_is_more_cautious_than_a_name_only_if_the_vendor_is_not_known():
    named, sized = ask(gpu="A100-80GB"), ask(gpu=None, device_mib=81920)
    assert (sized.gpu, sized.peak_range_mib) == (None, named.peak_range_mib)
    assert ask(gpu=None, device_mib=73728).peak_mib > ask(gpu="H100", device_mib=73728).peak_mib + 1000


def test_an_unmeasured_device_has_a_wider_range():
    unmeasured, measured = (advice.peak_range_mib[1] - advice.peak_mib for advice in (ask(gpu="H100"), ask()))
    assert unmeasured > measured + 2000


def test_a_gpu_that_the_table_lacks_is_not_approved():
    assert judged(gpu="Tesla V100-SXM2-32GB", device_mib=32768).verdict == CANNOT_VOUCH
    assert judged(gpu=None, device_mib=32768).verdict == "within_margin"


def test_an_nvidia_card_of_64_gb_is_not_taken_for_the_mi250x():
    launch = {keys.MODEL: LARGE, keys.GPUS: 4, keys.SHARE: 0.6}
    below, at, above = (judged(launch, gpu="H100", device_mib=size).peak_at_caps for size in (63000, 65247, 68000))
    assert below < at < above and abs(judged(launch, gpu="MI250X").peak_at_caps - at) > 2000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--gpu", "A100"), "A100-80GB"),
        (("--gpu", "H20 64GB"), "--device-mib"),
        (("--device-mib", 40), "MiB"),
        (("--gpu", "H100", f"{keys.MODEL}=someone/else"), "--model-config"),
        (("--gpu", "H100", f"{keys.MODEL}=$MODEL"), "$MODEL"),
    ],
)
def test_a_device_or_model_that_is_not_clear(cli, options, message):
    assert message in cli("advise", f"{keys.MODEL}={MEDIUM}", *options, code=1).err
