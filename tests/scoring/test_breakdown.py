import re

import pandas as pd
import pytest
from helpers import BASELINE, ROOT, F, W, answers, copy_suite, edit, tiny_suite, write

from rlvrambench import RlvrambenchError, score

OURS = ROOT / "baselines/core/stage_model.csv"


def test_by_a_column(cli):
    result = score(OURS, resamples=100)
    table, details = result.by("GPU count"), result.details()
    assert table.correct.to_dict() == details.groupby("gpu_count").correct.sum().to_dict()
    assert table.index.name == "gpu_count"
    assert table.macro_f1_low.notna().tolist() == [True, False]  # four GPUs have nine settings
    groups = cli("score", BASELINE, "--by", "gpu_count", "--format", "json").json["per_group"]
    assert {value: block["queries"] for value, block in groups.items()} == {"2": 382, "4": 18}
    assert "Qwen/Qwen2.5-3B" in cli("score", BASELINE, "--by", "model_id").out
    assert "Did you mean gpu_count?" in cli("score", BASELINE, "--by", "gpu_cont", code=1).err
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


def test_details_join_each_query_to_its_target_and_source(cli):
    folder = copy_suite()
    edit(folder / "configurations.csv", lambda frame: frame.assign(accelerator="=1+1"))
    cli("score", BASELINE, "--data", folder, "--track", "model_transfer", "--details", "d.csv")
    details = pd.read_csv("d.csv")
    assert (len(details), details.correct.sum(), set(details.accelerator)) == (144, 112, {"'=1+1"})
    assert details.source_observed_state.equals(details.predicted_state)
    truth = pd.read_csv(folder / "outcomes.csv").merge(pd.read_csv(folder / "configurations.csv"))
    truth = truth.set_index("configuration_id").loc[details.target_configuration_id].reset_index()
    columns = ["observed_state", "max_completed_run_peak_mib", "model_id", "actor_micro_batch"]
    pd.testing.assert_frame_equal(details[columns], truth[columns])


def test_details_keep_the_other_columns_and_name_the_setting(cli):
    given = pd.read_csv(OURS).assign(track="mine", code="007", residual=-1.5, **{"=x": "=1+1"})
    write("p.csv", given[::-1].to_csv(index=False))
    cli("score", "p.csv", "--details", "d.csv")
    details = pd.read_csv("d.csv", dtype=str)
    assert details.limiting_stage.tolist() == given.limiting_stage.tolist()
    assert details[["submitted_track", "code", "residual", "'=x"]].iloc[0].tolist() == ["mine", "007", "-1.5", "'=1+1"]
    assert details.setting_id.nunique() == 29


def test_by_several_columns(cli):
    options = ["--by", "track", "--by", "gpu_count", "--by", "track"]
    groups = cli("score", OURS, *options, "--format", "json").json["per_group"]
    result = score(OURS, resamples=0)
    expected = result.details().groupby(["track", "gpu_count"]).peak_residual_mib.mean()
    biases = {name: block["peak_bias_mib"] for name, block in groups.items()}
    assert biases == pytest.approx({f"{track}, {gpus}": bias for (track, gpus), bias in expected.items()})
    pd.testing.assert_series_equal(result.by(["track", "gpu_count"]).peak_bias_mib, expected, check_names=False)
    text = cli("score", OURS, *options).out
    for name, bias in biases.items():
        assert re.search(f"^{name} .* {re.escape(f'{bias:+,.0f}')} ", text, re.MULTILINE)


def sizes(by, **own):
    frame = pd.DataFrame({"query_id": list(answers("abcd")), "predicted_state": W, **own})
    groups = score(frame, suite=tiny_suite([W, W, F, F]), resamples=0).to_dict(by)["per_group"]
    return {name: block["queries"] for name, block in groups.items()}


def test_by_a_files_own_columns():
    assert list(sizes("size", size=["10", "9", "", "9"]).items()) == [("9", 2), ("10", 1), ("", 1)]
    assert sizes("version", version=["1.1", "1.10", "1.1", "1.1"]) == {"1.1": 3, "1.10": 1}
    assert sizes("rule", rule=list("aAaa")) == {"A": 1, "a": 3}
    assert sizes(["track", "submitted_track"], track=["x", "x", "y", ""]) == {"t, x": 2, "t, y": 1, "t, ": 1}
    with pytest.raises(RlvrambenchError, match="'a, b, c'"):
        sizes(["one", "two"], one=["a, b", "a"] * 2, two=["c", "b, c"] * 2)


def test_no_column_of_a_file_is_lost_to_one_of_ours():
    frames = {name: pd.read_csv(ROOT / f"baselines/{name}/source_label.csv") for name in ("core", "scale")}
    frames["core"] = frames["core"].assign(suite="a", track="b", submitted_track="c")
    row = score(frames, suite="all", resamples=0).details().iloc[0]
    assert row.iloc[-4:].to_dict() == {
        "submitted_suite": "a",
        "submitted_track": "b",
        "submitted_submitted_track": "c",
        "suite": "core",
    }
