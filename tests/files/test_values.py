import pytest

from rlvrambench.files.values import Kind, is_blank, parse


@pytest.mark.parametrize(
    ("text", "kind", "value"),
    [
        ("65,520", Kind.CAPACITY_MIB, 65520),
        ("52.291", Kind.MEASURED_MIB, 52291),
        ("52,291 GiB", Kind.GIB, 52.291),
        ("WAHR", Kind.SWITCH, 1),
        ("FAUX", Kind.SWITCH, 0),
    ],
)
def test_what_has_only_one_sensible_reading(text, kind, value):
    assert parse(text, kind, ";") == value


def test_nvidia_smis_placeholders_are_blank():
    assert is_blank("[N/A]")
    assert is_blank(" [Not Supported]")


@pytest.mark.parametrize(
    ("text", "kind", "separator", "value"),
    [
        ("0,6", Kind.SHARE, ";", 0.6),
        ("60 %", Kind.SHARE, ",", 0.6),
        ("1,000", Kind.SHARE, ";", 1),
        ("1e-05", Kind.SHARE, ",", 1e-5),
        ("38912,5", Kind.MIB, ";", 38912.5),
        ("38.912,5", Kind.MIB, ";", 38912.5),
        ("38,912.5", Kind.MIB, ",", 38912.5),
        ("38 912 MiB", Kind.MIB, ",", 38912),
        ("512.125", Kind.MIB, ",", 512.125),
        ("1,024", Kind.SIZE, ",", 1024),
        ("2.0", Kind.SIZE, ",", 2),
        (" Yes", Kind.SWITCH, ",", 1),
    ],
)
def test_numbers_as_typed(text, kind, separator, value):
    assert parse(text, kind, separator) == value


@pytest.mark.parametrize(("text", "separator"), [("38,912", ","), ("38.912", ";"), ("38.912", "\t")])
def test_an_ambiguous_number_is_not_guessed(text, separator):
    with pytest.raises(ValueError, match=r"could mean 38\.912 or 38912"):
        parse(text, Kind.MIB, separator)
