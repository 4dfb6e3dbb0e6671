import pytest

from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.keys import parse_value


def test_values_are_typed():
    assert parse_value(keys.MODEL_DTYPE, "BFloat16") == "bf16"
    assert parse_value(keys.OFFLOAD, "True") is True
    assert parse_value(keys.MODEL_LENGTH, "null") is None
    with pytest.raises(ValueError, match="whole number"):
        parse_value(keys.GPUS, "2.5")
