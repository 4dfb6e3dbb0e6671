import json
import os
import pty
import signal
import subprocess
import sys
import termios
from contextlib import suppress
from pathlib import Path

import pytest
from helpers import write
from lab.importing.samples import CONFIG
from lab.recording.stand_ins import A100, HERE, RECORD, TRAINER, records, wait_until

from rlvrambench import RlvrambenchError, advise
from rlvrambench.lab.recording import devices, output, recorder
from rlvrambench.lab.recording.recorder import record_run

STEP = "echo 'step:2 - actor/entropy:0.3'"
OOM = "echo 'CUDA out of memory. Tried to allocate' >&2"
# Writes a line for each signal that it gets, and ends when it is told to by a file.
COUNTER = """
import os, signal, time
for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1"):
    signal.signal(getattr(signal, name), lambda _, __, name=name: open("signals", "a").write(name + "\\n"))
open("signals", "w").close()
while not os.path.exists("end"):
    time.sleep(0.01)
"""


def until(name):
    return f"until [ -e {name} ]; do sleep 0.02; done"


def until_recorded(text):
    return f"for _ in $(seq 1500); do grep -q '{text}' runs/*.json && break; sleep 0.02; done"


@pytest.fixture
def start(nvidia):
    """Starts a recorder in a session of its own, and leaves nothing of it running."""
    started = []

    def run(*command, before=(), **options):
        arguments = [*before, *RECORD, "--", *command]
        started.append(subprocess.Popen(arguments, env=nvidia.environment, start_new_session=True, **options))
        return started[-1]

    yield run
    for process in started:
        with suppress(ProcessLookupError), process:
            os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture
def run(amd, capfdbinary):
    """Records a shell script in this process. `rise` in it takes both GPUs."""
    files = " ".join(str(path) for path in amd.folder.glob("card*/device/mem_info_vram_used"))
    rise = f"rise() {{ echo {9000 * 2**20} | tee {files} >/dev/null; {until_recorded('count.: 2')}; }}"
    return lambda script, config=HERE / "trainer.yaml": record_run(
        ["sh", "-c", f"{rise}; {script}"], Path("runs"), config
    )


def test_a_completed_run_with_a_short_peak_and_secrets(nvidia):
    secrets = [
        "trainer.project_name=hunter2",
        "+ray_kwargs.ray_init.runtime_env.env_vars.WANDB_API_KEY=hunter2",
        "+mine={key: hunter2, copy: '${trainer.project_name}', variable: '${oc.env:SECRET}'}",
    ]
    nvidia.set(3, used=20000, total=81920)
    done = nvidia.record("--", *TRAINER, "data.max_response_length=256", *secrets, PEAK_MIB=31234, SECRET="hunter2")
    (record,) = records()
    config = record.pop("config")
    assert record == {
        "format_version": 1,
        "status": "completed",
        "peak_mib": 31234,
        "device_capacity_mib": 40960,
        "accelerator": A100,
        "gpu_count": 2,
        "steps": 2,
        "mean_tokens": 250.5,
        "failing_stage": None,
        "problems": [],
        "mean_response_tokens": 150.0,
        "model": None,
    }
    assert config["actor_rollout_ref.rollout.response_length"] == 256 and "hunter2" not in str(config)
    assert done.returncode == 0 and b"31,234" in done.stderr and b"rlvrambench" not in done.stdout
    assert (
        f"{advise(config, gpu='A100-40GB', mean_tokens=250.5).peak_mib:,.0f}".encode() in done.stderr.splitlines()[-1]
    )


@pytest.mark.parametrize(
    ("ending", "status", "stage"),
    [("out_of_memory", "out_of_memory", "actor_update"), ("host_memory", "other_failure", None)],
)
def test_a_failure_that_tee_hides(run, monkeypatch, ending, status, stage):
    monkeypatch.setenv("ENDING", ending)
    recorded = run(f"rise; {' '.join(TRAINER)} trainer.n_gpus_per_node=0 2>&1 | tee log")
    assert (recorded.exit_code, recorded.record.status, recorded.record.failing_stage) == (0, status, stage)


def test_a_trainer_that_is_killed_behind_tee_is_unfinished(run):
    recorded = run(
        f'rise; sh -c "{STEP}; kill -KILL \\$\\$" | tee log',
        write("config.yaml", "trainer: {total_training_steps: 100}"),
    )
    assert (recorded.exit_code, recorded.record.status, recorded.record.steps) == (0, "unfinished", 2)


@pytest.mark.parametrize(
    ("script", "exit_code", "status"),
    [
        ("true", 0, "completed"),
        ("exit 3", 3, "other_failure"),
        ("exit 137", 137, "other_failure"),
        ("kill -KILL $$", 137, "other_failure"),
        ("kill -TERM $$", 143, "unfinished"),
    ],
)
def test_the_exit_code_is_the_commands(run, script, exit_code, status):
    recorded = run(f"rise; {STEP}; {script}")
    assert (recorded.exit_code, records()[0]["status"], records()[0]["problems"]) == (exit_code, status, [])


@pytest.mark.parametrize(
    ("script", "config", "cause"),
    [
        (f"rise; {STEP}", None, "--config"),
        (f"rise; {STEP}", "trainer: {nnodes: 3}", "3 nodes"),
        (f"rise; {STEP}", "trainer: {n_gpus_per_node: 8}", "asks for 8"),
        (f"rise; {STEP}", "actor_rollout_ref: {model: {path: '${oc.env:MODEL}'}}", "model.path"),
        (f"rise; {STEP}", "trainer: {nnodes: 1, critic_warmup: 3}", "never updated"),
        (STEP, "trainer: {nnodes: 1}", "No GPU"),
        ("rise", "trainer: {nnodes: 1}", "trainer.logger"),
        (f"rise; echo 'step:3 - a:1'; {STEP}", "trainer: {nnodes: 1}", "more than one"),
    ],
)
def test_what_may_mislead_is_a_problem(run, script, config, cause):
    (problem,) = run(script, config and write("config.yaml", config)).record.problems
    assert cause in problem


@pytest.mark.parametrize(
    ("overrides", "given", "cause"),
    [("[trainer.nnodes=1]", None, "hydra.run.dir"), ("[]", HERE / "trainer.yaml", "in data.train_batch_size")],
)
def test_a_config_that_is_not_the_runs_is_a_problem(run, overrides, given, cause):
    write(".hydra/config.yaml", "data: {train_batch_size: 7}")
    write(".hydra/overrides.yaml", overrides)
    record = run(f"exec 3>main_ppo.log; {until_recorded(cause)}", given).record
    assert any(cause in problem for problem in record.problems) and bool(record.config) == bool(given)


def test_a_record_has_its_models_shapes_and_not_its_path(run):
    write("home/alice/net/config.json", json.dumps(CONFIG | {"model_type": "llama", "max_position_embeddings": 4096}))
    run(f"rise; {STEP}", write("config.yaml", "actor_rollout_ref: {model: {path: home/alice/net/}}"))
    (record,) = records()
    assert record["config"] == {"actor_rollout_ref.model.path": "net"}
    assert (record["model"]["hidden_size"], record["model"]["max_position_embeddings"]) == (64, 4096)


def test_recorders_share_a_folder(run):
    assert run("true").path != run("true").path and len(list(Path("runs").iterdir())) == 2


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["--into", "file/runs", "--", "touch", "started"], 1),
        (["--config", "absent.yaml", "--", "touch", "started"], 1),
        (["--", "no-such-program"], 127),
        (["--", "./file"], 126),
        ([], 2),
    ],
)
def test_a_refusal_starts_nothing_and_leaves_no_record(amd, cli, arguments, code):
    write("file", "touch started")
    cli("record", *arguments, code=code)
    assert not Path("started").exists() and not records()


def test_a_script_without_a_first_line_runs_with_all_its_flags(amd, cli):
    write("script", 'echo "$@" > arguments; exit 4').chmod(0o755)
    cli("record", "./script", "--config", "x", "--help", "--", "y", code=4)
    assert Path("arguments").read_text() == "--config x --help -- y\n"


def test_the_command_gets_what_it_would_get_without_us(nvidia):
    script = 'cat; printf "[%s]" "$@"; env; grep Sig[IB] /proc/self/status; ls /proc/self/fd; '
    script += 'printf "\\377\\0\\r" >&2; exit 5'
    command = ["sh", "-c", script, "sh", "", "a b", "--into", "*", os.fsdecode(b"\xff")]
    environment = {name: value for name, value in nvidia.environment.items() if not name.startswith(("LC_", "LANG"))}
    outer = ["sh", "-c", 'trap "" HUP; exec "$@" 7</dev/null', "sh"]
    alone, recorded = (
        subprocess.run([*outer, *prefix, *command], env=environment, input=b"\0input", capture_output=True)
        for prefix in ([], [*RECORD, "--"])
    )
    assert sorted(recorded.stdout.splitlines()) == sorted(alone.stdout.splitlines())
    assert recorded.returncode == 5 and recorded.stderr.startswith(b"\xff\0\r")


def test_a_terminal_stays_one_and_ctrl_c_comes_once(start):
    master, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (33, 111))
    script = "import os; print(os.isatty(1), os.isatty(2), *os.get_terminal_size(1), input())" + COUNTER
    take_terminal = ["sh", "-c", f'exec "$@" <>{os.ttyname(terminal)} >&0 2>&0', "sh"]
    process = start(sys.executable, "-SE", "-c", script, before=take_terminal)
    os.write(master, b"typed\n")
    wait_until(Path("signals").exists)
    shown = b""
    while shown.count(b"\n") < 2:  # before the command's end, so it is not held in a buffer
        shown += os.read(master, 100)
    assert shown == b"typed\r\nTrue True 111 33 typed\r\n"
    os.write(master, b"\x03")
    assert signals_after(process) == ["SIGINT"]
    os.close(master)
    os.close(terminal)


def signals_after(process):
    """Signals are passed on in their order, so once a last one has come, no copy of an earlier one is on its way."""
    wait_until(Path("signals").read_text)
    process.send_signal(signal.SIGUSR1)
    wait_until(lambda: "SIGUSR1" in Path("signals").read_text())
    write("end", "")
    assert process.wait(60) == 0
    return sorted(Path("signals").read_text().split()[:-1])


def test_a_signal_comes_once_whether_it_is_sent_to_us_or_to_the_whole_job(start):
    process = start(sys.executable, "-S", "-c", COUNTER)
    wait_until(Path("signals").exists)
    os.killpg(process.pid, signal.SIGTERM)
    process.send_signal(signal.SIGHUP)
    process.send_signal(signal.SIGINT)
    wait_until(lambda: len(Path("signals").read_text().split()) >= 3)
    assert signals_after(process) == ["SIGHUP", "SIGINT", "SIGTERM"]
    assert records()[0]["status"] == "unfinished"


def test_sigterm_reaches_the_trainer_under_a_shell_that_dies_of_it(start):
    write("counter.py", COUNTER)
    process = start("sh", "-c", f"{STEP}; {sys.executable} -S counter.py; true")
    wait_until(Path("signals").exists)
    process.terminate()
    assert process.wait(60) == 143
    wait_until(Path("signals").read_text)
    assert Path("signals").read_text() == "SIGTERM\n"
    assert (records()[0]["status"], records()[0]["steps"]) == ("unfinished", 2)


def test_sigkill_of_the_recorder_leaves_the_failure_on_disk_and_the_run_alive(start):
    script = f"{STEP}; {until('fail')}; {OOM}; {until('end')}; echo alive"
    process = start("sh", "-c", script, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert process.stdout.readline().startswith(b"step:2") and records()[0]["status"] == "unfinished"
    write("fail", "")
    wait_until(lambda: records()[0]["status"] == "out_of_memory")
    process.kill()
    process.wait()
    write("end", "")
    assert process.stdout.read() == b"alive\n" and records()[0]["status"] == "out_of_memory"


def test_a_daemon_neither_holds_us_up_nor_loses_its_output(run, capfdbinary):
    assert run(f"({until('end')}; echo late) & exit 6").exit_code == 6
    write("end", "")
    wait_until(lambda: b"late" in capfdbinary.readouterr().out)


def test_a_slow_reader_gets_every_byte_and_a_closed_one_stops_nothing(start):
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    script = f"seq 100000 >&2; seq 20000; {STEP}; touch ended; exit 7"
    process = start("sh", "-c", script, stdout=writer, stderr=subprocess.PIPE)
    process.stderr.close()
    os.close(writer)
    wait_until(Path("ended").exists)
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(1.5)
    with os.fdopen(reader, "rb") as stream:
        assert stream.read().split()[:-3] == [b"%d" % number for number in range(1, 20001)]
    assert process.wait(60) == 7 and records()[0]["steps"] == 2


def test_a_gpu_that_hangs_costs_only_the_peak(start, nvidia):
    process = start("sh", "-c", f"touch started; {until('end')}; {STEP}; sleep 0.5")
    wait_until(Path("started").exists)
    nvidia.set(0, used=9000)
    wait_until(lambda: records()[0]["peak_mib"] == 9000)
    nvidia.set(0, state="hung")
    write("end", "")
    assert process.wait(60) == 0 and records()[0]["status"] == "completed"
    assert any("stopped answering" in problem for problem in records()[0]["problems"])


def test_a_full_disk_stops_nothing_and_leaves_no_wrong_outcome(run, monkeypatch):
    def write_unless_full(*arguments, write_files=recorder.write_files, **options):
        if Path("full").exists():
            raise RlvrambenchError("no space left on device")
        write_files(*arguments, **options)

    monkeypatch.setattr(recorder, "write_files", write_unless_full)
    recorded = run(f"touch full; sleep 0.3; {STEP}")
    assert (recorded.exit_code, recorded.record.status) == (0, "completed")
    assert "no space" in recorded.write_error and records()[0]["status"] == "unfinished"


@pytest.mark.parametrize(
    ("owner", "name"), [(output.TrainingLog, "read"), (devices.Meter, "poll"), (recorder.Jobs, "look")]
)
def test_a_fault_of_ours_stops_nothing_and_quotes_nothing(run, monkeypatch, capfdbinary, owner, name):
    def fail(*_):
        raise KeyError("hunter2")

    monkeypatch.setattr(owner, name, fail)
    assert run(f"echo one; {until_recorded('KeyError')}; echo two; exit 8").exit_code == 8
    assert capfdbinary.readouterr().out == b"one\ntwo\n"
    assert "KeyError" in str(records()) and "hunter2" not in str(records())
