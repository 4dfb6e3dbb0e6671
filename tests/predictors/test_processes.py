"""A predictor's process pool works, and ends with the command."""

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
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_workers_find_the_predictors_module(cli, file, method):
    write(file, USES_A_POOL.format(method=method))
    cli("predict", file, "--data", tiny_suite([W]), "--output", "p.csv")
    assert pd.read_csv("p.csv").predicted_state.tolist() == [W]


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
def test_sigterm_ends_the_command_and_its_workers():
    write("model.v2.py", WILL_NOT_STOP)
    arguments = ["predict", "model.v2.py", "--data", tiny_suite([W]), "--output", write("p.csv", "old")]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "TMPDIR": str(Path.cwd())}
    with subprocess.Popen([sys.executable, "-m", "rlvrambench", *arguments], env=environment) as command:
        wait_until(Path("started").exists)
        workers = psutil.Process(command.pid).children(recursive=True)
        command.terminate()
        assert command.wait(120) == 130
    assert workers
    wait_until(lambda: all(map(has_ended, workers)))
    assert Path("p.csv").read_text() == "old"
