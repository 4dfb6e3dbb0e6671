import os
import subprocess
import sys
from pathlib import Path

import matplotlib
import pandas as pd
import pytest
from helpers import BASELINE, ROOT, write

from rlvrambench import score


@pytest.mark.parametrize(
    ("name", "panels"), [("stage_model", 3), ("logistic", 2), ("analytic_bf16", 2), ("source_label", 1)]
)
def test_the_figure_has_a_panel_for_each_kind_of_answer(name, panels):
    result = score(name, resamples=0)
    figure = result.plot()
    assert len(figure.axes) == panels
    assert [int(text.get_text()) for text in figure.axes[0].texts] == result.confusion.to_numpy().ravel().tolist()


def test_the_figure_draws_failures_as_bounds_and_counts_what_is_approved():
    _, peaks, trade = score("stage_model", resamples=0).plot().axes
    bounds = next(marks for marks in peaks.collections if marks.get_label().startswith("failed"))
    assert set(bounds.get_offsets()[:, 0]) == {40}
    assert trade.lines[0].get_xydata()[[0, -1]].tolist() == [[0, 0], [104, 249]]


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("PDF", b"%PDF"), ("svg", b"<?xml")])
def test_the_figure_is_the_same_bytes_whatever_the_users_style(cli, suffix, start):
    write("$x_{$.csv", BASELINE.read_text())
    cli("score", "$x_{$.csv", "--plot", f"one.{suffix}")
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30, "savefig.bbox": "tight"}):
        cli("score", "$x_{$.csv", "--plot", f"two.{suffix}")
    assert Path(f"one.{suffix}").read_bytes() == Path(f"two.{suffix}").read_bytes()
    assert Path(f"one.{suffix}").read_bytes().startswith(start)
    cli("score", BASELINE, "--plot", "figure.txt", code=2)


@pytest.mark.parametrize(
    ("name", "scope"),
    [
        ("source_label", {"suite": "all"}),
        ("source_label", {"suite": "hardware", "track": "mi250x_model_transfer"}),
        ("ds3_lora+frozen_base+reservation+activations", {"suite": "hardware", "track": "mi250x_model_transfer"}),
        ("stage_model", {"suite": "all"}),
    ],
)
def test_nothing_of_the_figure_is_cut_off(name, scope):
    figure = score(name, resamples=0, **scope).plot()
    figure.draw_without_rendering()
    drawn, page = figure.get_tightbbox(), figure.bbox_inches
    assert page.contains(*drawn.min)
    assert page.contains(*drawn.max)


def test_a_notebooks_backend_is_not_needed():
    environment = os.environ | {"MPLBACKEND": "module://matplotlib_inline.backend_inline", "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-m", "rlvrambench", "score", BASELINE, "--plot", "f.png"]
    subprocess.run(command, env=environment, check=True)
    assert Path("f.png").read_bytes().startswith(b"\x89PNG")


def test_the_title_is_the_entrys_name_and_never_a_path(cli):
    def title(given):
        return score(given, resamples=0).plot().get_suptitle().splitlines()[0]

    in_a_folder = write("deep/down/mine/core.csv", BASELINE.read_text())
    cli("submit", BASELINE, "--name", "a:b", "--label-use", "blind")
    assert title(BASELINE) == title("source_label") == "source_label on core"
    assert title(in_a_folder) == title(in_a_folder.parent.resolve()) == "mine on core"
    assert title("leaderboard/submissions/a%3Ab") == "a:b on core"
    assert title(pd.read_csv(BASELINE)) == "core"
