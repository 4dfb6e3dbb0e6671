"""The CSV reader: no row is lost, and no cell changes its column, without a word."""

import csv
import io
import random

import pytest

from rlvrambench.files.csv_reader import read_table
from rlvrambench.files.header import Wanted
from rlvrambench.files.reading import decode_text
from rlvrambench.problems import SubmissionLog

HEADER = "model,gpus,batch,peak,note"
ROWS = ["alpha,2,8,31000,first", "alpha,2,16,35000,", "beta,4,8,28000,", "beta,4,16,30000,last"]
READERS = [
    Wanted(["model", "peak"], ["gpus", "batch"]),
    Wanted(recognises=lambda name: name in ("model", "peak", "gpus", "batch")),
]


@pytest.fixture(params=READERS, ids=["known columns", "any columns"])
def read(request):
    def run(lines):
        log = SubmissionLog("t.csv")
        if table := read_table("\n".join(lines).encode(), log, request.param):
            table.warn_of_joined_lines()
        return table, log

    return run


def problems(log):
    return [(problem.code, problem.line) for kind in log.examples.values() for problem in kind]


def notices(log):
    return [(warning.code, warning.line) for warning in log.warnings.values() if warning.message in str(log.notices)]


@pytest.mark.parametrize("text", ["7B\u00d72", "\u22652k", "\u00b5", "Ondřej", "数学", "é"])
def test_valid_utf8_is_always_utf8(text):
    assert decode_text(f'description = "{text}"'.encode()) == f'description = "{text}"'


def test_any_other_bytes_are_read_with_a_warning_for_every_command():
    log = SubmissionLog("t.csv")
    table = read_table(f"{HEADER}\n{ROWS[1]}šťastný".encode("cp1250"), log, Wanted(["model"]))
    assert table.columns["model"] == ["alpha"]
    assert notices(log) == [("encoding", None)]


def test_a_second_header_in_another_order_is_followed(read):
    table, log = read([HEADER, *ROWS[:2], "model,batch,gpus,peak,note", "beta,8,4,28000,", "beta,16,4,30000,last"])
    assert table.columns == read([HEADER, *ROWS])[0].columns
    assert notices(log) == [("reordered_header", 4)]


@pytest.mark.parametrize("later", ["model,gpus,peak,note", "peak,model,batch,batch,gpus,note"])
def test_a_second_header_with_other_columns_is_refused(read, later):
    table, log = read([HEADER, *ROWS[:2], later, "beta,4,28000,"])
    assert table is None
    assert problems(log) == [("changed_header", 4)]


@pytest.mark.parametrize(("opens", "closes"), [('"', '"'), ('"as above', 'ok"'), ('"as above', '"ok"')])
def test_stray_quotes_that_join_rows_are_a_warning_for_every_command(read, opens, closes):
    table, log = read([HEADER, ROWS[0], ROWS[1] + opens, ROWS[2] + closes, ROWS[3]])
    assert (table.lines, log.counts, log.warnings["quoted_rows"].line) == ([2, 3, 5], {}, 3)
    assert "3 to 4" in log.notices[0]


def test_a_note_of_several_lines_may_be_the_first_column(read):
    table, log = read(["note,model,peak", '"slow,\nthen fast",alpha,31000', ",beta,28000"])
    assert (table.columns["model"], log.counts) == (["alpha", "beta"], {})


def test_a_note_of_several_lines_is_no_stray_quote(read):
    table, log = read([HEADER, ROWS[1] + '"slow, then fast,\nand, in the end, fine, really, yes"', *ROWS[2:]])
    assert (table.lines, log.counts) == ([2, 4, 5], {})


def test_a_row_above_the_header_is_a_warning_for_every_command_and_a_title_is_not(read):
    assert notices(read([ROWS[0], HEADER, *ROWS[1:]])[1]) == [("title", 1)]
    _, log = read(["Runs of 2026,,,,", "Exported by us, on Monday", HEADER, *ROWS])
    assert (log.counts, log.notices) == ({}, [])


def test_a_short_row_is_named(read):
    _, log = read([HEADER, ROWS[0], "alpha,2", *ROWS[2:]])
    assert notices(log) == [("short_row", 3)]


@pytest.mark.parametrize("separator", [",", " "])
def test_numpys_comment_sign(read, separator):
    table, _ = read([line.replace(",", separator) for line in (f"# {HEADER}", ROWS[0], ROWS[3])])
    assert (table.columns["model"], table.columns["peak"]) == (["alpha", "beta"], ["31000", "30000"])


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ([HEADER, ROWS[1] + r'"{\"a\":1,\"b\":2}"'], "backslash"),
        ([HEADER, f'"1",{ROWS[0]}'], "row names"),
        (["\0".join(HEADER), "\0".join(ROWS[0])], "UTF-16 without a byte-order mark"),
    ],
)
def test_the_true_cause_is_named(read, lines, cause):
    assert cause in str(read(lines)[1])


def test_rows_read_plus_rows_reported_equal_rows_written(read):
    draw, refused = random.Random(0), 0
    typed = ["", "", "ok", '"', '"see above', '12"', '"a" b', "a,b", r'"\"x\",y"']
    saved = ["two\nlines", 'say "hi"', "a, b;\nc, d, e, f, g"]
    for _ in range(500):
        count, lines = draw.randint(2, 12), [HEADER]
        for _ in range(count):
            cells = [draw.choice(["alpha", "beta"]), draw.choice("248"), draw.choice("18"), draw.randint(9000, 40000)]
            line = io.StringIO()
            csv.writer(line, lineterminator="").writerow([*cells, ""])
            note = draw.choice(typed) if draw.random() < 0.8 else '"' + draw.choice(saved).replace('"', '""') + '"'
            lines += [line.getvalue() + note, *draw.choice([[], [], [], [""], [",,,,"]])]
        table, log = read(lines)
        refused += bool(log.counts)
        if "quoted_rows" in log.warnings:  # valid CSV, whose doubtful lines are named
            assert len(table.lines) <= count
            continue
        # After a runaway quote, each line of a well-quoted note may be reported by itself.
        exact = not log.counts or not any("\n" in line for line in lines)
        accounted = len(table.lines) + log.counts.total()
        assert accounted == count if exact else accounted >= count, lines
    assert 50 < refused < 480
