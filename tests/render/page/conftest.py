from pathlib import Path

import pytest

from rlvrambench import rank
from rlvrambench.render.site import board_files

# Safe and unsafe, blind and tuned, with and without peaks and probabilities, and with the longest name.
BASELINES = [
    "stage_model_2",
    "stage_model",
    "source_label",
    "logistic",
    "always_approve",
    "always_reject",
    "ds3_lora+frozen_base+reservation+activations",
]


@pytest.fixture(scope="session")
def board():
    return rank([], baselines=BASELINES, resamples=200)


@pytest.fixture(scope="session")
def site(board, tmp_path_factory):
    """The folder of that board's files."""
    folder = tmp_path_factory.mktemp("site")
    for path, text in board_files(board, Path()).items():
        (folder / path).write_text(text, "utf-8")
    return folder
