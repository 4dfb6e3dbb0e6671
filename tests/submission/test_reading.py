import gzip
import itertools
import random
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import BASELINE, CORE, HEADER, ROOT, ROWS, A, F, W, track_rows, write

from rlvrambench import SubmissionError, score, validate

CLEAN = BASELINE.read_text()
FRAME = pd.read_csv(BASELINE)
FIRST, LAST = (row.split(",")[0] for row in (ROWS[0], ROWS[-1]))
QUOTED = FRAME.to_csv(index=False, quoting=1)

# name: (content, whether upstream's evaluator would refuse it)
ORDINARY = {
    "reversed": ([HEADER, *reversed(ROWS)], False),
    "shuffled": (FRAME.sample(frac=1, random_state=0).to_csv(index=False), False),
    "columns swapped": (FRAME.iloc[:, ::-1].to_csv(index=False), False),
    "byte-order mark": (CLEAN.encode("utf-8-sig"), True),
    "byte-order mark and quotes": (QUOTED.encode("utf-8-sig"), True),
    "CRLF": (CLEAN.replace("\n", "\r\n"), False),
    "CR": (CLEAN.replace("\n", "\r"), False),
    "CR CR LF": (CLEAN.replace("\n", "\r\r\n"), False),
    "no final newline": (CLEAN.strip(), False),
    "no final newline, quoted": (QUOTED.strip(), False),
    "UTF-16": (CLEAN.replace(",", "\t").encode("utf-16"), True),
    "UTF-16, big-endian": (("\ufeff" + CLEAN).encode("utf-16-be"), True),
    "semicolons": (CLEAN.replace(",", ";"), True),
    "tabs": (CLEAN.replace(",", "\t"), True),
    "spaces": (CLEAN.replace(",", "  "), True),
    "sep line": ("sep=;\n" + CLEAN.replace(",", ";"), True),
    "Markdown": (FRAME.to_markdown(index=False), True),
    "fenced": (["```", HEADER, *ROWS, "```"], True),
    "index column": (FRAME.to_csv(), False),
    "unnamed column": (FRAME.to_csv(index_label="Unnamed: 0"), False),
    "notes": (FRAME.assign(note='a, "b"\nc; d').to_csv(index=False), False),
    "a note whose lines look like rows": (
        FRAME.assign(note=f"Before:\n{A},{W}\n{ROWS[0]},").to_csv(index=False),
        False,
    ),
    "Windows-1252 notes": (FRAME.assign(note="déjà vu").to_csv(index=False).encode("cp1252"), True),
    "typed header": (["Query ID,Predicted State", *ROWS], True),
    "camel header": (["queryId,predictedState", *ROWS], True),
    "typed labels": (CLEAN.replace(W, "Within Margin").replace(F, "MEMORY-FAILURE"), True),
    "spaces around cells": ([HEADER, *(f" {row.replace(',', ' , ')} " for row in ROWS)], True),
    "space after the header's comma": ([HEADER.replace(",", ", "), *ROWS], True),
    "spaces around quotes": (QUOTED.replace('","', '" , "'), True),
    "one no-break space": (CLEAN.replace(W, W + "\u00a0", 1), True),
    "upper case": (CLEAN.upper(), True),
    "empty rows": (CLEAN.replace("\n", "\n\n"), False),
    "rows of separators": ([HEADER, ",", *ROWS, " , ,,"], True),
    "trailing separators": ([HEADER, *(row + ",," for row in ROWS)], False),
    "title": (['My "best run; v2, with query_id and predicted_state', "", HEADER, *ROWS], True),
    "title of 99 lines": ([*["text"] * 99, HEADER, *ROWS], True),
    "two files joined": ([HEADER, *ROWS[:9], HEADER, *ROWS[9:]], True),
    "empty optional columns": (FRAME.assign(predicted_peak_mib="").to_csv(index=False), False),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_file_gives_the_clean_one(cli, name):
    content, warns = ORDINARY[name]
    path = write("p.csv", content)
    report = cli("validate", path, "--format", "json", "--output", "clean.csv").json["combined"]
    assert Path("clean.csv").read_text() == CLEAN
    assert (report["n_rows"], bool(report["warnings"])) == (400, warns)
    assert validate(path, strict=True).ready is not warns
    assert score(path, resamples=0).overall.correct == 352


@pytest.mark.parametrize("rows", [ROWS, track_rows("model_transfer")])
def test_one_track(cli, rows):
    result = cli("score", write("p.csv", [HEADER, *rows]), "--track", "model_transfer", "--format", "json").json
    assert (result["overall"]["correct"], result["overall"]["queries"]) == (112, 144)
    assert (list(result["per_track"]), len(result["per_task"])) == (["model_transfer"], 24)


def relabelled(label):
    return [HEADER, ROWS[0], ROWS[1].split(",")[0] + "," + label, *ROWS[2:]]


def with_column(**columns):
    return FRAME.assign(**columns).to_csv(index=False)


RIGHT = score(BASELINE, resamples=0).details().query("correct")[["query_id", "predicted_state"]]
LABELS = f"{W}, {A}, {F}"

# name: (content, the problems counted, what the report must say)
REFUSED = {
    "repeat": ([HEADER, *ROWS, ROWS[0]], {"repeated_id": 1}, [FIRST, "line 402", "line 2"]),
    "repeat, other label": ([HEADER, *ROWS, f"{FIRST.upper()},{F}"], {"repeated_id": 1}, ["line 402", "line 2"]),
    "repeat for a loss": ([HEADER, *ROWS[:-1], ROWS[0]], {"repeated_id": 1, "missing_id": 1}, [FIRST, LAST]),
    "row gone": ([HEADER, *ROWS[1:]], {"missing_id": 1}, ["model_transfer 1 of 144", FIRST]),
    "header only": ([HEADER], {"missing_id": 400}, ["workload_transfer 216 of 216", "395 more"]),
    "only right rows": (RIGHT.to_csv(index=False), {"missing_id": 48}, ["--track workload_transfer"]),
    "id mistyped": (CLEAN.replace(FIRST, FIRST[:-1] + "x"), {"unknown_id": 1, "missing_id": 1}, [f"mean {FIRST}?"]),
    "id empty": (CLEAN.replace(FIRST, ""), {"unknown_id": 1, "missing_id": 1}, ["line 2: query_id is empty"]),
    "other suite": ((ROOT / "baselines/scale/logistic.csv").read_text(), {"wrong_suite": 1}, ["--suite scale"]),
    "OOM": (relabelled("OOM"), {"unknown_label": 1}, ["line 3: 'OOM'", LABELS, f"mean {F}?"]),
    "fits": (relabelled("fits"), {"unknown_label": 1}, ["'fits'", f"mean {W}?"]),
    "typo": (relabelled("within_margn"), {"unknown_label": 1}, ["'within_margn'", f"mean {W}?"]),
    **{
        f"label {text!r}": (relabelled(text), {"unknown_label": 1}, [repr(text)]) for text in ("None", "NA", "null", "")
    },
    "escape code": (relabelled("\x1b[2J"), {"unknown_label": 1}, [r"'\x1b[2J'"]),
    "prediction": (
        ["query_id,prediction", *ROWS],
        {"missing_column": 1},
        ["'prediction'", "query_id, predicted_state"],
    ),
    "label": (["query_id;label", *ROWS], {"missing_column": 1}, ["'query_id', 'label'"]),
    "no header": (ROWS, {"no_header": 1}, [f"'{FIRST}', '{W}'", "query_id, predicted_state"]),
    "header too late": ([*["text"] * 100, HEADER, *ROWS], {"no_header": 1}, ["first 100 lines"]),
    "column twice": (with_column(x=W).replace(",x", ",Predicted State"), {"repeated_column": 1}, ["twice"]),
    "two separators": ([HEADER, *(row.replace(",", ";") for row in ROWS)], {"wrong_separator": 1}, ["semicolons"]),
    "wide row": (relabelled(f"{W},x"), {"wide_row": 1}, ["line 3: 3 cells"]),
    "all rows wide": ([HEADER, *(f"{n},{row}" for n, row in enumerate(ROWS))], {"wide_row": 400}, ["395 more"]),
    "open quote": (relabelled(f'"{W}'), {"unclosed_quote": 1}, ["line 3"]),
    "open quote at the end": (QUOTED.strip()[:-1], {"unclosed_quote": 1}, ["line 401"]),
    "open quote among quotes": (QUOTED.replace(f'{W}"', W, 1), {"unclosed_quote": 1}, ["line 2"]),
    "empty": (b"", {"empty_file": 1}, ["empty", "CSV"]),
    "xlsx or zip": (b"PK\x03\x04\x14\x00", {"not_csv": 1}, [".xlsx", "zip", "CSV"]),
    "Parquet": (b"PAR1\x15\x04", {"not_csv": 1}, ["Parquet"]),
    "gzip": (gzip.compress(CLEAN.encode()), {"not_csv": 1}, ["gzip"]),
    "JSON": (FRAME.to_json(orient="records"), {"not_csv": 1}, ["JSON"]),
    "indented JSON": (FRAME.to_json(orient="split", indent=2), {"not_csv": 1}, ["JSON"]),
    "LFS pointer": ("version https://git-lfs.github.com/spec/v1\nsize 1\n", {"no_header": 1}, ["'version https"]),
    "HTML": ("<!DOCTYPE html>\n<html></html>", {"no_header": 1}, ["no header was found", "'<!DOCTYPE html>'"]),
    "giant line": (b"x," * 2**21, {"too_large": 1}, ["1 MiB"]),
    "giant cell": (relabelled("x" * 200_000), {"too_large": 1}, ["line 3", "131,072"]),
    "too many lines": (b"\n" * 2_000_001, {"too_large": 1}, ["2,000,000"]),
    "negative peak": (with_column(predicted_peak_mib=[-1] + [9] * 399), {"bad_number": 1}, ["line 2", "'-1'"]),
    "infinite peak": (with_column(predicted_peak_mib="inf"), {"bad_number": 400}, ["'inf'"]),
    "NaN peak": (with_column(predicted_peak_mib="NaN"), {"missing_number": 400}, ["'NaN'"]),
    "some peaks": (with_column(predicted_peak_mib=[9] * 399 + [""]), {"missing_number": 1}, ["line 401"]),
    "one probability": (with_column(p_within_margin=1), {"missing_column": 1}, ["p_above_margin"]),
    "bad sum": (
        with_column(p_within_margin=0.5, p_above_margin=0.3, p_memory_failure=0.1),
        {"bad_probabilities": 400},
        ["sum to 0.9"],
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_file_is_explained(cli, name):
    content, counts, phrases = REFUSED[name]
    path = write("p.csv", content)
    assert cli("validate", path, "--format", "json", code=1).json["combined"]["issue_hist"] == counts
    text = cli("validate", path, "--output", "clean.csv", code=1).out
    assert [phrase for phrase in phrases if phrase not in text] == []
    refusal = cli("score", path, code=1)
    assert (refusal.out, refusal.err) == ("", f"error: {text}")
    assert not Path("clean.csv").exists()


def test_paths_that_are_no_file_or_too_large(cli):
    with Path("huge.csv").open("wb") as file:
        file.truncate(2**27 + 1)
    report = cli("validate", ".", "gone.csv", "huge.csv", "--format", "json", code=1).json
    codes = {file: list(findings["issue_hist"]) for file, findings in report["per_file"].items()}
    assert codes == {".": ["unreadable"], "gone.csv": ["unreadable"], "huge.csv": ["too_large"]}


def test_every_problem_at_once_with_true_lines():
    rows = [f'{ROWS[0]},"two\nlines"', "", f'{ROWS[1]},"open', *ROWS[2:-1], ROWS[5], f"stranger,{W}", f"{LAST},OOM"]
    sample = validate(write("p.csv", ["Title", HEADER + ",note", *rows])).combined.issues_sample
    lines = {problem.code: problem.line for problem in sample}
    assert lines == {"unclosed_quote": 6, "repeated_id": 404, "unknown_id": 405, "unknown_label": 406}


def test_a_rare_bad_label_is_shown_beside_a_common_one():
    report = validate(write("p.csv", [HEADER, *(row.replace(F, "OOM") for row in ROWS[:-1]), f"{LAST},fits"]))
    assert "line 401: 'fits'" in str(report)


def test_the_report_sums_its_files(cli):
    report = cli("validate", BASELINE, write("p.csv", relabelled("x")), "--format", "json", code=1).json
    assert report == validate(str(BASELINE), "p.csv").to_dict()
    assert [part["ready"] for part in report["per_file"].values()] == [True, False]
    assert report["combined"]["label_hist"] == {W: 497, A: 94, F: 208}
    assert (report["combined"]["n_rows"], report["combined"]["n_issues"]) == (800, 1)


def test_validation_needs_no_label(cli):
    Path("public").mkdir()
    for name in ("queries.csv", "manifest.json"):
        shutil.copy(CORE / name, "public")
    assert "ready to score" in cli("validate", BASELINE, "--data", "public").out


@pytest.mark.parametrize(
    "given",
    [
        FRAME,
        FRAME.set_index("query_id"),
        FRAME.set_index("query_id").rename_axis(None),
        FRAME.set_index("query_id", drop=False),
        FRAME.set_index("query_id").predicted_state,
        FRAME.astype("category").rename(columns=str.upper),
        dict(FRAME.to_numpy()),
    ],
)
def test_frames_and_mappings(given):
    assert score(given, resamples=0).overall.correct == 352


@pytest.mark.parametrize("hole", [np.nan, None, pd.NA])
def test_a_missing_label_in_python_is_never_dropped(hole):
    with pytest.raises(SubmissionError, match="row 1") as caught:
        score(dict(FRAME.to_numpy()) | {FIRST: hole})
    assert caught.value.report.combined.issue_hist == {"unknown_label": 1}


@pytest.mark.parametrize("given", [None, [W] * 400, pd.DataFrame(), {}, FRAME[["predicted_state"]]])
def test_other_objects_get_a_report(given):
    assert not validate(given).ready


def test_any_bytes_give_a_score_or_a_report():
    draw, outcomes = random.Random(0), set()
    pieces = [b'"', b",", b";", b"\n", b"\r", b"\x00", b"\xff\xfe", b"\xe9", b" ", b"\t", HEADER.encode(), b"|"]
    for _ in range(300):
        data = bytearray(draw.choice([CLEAN.encode(), QUOTED.encode(), CLEAN.encode("utf-16"), HEADER.encode(), b""]))
        for _ in range(draw.randint(1, 4)):
            place = draw.choice([0, draw.randint(0, 40), draw.randint(0, len(data)), len(data)])
            data[place : place + draw.choice([0, 0, 1, 30])] = draw.choice([*pieces, draw.randbytes(9)])
        try:
            outcomes.add(score(write("p.csv", bytes(data)), resamples=0).overall.correct)
        except SubmissionError as error:
            outcomes.add(error.report.ready)
    assert outcomes == {352, False}


def test_any_resaving_scores_the_same():
    draw, expected = random.Random(0), score(BASELINE, resamples=0).overall
    for seed in range(60):
        frame = FRAME.assign(note=draw.choice(["é", "a,b;c", '"', "x\ny"])).sample(frac=1, random_state=seed)
        frame = frame.sample(frac=1, axis=1, random_state=seed).map(draw.choice([str, str.upper, " {} ".format]))
        options = {"sep": draw.choice(",;\t"), "index": draw.random() < 0.5, "quoting": draw.choice([0, 1])}
        text = draw.choice(["", "Results\n\n"]) + frame.to_csv(lineterminator=draw.choice(["\n", "\r\n"]), **options)
        data = text.encode(draw.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
        assert score(write("p.csv", data), resamples=0).overall == expected


def test_a_prediction_that_stray_quotes_swallow_is_missing():
    findings = validate(write("p.csv", [f"{HEADER},note", f'{ROWS[0]},"', f'{ROWS[1]},"', *ROWS[2:]])).combined
    assert findings.issue_hist == {"missing_id": 1}
    assert ("quoted_rows", 2) in [(warning.code, warning.line) for warning in findings.warnings]


@pytest.mark.parametrize("odd", [0, 36.5, 1023])
def test_a_few_peaks_that_no_run_has_never_become_approvals(odd):
    frame = FRAME.assign(predicted_peak_mib=[45000] * 398 + [odd] * 2)
    refused = validate(frame.drop(columns="predicted_state")).combined
    assert [(problem.code, problem.line) for problem in refused.issues_sample] == [
        ("peak_unit", 399),
        ("peak_unit", 400),
    ]
    assert "row 399" in score(frame, resamples=0).warnings[0]


def test_a_few_peaks_in_bytes_are_refusals_with_a_warning():
    result = score(FRAME[["query_id"]].assign(predicted_peak_mib=[30000] * 399 + [3e10]), resamples=0)
    assert result.overall.approved == 399
    assert "row 400" in result.warnings[0]


PROBABILITIES = [f"p_{label}" for label in (W, A, F)]
LIKELY = pd.read_csv(ROOT / "baselines/core/stage_model.csv")


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_probabilities_in_another_order_are_scored_with_a_warning(order):
    frame = LIKELY.rename(
        columns={name: PROBABILITIES[place] for name, place in zip(PROBABILITIES, order, strict=True)}
    )
    is_swapped = order != (0, 1, 2)
    assert [warning.code for warning in validate(frame).combined.warnings] == ["probability_order"] * is_swapped
    result = score(frame, resamples=0)
    assert (result.overall.correct, "wrong order" in result.warnings[0]) == (396, is_swapped)


def test_every_command_warns_of_swapped_probabilities(cli):
    write("p.csv", LIKELY.rename(columns=dict(zip(PROBABILITIES, sorted(PROBABILITIES), strict=True))).to_csv())
    for command in ("score p.csv", "compare p.csv logistic", "leaderboard p.csv --no-baselines"):
        assert "wrong order" in cli(*command.split()).err
    assert "wrong order" in cli("submit", "p.csv", "--name", "mine", "--label-use", "blind").err
    write("m.py", "import pandas\ndef predict(task): return task.targets[['query_id']].merge(pandas.read_csv('p.csv'))")
    assert "wrong order" in cli("predict", "m.py", "--output", "out.csv", "--track", "model_transfer").err


def test_cautious_labels_and_ties_are_not_taken_for_another_order():
    cautious = LIKELY.assign(predicted_state=LIKELY.predicted_state.mask(LIKELY.p_within_margin.between(0.5, 0.999), A))
    assert (cautious.predicted_state != LIKELY.predicted_state).any()
    for frame in (cautious, LIKELY.assign(**dict.fromkeys(PROBABILITIES, 1 / 3))):
        assert validate(frame, strict=True).ready


@pytest.mark.parametrize("convert", [pd.DataFrame.copy, pd.DataFrame.convert_dtypes, lambda f: f.astype(object)])
def test_a_frames_numbers_are_never_parsed(monkeypatch, convert):
    monkeypatch.delattr("rlvrambench.submission.answers.parse_column")
    given = LIKELY.assign(seed=2**60 + 1, loss=np.where(LIKELY.index % 2, np.inf, 0.1 + 0.2))
    details = score(convert(given), track="model_transfer", resamples=0).details().set_index("query_id")
    columns = ["predicted_peak_mib", *PROBABILITIES, "seed", "loss"]
    expected = given.set_index("query_id").loc[details.index, columns]
    pd.testing.assert_frame_equal(details[columns], expected, check_exact=True)


@pytest.mark.parametrize(("bad", "code"), [(-1, "bad_number"), (np.inf, "bad_number"), (np.nan, "missing_number")])
def test_a_frames_bad_number_is_reported_with_its_row(bad, code):
    (problem,) = validate(FRAME.assign(predicted_peak_mib=[9000] * 399 + [bad])).combined.issues_sample
    assert (problem.code, problem.line) == (code, 400)
