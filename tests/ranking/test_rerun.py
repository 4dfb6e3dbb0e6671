"""Entries with code: what is stored runs by itself, and `rerun` tells when it does not give the predictions."""

import shutil
import tomllib
from pathlib import Path

import pytest
from helpers import ROOT, A, F, W, edit, tiny_suite, write

from rlvrambench import rank
from rlvrambench.predictors import audit
from rlvrambench.predictors.processes import call_afresh
from rlvrambench.ranking.entries import read_entry

MINE = Path("leaderboard/submissions/mine")
MODEL = "import helper\ndef predict(task):\n    return [helper.LABEL] * len(task.targets)\n"
TINY = ("--data", "tiny")


@pytest.fixture(autouse=True)
def _a_predictor_in_two_files(monkeypatch):
    monkeypatch.setattr(audit, "call_afresh", lambda function: function())  # starting a process takes most of the time
    tiny_suite([W, A, F, W])
    write("own/model.py", MODEL)
    write("own/helper.py", f"LABEL = {F!r}\n")
    write("own/unused.py", "")


@pytest.fixture
def submit(cli):
    def run(*arguments, spec="own/model.py:predict", use="blind", suite=TINY, code=0):
        return cli("submit", "--predictor", spec, "--name", "mine", "--label-use", use, *suite, *arguments, code=code)

    return run


def stored():
    return sorted(path.relative_to(MINE).as_posix() for path in MINE.rglob("*") if path.is_file())


def test_it_outlives_its_folder_and_a_changed_label_fails(cli, submit, monkeypatch):
    submit()
    shutil.rmtree("own")
    with monkeypatch.context() as patch:
        patch.setattr(audit, "call_afresh", call_afresh)
        assert "4 answers" in cli("rerun", *TINY).out
    assert stored() == ["code/helper.py", "code/model.py", "entry.toml", "tiny.csv"]
    edit(MINE / "tiny.csv", lambda frame: frame.assign(predicted_state=[F, F, W, F]))
    report = cli("rerun", "mine", *TINY, code=1).out
    assert [word for word in ("mine", "tiny", "q2", "q1") if word in report] == ["mine", "tiny", "q2"]


def test_a_changed_peak_or_a_column_that_the_code_lacks_fails(cli, submit):
    write("own/helper.py", "LABEL = 30000.123456789")
    submit(suite=("--suite", "scale"))
    cli("rerun")
    edit(MINE / "scale.csv", lambda frame: frame.assign(p_within_margin=1, p_above_margin=0, p_memory_failure=0))
    assert "p_within_margin" in cli("rerun", code=1).out
    edit(MINE / "scale.csv", lambda frame: frame.assign(predicted_peak_mib=30001))
    assert "predicted_peak_mib" in cli("rerun", code=1).out


def test_modules_are_stored_where_their_imports_find_them(cli, submit, monkeypatch):
    write("src/lab_pkg/__init__.py", "")
    write(
        "src/lab_pkg/model.py",
        "def predict(task):\n    from .lazy import LABEL\n    return [LABEL] * len(task.targets)",
    )
    write("src/lab_pkg/lazy.py", f"LABEL = {W!r}")
    with monkeypatch.context() as patch:
        patch.setattr(audit, "call_afresh", call_afresh)
        patch.syspath_prepend("src")
        submit(spec="lab_pkg.model:predict")
    assert stored()[:3] == [f"code/lab_pkg/{name}.py" for name in ("__init__", "lazy", "model")]


@pytest.mark.parametrize(
    "helper",
    [
        "LABEL = Path('own/label.txt').read_text()",
        "LABEL = Path(__file__).with_name('label.txt').read_text()",
        "LABEL = Path({here!r}, 'own/label.txt').read_text()",
        "file = Path('own/label.txt')\nLABEL = file.read_text() if file.exists() else 'above_margin'",
    ],
)
def test_a_copy_that_cannot_run_by_itself_is_not_stored(submit, helper):
    write("own/label.txt", W)
    write("own/helper.py", "from pathlib import Path\n" + helper.format(here=str(Path.cwd())))
    assert "label.txt" in submit(code=1).err
    assert not Path("leaderboard").exists()


@pytest.mark.parametrize("spec", ["source_label", "rlvrambench.predictors.builtin.published:source_label"])
def test_a_predictor_without_source_of_its_own_is_refused(submit, spec):
    submit(spec=spec, suite=("--suite", "scale"), code=1)
    assert not Path("leaderboard").exists()


def test_only_a_pooled_entry_may_open_the_labels(cli, submit):
    source = [
        "import rlvrambench",
        f"suite = rlvrambench.load_suite({str(Path('tiny').resolve())!r})",
        "labels = suite.outcomes.set_index('configuration_id').observed_state",
        "predict = lambda task: labels[task.targets.configuration_id].tolist()",
    ]
    write("own/model.py", source)
    assert "pooled" in submit(use="post_hoc", code=1).err
    assert not MINE.exists()
    submit(use="pooled")
    cli("rerun", *TINY)
    cli("submit", "--name", "mine", "--update", "--label-use", "blind", *TINY)
    assert "pooled" in cli("rerun", *TINY, code=1).out


def test_a_pooled_entry_is_still_audited_for_its_order(submit):
    write("own/model.py", f"predict = lambda task: [{W!r}, {F!r}]")
    assert "audit failed" in submit(use="pooled", code=1).err


def block(*lines):
    return "".join(f"# {line}\r\n" for line in ("/// script", *lines, "///"))


def test_missing_packages_are_all_named(cli, submit):
    needs = 'dependencies = ["pandas", "not-here-a", "not_here_b>=2", "numpy>=99", "for-dos; os_name == \'dos\'"]'
    write("own/model.py", block(needs, 'requires-python = "<3"') + "import not_here_b\n" + MODEL)
    error = submit(code=1).err
    names = ("pandas", "not-here-a", "not_here_b>=2", "numpy>=99", "for-dos", "Python <3")
    assert [name for name in names if name not in error] == ["pandas", "for-dos"]

    write("own/model.py", block('dependencies = ["pandas>=2"]') + MODEL)
    submit()
    write(MINE / "code/model.py", block('dependencies = ["not-here-a"]') + MODEL)
    assert "not-here-a" in cli("rerun", *TINY, code=1).out


@pytest.mark.parametrize(
    "head",
    [
        block("dependencies = ["),
        block('dependencies = "a"'),
        block('dependencies = ["a b"]'),
        "# /// script\n",
        block() * 2,
    ],
)
def test_a_faulty_block_is_named(submit, head):
    write("own/model.py", head + MODEL)
    assert "/// script" in submit(code=1).err


def test_an_undeclared_package_is_named(submit):
    write("own/model.py", block('dependencies = ["pyyaml"]') + "import json, numpy, yaml, tabulate\n" + MODEL)
    assert "declare: tabulate." in submit().err


def test_nothing_else_runs_an_entrys_code(cli, submit):
    submit()
    write(MINE / "code/helper.py", f"open({str(Path('ran').resolve())!r}, 'w').close()")
    cli("score", "mine", *TINY)
    cli("compare", "mine", MINE / "tiny.csv", *TINY)
    assert list(rank(suite="tiny", baselines=False, resamples=10).entries) == ["mine"]
    assert not Path("ran").exists()
    cli("rerun", *TINY, code=1)
    assert Path("ran").exists()


def test_new_predictions_drop_the_code_and_keep_the_authors_files(cli, submit):
    submit()
    cli("submit", "--name", "mine", "--update", "--description", "New")
    assert read_entry(MINE).has_code
    write(MINE / "code/notes.py", "mine")
    assert "the code" in cli("submit", shutil.copy(MINE / "tiny.csv", "p.csv"), "--name", "mine", "--update", *TINY).out
    assert not read_entry(MINE).has_code
    assert stored() == ["code/notes.py", "entry.toml", "tiny.csv"]
    assert "no code" in cli("rerun", *TINY).out

    write(MINE / "code/helper.py", "mine")
    assert "helper.py" in submit("--update", code=1).err
    assert (MINE / "code/helper.py").read_text() == "mine"


def test_other_suites_keep_their_code_only_while_it_is_the_same(cli, submit):
    other = ("--data", tiny_suite([W], "other"))
    submit()
    submit("--update", suite=other)
    assert read_entry(MINE).has_code
    write("own/helper.py", f"LABEL = {W!r}")
    assert "the code for tiny" in submit("--update", suite=other).out
    assert not read_entry(MINE).has_code
    assert "no code for tiny" in cli("rerun", *other).out


def test_a_labs_entry_needs_its_suite(cli, submit):
    submit()
    assert "--data" in cli("rerun").out
    assert "--data" in cli("rerun", "mine", code=1).out


def test_rerun_takes_names(cli, submit):
    cli("rerun")
    submit()
    write("mine/tiny.csv", (MINE / "tiny.csv").read_text())
    assert "4 answers" in cli("rerun", "mine", *TINY).out
    assert "83 answers" in cli("rerun", "source_label", "--suite", "scale").out
    cli("rerun", "nobody", code=1)


@pytest.mark.parametrize("release", ["0.1.0", "92dac89"])
def test_an_earlier_releases_entries_have_no_code(cli, release):
    shutil.copytree(ROOT / "tests/stored" / release / "leaderboard", "leaderboard")
    assert cli("rerun").out.count("no code") == 2


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"helper.py"', '"../../../../own/helper.py"'),
        ('"helper.py"', '"gone.py"'),
        ('"helper.py"', "3"),
        ('"model.py:predict"', '"always_reject"'),
        ('"model.py:predict"', '"../../own/model.py:predict"'),
    ],
)
def test_an_entry_names_only_its_own_files(cli, submit, old, new):
    submit()
    write(MINE / "entry.toml", (MINE / "entry.toml").read_text().replace(old, new))
    cli("rerun", *TINY, code=1)


def test_the_entry_only_gains_keys(submit):
    submit()
    metadata = tomllib.loads((MINE / "entry.toml").read_text())
    assert list(metadata) == ["format_version", "name", "description", "code", "suites"]
    assert list(metadata["suites"]["tiny"]) == ["label_use", "fingerprint", "predictor"]
