"""Seeing why a predictor is wrong, and writing it up."""

import re
from pathlib import Path

import pandas as pd
import pytest
from helpers import BASELINE, ROOT, SHARED, F, W, copy_suite, edit, needs_references, tiny_suite, write

from rlvrambench import RlvrambenchError, score, validate

OURS = ROOT / "baselines/core/stage_model.csv"
ANALYTIC = pd.read_csv(ROOT / "baselines/core/analytic_bf16.csv")


def test_by_a_column(cli):
    result = score(OURS)
    table, details = result.by("GPU count"), result.details()
    assert table.correct.to_dict() == details.groupby("gpu_count").correct.sum().to_dict()
    assert table.index.name == "gpu_count"
    assert table.macro_f1_low.notna().tolist() == [True, False]  # four GPUs have nine settings
    groups = cli("score", OURS, "--by", "gpu_count", "--format", "json").json["per_group"]
    assert {value: block["queries"] for value, block in groups.items()} == {"2": 382, "4": 18}
    assert "Qwen/Qwen2.5-3B" in cli("score", OURS, "--by", "model_id").out
    assert "Did you mean gpu_count?" in cli("score", OURS, "--by", "gpu_cont", code=1).err
    assert score("logistic", suite="all", resamples=0).by("accelerator").settings.sum() == 151


def test_blank_cells_are_a_group_of_their_own():
    suite = tiny_suite([W, W, F, F])
    edit(
        suite / "configurations.csv",
        lambda f: f.assign(gpu_count=["2", "", "2", "4"], accelerator=["h100", "H100", "", "A40"]),
    )
    result = score({f"q{n}": W for n in range(4)}, suite=suite)
    sizes = [
        {value: block["queries"] for value, block in result.to_dict(by)["per_group"].items()}
        for by in ("gpu_count", "accelerator")
    ]
    assert sizes == [{"2": 2, "4": 1, "": 1}, {"A40": 1, "H100": 2, "": 1}]


def test_details_keep_the_other_columns_and_name_the_setting(cli):
    given = pd.read_csv(OURS).assign(track="mine", code="007", residual=-1.5, **{"=x": "=1+1"})
    write("p.csv", given[::-1].to_csv(index=False))
    cli("score", "p.csv", "--details", "d.csv")
    details = pd.read_csv("d.csv", dtype=str)
    assert details.limiting_stage.tolist() == given.limiting_stage.tolist()
    assert details[["submitted_track", "code", "residual", "'=x"]].iloc[0].tolist() == ["mine", "007", "-1.5", "'=1+1"]
    assert details.setting_id.nunique() == 29


def test_peaks_without_labels(cli):
    path = write("p.csv", ANALYTIC.drop(columns="predicted_state").to_csv(index=False))
    assert score(path).overall == score(ANALYTIC).overall
    unlabelled = copy_suite()
    (unlabelled / "outcomes.csv").unlink()
    cli("validate", path, "--data", unlabelled, "--output", "clean.csv")
    assert pd.read_csv("clean.csv").equals(ANALYTIC[["query_id", "predicted_state"]])
    assert not validate(path, strict=True).ready


def test_peaks_never_overrule_labels_under_another_name():
    assert "'label' holds labels" in str(validate(ANALYTIC.rename(columns={"predicted_state": "label"})))
    with pytest.raises(RlvrambenchError, match="does not give every target's device_capacity_mib"):
        score(pd.DataFrame({"query_id": ["q0"], "predicted_peak_mib": 9000}), suite=tiny_suite([W]))


@pytest.mark.parametrize(("factor", "unit"), [(1 / 1024, "GiB"), (2**20, "bytes")])
def test_every_command_warns_of_peaks_in_another_unit(cli, factor, unit):
    frame = ANALYTIC.assign(predicted_peak_mib=ANALYTIC.predicted_peak_mib * factor)
    write("p.csv", frame.to_csv(index=False))
    for command in (
        "validate p.csv",
        "score p.csv",
        "compare p.csv logistic",
        "evaluate --predictions p.csv --output e.json",
        "leaderboard p.csv --no-baselines",
        "submit p.csv --name mine --label-use blind",
        "leaderboard --no-baselines",
    ):
        result = cli(*command.split())
        assert f"look like {unit}" in result.out + result.err, command
    assert f"look like {unit}" in score("p.csv").warnings[0]
    assert validate(frame.drop(columns="predicted_state")).combined.issue_hist == {"peak_unit": 1}


def test_a_column_that_r_left_empty():
    assert score(write("p.csv", ANALYTIC.assign(predicted_peak_mib="NA").to_csv())).overall.peak_queries is None


@needs_references
@pytest.mark.parametrize(
    ("name", "code", "phrase"),
    [
        ("peak-gib", 0, "look like GiB"),
        ("point-thousands", 0, "thousands separator"),
        ("r-all-na", 0, "2/4 right"),
        ("numpy-savetxt", 0, "1,459 MiB"),
        ("cp1250-note", 0, "encoding"),
        ("spark-escapes", 1, "backslash"),
        ("r-write-table", 1, "row name"),
        ("utf16-no-mark", 1, "UTF-16 without a byte-order mark"),
    ],
)
def test_the_reported_files(cli, name, code, phrase):
    result = cli("score", SHARED / f"reported/pred-{name}.csv", "--track", "horizon_transfer", code=code)
    assert phrase in result.out + result.err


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
def test_the_figure_is_the_same_bytes_each_time(cli, suffix, start):
    write("$x_{$.csv", BASELINE.read_text())
    for name in ("one", "two"):
        cli("score", "$x_{$.csv", "--plot", f"{name}.{suffix}")
    assert Path(f"one.{suffix}").read_bytes() == Path(f"two.{suffix}").read_bytes()
    assert Path(f"one.{suffix}").read_bytes().startswith(start)
    cli("score", BASELINE, "--plot", "figure.txt", code=2)


def test_the_papers_table(cli):
    text = cli("leaderboard", "stage_model", "logistic", "--no-baselines", "--suite", "all", "--format", "latex").out
    rows = [re.split(r" ?& ", line.removesuffix(r" \\")) for line in text.splitlines() if line.endswith(r"\\")]
    assert rows[0][2:] == ["core", "scale", "hardware", "frontier", "overall"]
    assert [row[-1] for row in rows[1:]] == [
        r"\textbf{0.750}",
        "0.67--0.83",
        r"\textbf{0.851}",
        r"\textbf{0 (0)}",
        r"post\_hoc",
        "0.522",
        "0.46--0.59",
        "0.517",
        "10 (3)",
        r"post\_hoc",
    ]
    assert not Path("leaderboard").exists()


@pytest.mark.parametrize("scope", [{"suite": "all"}, {"suite": "hardware", "track": "mi250x_model_transfer"}, {}])
@pytest.mark.parametrize("name", ["source_label", "ds3_lora+frozen_base+reservation+activations", "stage_model"])
def test_nothing_of_the_figure_is_cut_off(name, scope):
    figure = score(name, resamples=0, **scope).plot()
    figure.draw_without_rendering()
    drawn, page = figure.get_tightbbox(), figure.bbox_inches
    assert page.contains(*drawn.min)
    assert page.contains(*drawn.max)
