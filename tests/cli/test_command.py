"""What only a real process shows: pipes, signals, limits and imports."""

import io
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import BASELINE, HEADER, ROOT, ROWS, copy_suite, write

import rlvrambench

COMMAND = [sys.executable, "-m", "rlvrambench"]
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT)}
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's devices, signals and limits")


def run(*arguments, env=(), **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run([*COMMAND, *map(str, arguments)], env=ENVIRONMENT | dict(env), timeout=120, **options)


def test_the_version_and_the_public_names(cli):
    assert cli("--version").out == f"rlvrambench {rlvrambench.__version__}\n"
    assert all(getattr(rlvrambench, name) for name in rlvrambench.__all__)


def test_standard_input_gives_the_same_bytes_under_any_hash_seed():
    data = BASELINE.read_bytes()
    first, second = (run("score", "-", "--format", "json", input=data, env={"PYTHONHASHSEED": n}) for n in "12")
    assert first.stdout == second.stdout
    assert b'"correct": 352' in first.stdout


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_an_empty_file_is_only_called_empty(encoding):
    result = run("validate", write("p.csv", "".encode(encoding)))
    assert b"empty_file" in result.stdout
    assert result.stderr == b""


def test_scoring_loads_no_heavy_library():
    imports = run("score", BASELINE, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr.decode().split()
    assert "pandas" in imports
    assert len({name for name in imports if name.startswith("rlvrambench")}) <= 60
    assert not {"sklearn", "scipy", "jinja2", "matplotlib", "hydra", "omegaconf", "pynvml", "psutil"} & set(imports)


@pytest.mark.parametrize(
    "command",
    [
        "leaderboard {} --no-baselines --format latex",
        "score {} --format markdown",
        "score {} --output out --details -",
    ],
)
def test_a_format_for_files_is_utf8_whatever_the_terminal_is(cli, monkeypatch, command):
    text = "\u6a21\u578b"
    write(f"{text}.csv", [f"{HEADER},note", *(f"{row},{text}" for row in ROWS)])
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding="cp1252"))
    cli(*command.format(f"{text}.csv").split())
    assert text in sys.stdout.buffer.getvalue().decode()


@pytest.mark.parametrize(
    "command",
    [
        "leaderboard --output -",
        "baseline-table --output -",
        "predict always_approve --suite all --output -",
        "import-runs runs.csv --output -",
        "record --into - true",
    ],
)
def test_no_folder_is_called_after_standard_output(cli, command):
    cli(*command.split(), code=2)
    assert not list(Path().iterdir())


@on_linux
@pytest.mark.parametrize("path", ["-", "/dev/zero", "line.csv"])
def test_endless_input_is_refused_under_a_memory_cap(path):
    import resource

    with Path("line.csv").open("wb") as file:
        file.truncate(2**27)
    with Path("/dev/zero").open("rb") as zeros:
        cap = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))}
        result = run("validate", path, stdin=zeros, env={"OPENBLAS_NUM_THREADS": "1"}, **cap)
    assert (result.returncode, result.stderr) == (1, b"")
    assert b"too_large" in result.stdout


@on_linux
def test_a_closed_pipe_is_quiet_and_a_full_disk_is_named():
    reader, writer = os.pipe()
    os.close(reader)
    assert (
        run("score", BASELINE, "--details", "d.csv", stdout=writer, env={"PYTHONUNBUFFERED": ""}).stderr.count(b"\n")
        <= 1
    )
    os.close(writer)
    assert len(Path("d.csv").read_text().splitlines()) == 401
    with Path("/dev/full").open("wb") as full:
        result = run("score", BASELINE, stdout=full, env={"PYTHONUNBUFFERED": ""})
    assert (result.returncode, result.stderr) == (1, b"error: [Errno 28] No space left on device\n")


@on_linux
def test_ctrl_c_loses_nothing():
    write("m.py", "import time\ndef predict(task):\n    print('started', flush=True)\n    time.sleep(60)")
    command = [*COMMAND, "predict", "m.py:predict", "--output", write("p.csv", "old")]
    default = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=ENVIRONMENT, **default) as child:
        assert child.stderr.readline() == b"started\n"
        child.send_signal(signal.SIGINT)
        assert b"Traceback" not in child.stderr.read()
    assert (child.returncode, Path("p.csv").read_text()) == (130, "old")


@pytest.mark.parametrize(
    "command",
    [
        "score p.csv --output p.csv",
        "score p.csv --details lab/../p.csv",
        "score p.csv --output out --details out",
        "score p.csv --output out --details nowhere/d.csv",
        "score p.csv --output out --details lab",
        "score p.csv --data lab --output lab/outcomes.csv",
        "validate p.csv --output p.csv",
        "evaluate --predictions p.csv --output p.csv",
        "baseline --data lab --output lab/queries.csv",
        "leaderboard p.csv --no-baselines --output p.csv",
    ],
)
def test_a_bad_output_path_changes_nothing(cli, command):
    def everything():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    copy_suite()
    write("p.csv", BASELINE.read_text().upper())
    write("out", "old")
    before = everything()
    assert cli(*command.split(), code=1).err.startswith("error: ")
    assert everything() == before


@on_linux
@pytest.mark.parametrize("options", [["--output", "/dev/stdout"], ["--details", "/dev/stdout"], ["--output", "log"]])
def test_a_log_that_the_output_goes_to_is_kept(options):
    with write("log", "yesterday\n").open("ab") as log:
        assert run("score", BASELINE, *options, stdout=log).returncode == 0
    assert Path("log").read_text().startswith("yesterday\n")
    assert "352/400" in Path("log").read_text()


@on_linux
def test_an_output_that_is_a_link_to_itself(cli):
    Path("loop").symlink_to("loop")
    assert "leads back to itself" in cli("score", BASELINE, "--output", "loop", code=1).err


def run_with_a_signal_at_the_first_rename(name, *arguments):
    source = f"""
import os, pathlib, signal
from rlvrambench.__main__ import main
def then_signal(rename):
    def renamed(source, target):
        rename(source, target)
        if not any(part.startswith(".") for part in pathlib.Path(target).parts):
            os.kill(os.getpid(), signal.{name})
    return renamed
signal.signal(signal.SIGINT, signal.default_int_handler)
os.rename, os.replace = then_signal(os.rename), then_signal(os.replace)
main({list(map(str, arguments))!r})
"""
    return subprocess.run([sys.executable, "-c", source], env=ENVIRONMENT, capture_output=True, timeout=120)


@on_linux
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_between_renames_mixes_no_files(name):
    outputs = ["--output", write("a", "old"), "--details", write("b", "old")]
    assert run_with_a_signal_at_the_first_rename(name, "score", BASELINE, *outputs).returncode == 130
    assert {path.name: path.read_text() == "old" for path in Path().iterdir()} == {"a": False, "b": False}


@on_linux
def test_a_kill_during_a_replacement_leaves_the_entry_in_sight(cli):
    submit = ["submit", BASELINE, "--name", "mine", "--label-use", "blind"]
    cli(*submit)
    run_with_a_signal_at_the_first_rename("SIGKILL", *submit, "--replace")
    assert " mine " in cli("leaderboard", "--no-baselines").out


@on_linux
def test_sigterm_ends_the_audits_child_too():
    source = [
        "import os, time",
        "def predict(task):",
        "    print(os.getpid(), flush=True)",
        "    time.sleep(60)",
    ]
    command = [
        *COMMAND,
        "predict",
        write("m.py", source),
        "--track",
        "horizon_transfer",
        "--audit",
        "--output",
        "p.csv",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=ENVIRONMENT) as parent:
        child = int(parent.stderr.readline())
        assert child != parent.pid
        parent.terminate()
        assert parent.wait(30) == 130
    assert not Path(f"/proc/{child}").exists()
    assert not Path("p.csv").exists()
