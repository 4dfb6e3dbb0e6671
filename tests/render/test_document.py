import pytest

from rlvrambench.render.document import span


@pytest.mark.parametrize(
    ("interval", "spec", "text"),
    [
        ((0.001, 0.5), ".2f", "0.00-0.50"),
        ((-0.92, -0.5), ".2f", "-0.92 to -0.50"),
        ((-0.002, 0.35), "+.2f", "-0.002 to +0.350"),
        ((-0.3, 0.2), "+.0f", "-0.3 to +0.2"),
        ((-4917.2, 0), "+,.0f", "-4,917 to +0"),
        ((-1e-12, 1e-12), "+.2f", "+0.00000 to +0.00000"),
    ],
)
def test_an_interval_shows_which_side_of_zero_it_is_on(interval, spec, text):
    assert span(interval, spec) == text
