"""Entries with code: what is stored runs by itself, and `rerun` tells when it does not give the predictions."""

import platform
import shutil
import sqlite3
import sys
import tomllib
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import pytest
from helpers import CORE, ROOT, A, F, W, edit, tiny_suite, write
from predictors.forking import fork_instead

from rlvrambench import rank
from rlvrambench.predictors import fresh
from rlvrambench.predictors.processes import call_afresh
from rlvrambench.ranking import rerun
from rlvrambench.ranking.entries import read_entry

MINE = Path("leaderboard/submissions/mine")
MODEL = "import helper\ndef predict(task):\n    return [helper.LABEL] * len(task.targets)\n"
TINY = ("--data", "tiny")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells what compiled code reads")


@pytest.fixture(autouse=True)
def _a_predictor_in_two_files(monkeypatch):
    fork_instead(monkeypatch)
    monkeypatch.setenv("HOME", str(Path("home").resolve()))
    tiny_suite([W, A, F, W])
    write("own/model.py", MODEL)
    write("own/helper.py", f"LABEL = {F!r}\n")
    write("own/unused.py", "")


@pytest.fixture
def real_processes(monkeypatch):
    monkeypatch.setattr(fresh, "call_afresh", call_afresh)


def label_from(expression):
    head = "import os, sqlite3, subprocess, sys\nfrom pathlib import Path\nHERE = Path(__file__).parent\n"
    write("own/helper.py", f"{head}LABEL = {expression.replace('CWD', Path.cwd().as_posix())}")


def rewrite(old, new):
    write(MINE / "entry.toml", (MINE / "entry.toml").read_text().replace(old, new))


@pytest.fixture
def submit(cli):
    def run(*arguments, spec="own/model.py:predict", use="blind", suite=TINY, code=0):
        return cli("submit", "--predictor", spec, "--name", "mine", "--label-use", use, *suite, *arguments, code=code)

    return run


def stored():
    return sorted(path.relative_to(MINE).as_posix() for path in MINE.rglob("*") if path.is_file())


def test_it_outlives_its_folder_and_a_changed_label_fails(cli, submit):
    submit()
    shutil.rmtree("own")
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


def test_modules_are_stored_where_their_imports_find_them(submit, monkeypatch, real_processes):
    write("src/lab_pkg/__init__.py", "")
    write("src/lab_pkg/label.txt", W)
    write(
        "src/lab_pkg/model.py",
        "def predict(task):\n    from .lazy import LABEL\n    return [LABEL] * len(task.targets)",
    )
    write("src/lab_pkg/lazy.py", "import pkgutil\nLABEL = pkgutil.get_data('lab_pkg', 'label.txt').decode()")
    monkeypatch.syspath_prepend("src")
    submit(spec="lab_pkg.model:predict")
    assert read_entry(MINE).code_files == [f"lab_pkg/{n}" for n in ("__init__.py", "label.txt", "lazy.py", "model.py")]


FROM_A_DATABASE = "sqlite3.connect({}).execute('select label from labels').fetchone()[0]"


def write_database(path):
    Path(path).parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f"create table labels as select {W!r} as label")


@pytest.mark.parametrize(
    ("expression", "files"),
    [
        ("(HERE / 'data/label.txt').read_text()", ["data/label.txt", "helper.py", "model.py"]),
        ("(HERE / 'latest.txt').read_text()", ["helper.py", "latest.txt", "model.py"]),
        ("Path('own/data/label.txt').read_text()", ["own/data/label.txt", "own/helper.py", "own/model.py"]),
        ("(HERE / 'log').write_text('above_margin') and (HERE / 'log').read_text()", ["helper.py", "model.py"]),
        pytest.param(FROM_A_DATABASE.format("HERE / 'db'"), ["db", "helper.py", "model.py"], marks=on_linux),
        pytest.param(
            "subprocess.check_output([sys.executable, '-S', HERE / 'program.py'], text=True)",
            ["helper.py", "model.py", "program.py"],
            marks=on_linux,
        ),
    ],
)
def test_the_files_that_it_opens_are_stored_and_no_others(cli, submit, expression, files):
    write("own/data/label.txt", W)
    write("own/data/training.csv", "private")
    write("own/program.py", f"print(end={W!r})")
    write_database("own/db")
    Path("own/latest.txt").symlink_to("data/label.txt")
    label_from(expression)
    printed = submit().out
    assert read_entry(MINE).code_files == files
    assert all(str(MINE / "code" / name) in printed for name in files)
    shutil.rmtree("own")
    assert "4 answers" in cli("rerun", *TINY).out


def test_a_file_is_found_from_the_working_folder(cli, submit):
    write("model.py", "predict = lambda task: [open('label.txt').read()] * len(task.targets)")
    write("label.txt", W)
    submit(spec="model.py")
    assert read_entry(MINE).code_files == ["label.txt", "model.py"]


def test_a_file_that_another_process_read_meanwhile_is_not_stored(submit, monkeypatch):
    def with_a_reader(*arguments, **options):
        first = fresh.run_afresh(*arguments, **options)
        first.trace.seen.add(write("own/diary.txt", "private").resolve())
        return first

    monkeypatch.setattr(rerun, "run_afresh", with_a_reader)
    submit()
    assert read_entry(MINE).code_files == ["helper.py", "model.py"]


@pytest.mark.parametrize(
    ("file", "expression"),
    [
        ("own/label.txt", "Path('CWD/own/label.txt').read_text()"),
        ("own/.secret", "(HERE / '.secret').read_text()"),
        ("label.txt", "Path('label.txt').read_text()"),
        ("label.txt", "(HERE / '../label.txt').read_text()"),
        ("label.txt", "(HERE / 'link').read_text()"),
        ("home/.cache/label.txt", "(Path.home() / '.cache/label.txt').read_text()"),
        ("home/.cache/label.txt", "Path('CWD/home/.cache/label.txt').read_text()"),
        (
            "home/.config/label.txt",
            "next(map(Path.read_text, Path(os.getenv('XDG_CONFIG_HOME', 'none')).glob('*')), 'above_margin')",
        ),
        pytest.param("models/labels.db", FROM_A_DATABASE.format("'CWD/models/labels.db'"), marks=on_linux),
        pytest.param("own/labels.db", FROM_A_DATABASE.format("Path('CWD/own', 'labels.db')"), marks=on_linux),
    ],
)
def test_a_file_from_anywhere_else_is_refused_by_name(submit, monkeypatch, file, expression):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(Path("home/.config").resolve()))
    write_database(file) if file.endswith(".db") else write(file, W)
    Path("own/link").symlink_to("../label.txt")
    label_from(expression)
    assert str(Path(file).resolve()) in submit(code=1).err
    assert not Path("leaderboard").exists()


def test_a_librarys_own_cache_is_no_obstacle(submit):
    write("home/.cache/fonts.json", "{}")
    label_from("[file.read_text() for file in Path.home().glob('.cache/*')] * 0 or 'within_margin'")
    submit()
    assert read_entry(MINE).code_files == ["helper.py", "model.py"]


def test_the_authors_environment_does_not_reach_the_copy(submit, monkeypatch):
    monkeypatch.setenv("MY_LABEL", W)
    label_from("os.getenv('MY_LABEL', 'above_margin')")
    assert "environment variable" in submit(code=1).err


@pytest.mark.parametrize("seed", ["0", "1"])
def test_an_answer_that_follows_hash_is_refused(submit, monkeypatch, real_processes, seed):
    monkeypatch.setenv("PYTHONHASHSEED", seed)
    label_from("9000 + hash('a') % 9000")
    assert "hash()" in submit(suite=("--suite", "scale"), code=1).err


def test_the_limit_is_on_all_files_together(submit):
    for name in ("a.bin", "b.bin"):
        write(f"own/{name}", bytes(11 * 2**20))
    label_from("[file.read_bytes() for file in HERE.glob('*.bin')] and 'within_margin'")
    error = submit(code=1).err
    assert "at most 20 MiB" in error
    assert "b.bin (11.0 MiB)" in error
    Path("own/b.bin").unlink()
    submit()
    assert (MINE / "code/a.bin").stat().st_size == 11 * 2**20


@pytest.mark.parametrize("labels", [CORE / "outcomes.csv", Path("tiny/outcomes.csv")])
def test_a_stored_copy_of_the_labels_is_pooled(cli, submit, labels):
    shutil.copy(labels, "own/prior.bin")
    label_from("(HERE / 'prior.bin').read_bytes() and 'within_margin'")
    assert f"a copy of {labels.parent.name}'s outcomes.csv" in submit(code=1).err
    submit(use="pooled")
    write(MINE / "code/helper.py", f"LABEL = {W!r}")  # it fails even if nothing opens it
    rewrite("pooled", "blind")
    assert "prior.bin" in cli("rerun", *TINY, code=1).out


def test_versions_are_recorded_and_named_when_the_answers_differ(cli, submit, real_processes):
    imports = "import json, bs4, yaml\n__import__('skl' + 'earn')\ndef train():\n    import matplotlib\n"
    write("own/model.py", imports + MODEL)
    submit()
    environment = read_entry(MINE).environment
    assert environment["python"] == platform.python_version()
    assert all(
        environment[name] == version(name) for name in ("numpy", "pandas", "beautifulsoup4", "PyYAML", "scikit-learn")
    )
    assert not {"json", "helper", "matplotlib", "typer", "hydra-core"} & set(environment)

    rewrite(f'numpy = "{version("numpy")}"', 'numpy = "0.1"\nnot-here = "2"')
    write(MINE / "code/model.py", MODEL)
    write(MINE / "code/helper.py", f"LABEL = {W!r}")
    assert [line for line in cli("rerun", *TINY, code=1).out.splitlines() if "made with" in line] == [
        f"It was made with numpy 0.1, and here that is {version('numpy')}.",
        "It was made with not-here 2, and here that is not installed.",
    ]


@pytest.mark.parametrize(
    ("spec", "why"),
    [("source_label", "is a baseline"), ("rlvrambench.predictors.builtin.published:source_label", "no source")],
)
def test_a_predictor_without_source_of_its_own_is_refused(submit, spec, why):
    assert why in submit(spec=spec, suite=("--suite", "scale"), code=1).err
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


def test_a_suite_that_is_not_pooled_stays_audited_beside_one_that_is(submit):
    label_from(f"Path({str(CORE / 'outcomes.csv')!r}).read_text() and 'within_margin'")
    assert "opened a suite's labels" in submit("--blind-on", "scale", use="pooled", suite=(), code=1).err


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
    assert not read_entry(MINE).environment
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


@pytest.mark.parametrize(
    ("release", "result"),
    [("0.1.0", "first: no code"), ("92dac89", "ours: no code"), ("0.3.0", "coded: its code gives its 83 answers")],
)
def test_an_earlier_releases_entries_open_and_rerun(cli, release, result, real_processes):
    shutil.copytree(ROOT / "tests/stored" / release / "leaderboard", "leaderboard")
    assert result in cli("rerun").out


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
    rewrite(old, new)
    assert "mine: FAILED" in cli("rerun", *TINY, code=1).out


def test_the_entry_only_gains_keys(submit):
    submit()
    metadata = tomllib.loads((MINE / "entry.toml").read_text())
    assert list(metadata) == ["format_version", "name", "description", "code", "environment", "suites"]
    assert list(metadata["suites"]["tiny"]) == ["label_use", "fingerprint", "predictor"]
