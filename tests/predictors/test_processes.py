"""A predictor's process, and its pool of workers, can neither outlive the command nor end it in silence."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest
from helpers import ROOT, W, tiny_suite, write

USES_A_POOL = """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

def label(_):
    return "within_margin"

def predict(task):
    with ProcessPoolExecutor(1, multiprocessing.get_context({method!r})) as pool:
        return list(pool.map(label, task.targets.query_id))
"""

WILL_NOT_STOP = """
import multiprocessing, pathlib, time
from concurrent.futures import ProcessPoolExecutor

def work():
    pathlib.Path("started").touch()
    time.sleep(300)

def predict(task):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(work).result()
"""


@pytest.mark.parametrize(
    ("file", "method"),
    [("model.py", "spawn"), ("model.v2.py", "spawn"), ("json.v2.py", None), ("my model.py", "spawn")],
)
def test_workers_find_the_predictors_module(cli, file, method):
    write(file, USES_A_POOL.format(method=method))
    cli("predict", file, "--data", tiny_suite([W]), "--output", "p.csv")
    assert pd.read_csv("p.csv").predicted_state.tolist() == [W]


@pytest.mark.parametrize(
    ("command", "ending", "message"),
    [
        ("predict m.py --output p.csv", "os._exit(0)", "with exit code 0"),
        ("predict m.py --output p.csv --audit", "os._exit(0)", "with exit code 0"),
        ("submit --predictor m.py --name m --label-use blind", "os._exit(0)", "with exit code 0"),
        ("predict m.py --output p.csv", "os.kill(os.getpid(), 9)", "by signal 9" if os.name == "posix" else ""),
    ],
)
def test_a_predictor_that_ends_its_process_is_an_error(cli, command, ending, message):
    write("m.py", f"import os\ndef predict(task):\n    {ending}")
    assert f"ended without an answer, {message}" in cli(*command.split(), "--data", tiny_suite([W]), code=1).err
    assert sorted(path.name for path in Path().iterdir()) == ["m.py", "tiny"]


def test_warnings_and_objects_come_back_and_a_thread_is_not_waited_for(cli):
    source = """
import threading, time

class Stage:
    def __str__(self):
        return "update"

def predict(task):
    threading.Thread(target=time.sleep, args=(3600,), daemon=False).start()
    return task.targets[["query_id"]].assign(predicted_state="within_margin", predicted_peak_mib=30.0, why=Stage())
"""
    printed = cli("predict", write("m.py", source), "--data", tiny_suite([W]), "--output", "p.csv").err
    assert "warning: m.py: the peaks (typically 30) look like GiB" in printed
    assert pd.read_csv("p.csv").why.tolist() == ["update"]


def test_a_script_needs_no_main_guard_to_audit():
    write("m.py", "predict = lambda task: ['within_margin']")
    write("script.py", "import rlvrambench\nprint(len(rlvrambench.predict('m.py', suite='tiny', audit=True)))")
    tiny_suite([W])
    assert subprocess.check_output([sys.executable, "script.py"], env=os.environ | {"PYTHONPATH": str(ROOT)}) == b"1\n"


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.skipif(os.name != "posix", reason="needs SIGTERM")
@pytest.mark.parametrize(("stop", "code"), [("terminate", 130), ("kill", -9)])
def test_the_predictor_and_its_workers_end_with_the_command(stop, code):
    write("model.v2.py", WILL_NOT_STOP)
    arguments = ["predict", "model.v2.py", "--data", tiny_suite([W]), "--output", write("p.csv", "old")]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "TMPDIR": str(Path.cwd())}
    with subprocess.Popen([sys.executable, "-m", "rlvrambench", *arguments], env=environment) as command:
        wait_until(Path("started").exists)
        workers = psutil.Process(command.pid).children(recursive=True)
        getattr(command, stop)()
        assert command.wait(120) == code
    assert workers
    wait_until(lambda: all(map(has_ended, workers)))
    assert Path("p.csv").read_text() == "old"
