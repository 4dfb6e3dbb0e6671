import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import BASELINE, ROOT, A, F, W, copy_suite, tiny_suite, write
from sklearn import metrics as oracle

from rlvrambench import RlvrambenchError, compare, load_suite, predict, rank, score, validate
from rlvrambench.scoring import resampling

SUITES = ("core", "scale", "hardware", "frontier")
ANALYTIC = pd.read_csv(ROOT / "baselines/core/analytic_bf16.csv")


def folder_of(baseline, folder="mine", suites=SUITES):
    Path(folder).mkdir()
    for suite in suites:
        shutil.copy(ROOT / f"baselines/{suite}/{baseline}.csv", f"{folder}/{suite}.csv")
    return folder


def test_each_setting_counts_once():
    result = score("stage_model", suite="all", resamples=0)
    by_setting = result.details().assign(error=lambda rows: rows.peak_residual_mib.abs()).groupby("setting_id")
    assert result.accuracy == pytest.approx(by_setting.correct.mean().mean()) == pytest.approx(0.860435, abs=1e-6)
    assert result.overall.peak_mae_mib == pytest.approx(by_setting.error.mean().mean())


def test_a_mapping_a_folder_and_a_name_are_alike():
    expected = score("source_label", suite="all", resamples=50).overall
    assert score(predict("source_label", suite="all"), suite="all", resamples=50).overall == expected
    assert score(folder_of("source_label"), suite="all", resamples=50).overall == expected
    with pytest.raises(RlvrambenchError, match="Did you mean frontier"):
        score({"core": BASELINE, "frontir": BASELINE}, suite="all")
    with pytest.raises(RlvrambenchError, match="a track belongs to one suite"):
        score("source_label", suite="all", track="replication")


def test_an_entry_that_lacks_a_suite_keeps_its_other_results(cli):
    old = folder_of("stage_model", "old", SUITES[:3])
    result = score(old, suite="all", resamples=0).to_dict()
    assert (result["overall"], list(result["per_suite"])) == (None, list(SUITES[:3]))
    assert "frontier" in cli("score", old, "--suite", "all").out
    compared = compare(old, "logistic", suite="all", resamples=10).to_dict()
    assert (compared["macro_f1"], list(compared["per_suite"])) == (None, list(SUITES[:3]))
    assert "frontier" in cli("compare", old, "stage_model", "--suite", "all").out
    board = rank([old], suite="all", baselines=["logistic"], resamples=100)
    assert [row.name for row in board.overall] == ["logistic"]
    assert [board.boards[suite]["all"][0].name for suite in SUITES] == ["old", "old", "old", "logistic"]


@pytest.mark.parametrize("options", [{"seed": -1}, {"resamples": -1}, {"resamples": 0.5}, {"resamples": 10**9}])
def test_bad_options(options):
    with pytest.raises(RlvrambenchError):
        score(BASELINE, **options)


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
def test_every_command_warns_of_peaks_in_another_unit(cli, monkeypatch, factor, unit):
    monkeypatch.setattr("rlvrambench.cli.boards.RESAMPLES", 0)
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


NOTED = ANALYTIC.assign(note='{"stage":"sync","n":2}')
WITH_POINTS = ANALYTIC.predicted_peak_mib.map(lambda peak: f"{peak:,.0f}".replace(",", "."))
# name: (content, exit code, what the output says)
SAVED_BY_OTHER_TOOLS = {
    "points between thousands": (ANALYTIC.assign(predicted_peak_mib=WITH_POINTS).to_csv(), 0, "thousands separator"),
    "R's empty column": (ANALYTIC.assign(predicted_peak_mib="NA").to_csv(), 0, "291/400 right"),
    "NumPy's savetxt": ("# " + ANALYTIC.to_csv(index=False), 0, "3,822 MiB"),
    "Windows-1250": (ANALYTIC.assign(note="příliš").to_csv().encode("cp1250"), 0, "encoding"),
    "Spark's escapes": (NOTED.to_csv(index=False).replace('""', '\\"'), 1, "backslash"),
    "R's write.table": (ANALYTIC.to_csv(index_label=False), 1, "row name"),
    "UTF-16 without a mark": (ANALYTIC.to_csv(index=False).encode("utf-16-le"), 1, "UTF-16 without a byte-order mark"),
}


@pytest.mark.parametrize("name", SAVED_BY_OTHER_TOOLS)
def test_a_file_of_another_tool_is_scored_or_refused_with_its_cause(cli, name):
    content, code, phrase = SAVED_BY_OTHER_TOOLS[name]
    result = cli("score", write("p.csv", content), code=code)
    assert phrase in result.out + result.err


def test_the_overall_rates_intervals_and_test_count_each_setting_once():
    result = score("logistic", suite="all", resamples=500)
    rows = result.details()
    weights = 1 / rows.groupby("setting_id").correct.transform("size")
    expected = oracle.precision_recall_fscore_support(
        rows.observed_state, rows.predicted_state, labels=[W, A, F], sample_weight=weights
    )
    for name, values in zip(("precision", "recall", "f1"), expected, strict=False):
        assert [rates[name] for rates in result.overall.per_class.values()] == pytest.approx(values)

    def scaled_counts(predicted):
        cells = weights.groupby([rows.setting_id, rows.observed_state, predicted]).sum()
        every_cell = pd.MultiIndex.from_product([sorted(set(rows.setting_id)), [W, A, F], [W, A, F]])
        return cells.reindex(every_cell, fill_value=0).to_numpy().reshape(-1, 3, 3)

    ours, copied = scaled_counts(rows.predicted_state), scaled_counts(rows.source_observed_state)
    # Sums of thirds differ in the last bit, which reorders the draws: the ends agree only as two seeds would.
    for name, interval in resampling.intervals(ours, 500, 0).items():
        assert result.overall.intervals[name] == pytest.approx(interval, abs=0.015 + 0.03 * (name == "net_benefit"))
    assert result.source_label.p_values == pytest.approx(resampling.p_values(ours, copied, 500, 0), abs=0.06)


@pytest.mark.parametrize("command", ["score p.csv", "compare p.csv logistic", "leaderboard p.csv", "baseline-table"])
def test_a_withheld_suite_is_refused_before_anything_is_read(cli, command):
    cli("withhold", "--data", tiny_suite([W, F] * 6), "--output", "public")
    with pytest.raises(RlvrambenchError) as refusal:
        load_suite("public").require_labels()
    assert str(refusal.value) in cli(*command.split(), "--data", "public", code=1).err
    assert sorted(path.name for path in Path().iterdir()) == ["public", "tiny"]
