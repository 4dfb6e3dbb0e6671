"""Running a command as if we were not there, while its record is kept current.

The main thread only waits for the command and passes signals on. Whatever may block or fail, be it a GPU, a disk or
a reader of the output, has a thread of its own, and can cost the record but not the run.
"""

import errno
import os
import signal
import subprocess
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import psutil

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.writing import json_text, write_files
from rlvrambench.lab.recording.devices import LONGEST_WAIT_S, Meter
from rlvrambench.lab.recording.job import JobConfig, Jobs, read_config
from rlvrambench.lab.recording.output import TrainingLog
from rlvrambench.lab.recording.record import NO_STEP, Record, Status, configured
from rlvrambench.lab.recording.relay import SIGNALS, STOPS, Relay, destinations
from rlvrambench.lab.verl import keys
from rlvrambench.signals import signals_handled
from rlvrambench.text import listing, quote

_POLL_S = 0.1
_DRIVER_START_S = 60
_CONFIG_READING_S = 20

_ANOTHER_JOBS = (
    "The config in Hydra's folder is not this process's own, as when two jobs start from one folder in the same "
    "second. Give each its own hydra.run.dir."
)
_SEVERAL_JOBS = "The command ran more than one training job, which a record cannot tell apart. Record each by itself."


class CannotStart(RlvrambenchError):
    """The command could not be started. `exit_code` is the one that a shell would give."""

    def __init__(self, program: str, error: OSError) -> None:
        hint = "; to set a variable, put env before it" if "=" in program else ""
        super().__init__(f"cannot run {quote(program)}: {str(error.strerror).lower()}{hint}")
        self.exit_code = 127 if error.errno == errno.ENOENT else 126


@dataclass(frozen=True)
class Recorded:
    """A command that has ended. `write_error` says why the file at `path` does not hold `record`, if it does not."""

    exit_code: int
    record: Record
    path: Path
    write_error: str | None = None


def record_run(command: list[str], folder: Path, config_file: Path | None = None) -> Recorded:
    """Run a command to its end, and leave its record in a folder. Any refusal comes before the command starts."""
    config = read_config(config_file) if config_file else None
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:12]}.json"
    recorder = _Recorder(_open_meter(), config, folder / name)
    recorder.start()
    with closing(_Signals(recorder.log.stop)) as signals, signals_handled(SIGNALS, signals.receive):
        try:
            exit_code = _run(command, recorder, signals)
        except (OSError, CannotStart):
            recorder.discard()
            raise
        return recorder.finish(exit_code)


def _open_meter() -> Meter:
    """A driver that hangs cannot be interrupted, so it is called from a thread that we can leave behind."""
    opened: Future[Meter] = Future()

    def open_meter() -> None:
        try:
            opened.set_result(Meter())
        except Exception as error:
            opened.set_exception(error)

    _in_background(open_meter)
    try:
        return opened.result(_DRIVER_START_S)
    except TimeoutError:
        raise RlvrambenchError(f"the GPUs' driver gave no answer in {_DRIVER_START_S} s") from None


def _run(command: list[str], recorder: "_Recorder", signals: "_Signals") -> int:
    """Returns the exit code as a shell gives it, once the command has ended and its output is passed on."""
    relays = [Relay(descriptors) for descriptors in destinations()]
    carriers = [_in_background(partial(relay.carry, partial(recorder.read, id(relay)))) for relay in relays]
    try:
        process = _start(command, {number: relay.inlet for relay in relays for number in relay.descriptors})
    finally:
        for relay in relays:
            os.close(relay.inlet)

    def copy_window_size(*_: object) -> None:
        for relay in relays:
            relay.copy_window_size()

    with recorder.noting_faults():
        recorder.command = psutil.Process(process.pid)
    with signals_handled([signal.SIGWINCH], copy_window_size):
        while process.poll() is None:
            with recorder.noting_faults():
                signals.pass_on(process.pid)
            time.sleep(_POLL_S / 2)
    with recorder.noting_faults():
        signals.stop_orphans(process.returncode)

    for relay in relays:
        relay.wind_down()
    recorder.stop_measuring()
    for carrier in carriers:  # a slow reader is waited for, unless we have been told to stop
        carrier.join(LONGEST_WAIT_S)
        while carrier.is_alive() and not signals.told_to_stop:
            carrier.join(_POLL_S)
    return process.returncode if process.returncode >= 0 else 128 - process.returncode


def _start(command: list[str], outputs: dict[int, int]) -> subprocess.Popen[Any]:
    """The command keeps our standard input, inherited descriptors, ignored signals, process group and terminal."""
    # Python sets LC_CTYPE as it starts, if it finds no locale, so that one is taken as it was before.
    as_given = {**os.environ, "LC_CTYPE": psutil.Process().environ().get("LC_CTYPE")}
    environment = {name: value for name, value in as_given.items() if value is not None}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it were ignored, the exit code would be thrown away
    start = partial(subprocess.Popen, stdout=outputs.get(1), stderr=outputs.get(2), env=environment, close_fds=False)
    try:
        return start(command)
    except OSError as error:
        if error.errno == errno.ENOEXEC:  # a script with no #! line, which a shell would still run
            return start(["/usr/bin/env", "--", *command])
        raise CannotStart(command[0], error) from None


def _in_background(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread


class _Signals:
    """Sees that each signal reaches the command once.

    A terminal or a scheduler signals the whole job, and the command then needs nothing from us. But `kill PID` signals
    us alone. To tell the two apart, an idle shell stands beside the command as a witness, and prints what it gets.
    """

    _WITNESS_DELAY_S = 0.3

    def __init__(self, on_stop: Callable[[], None]) -> None:
        self.told_to_stop = False
        self._on_stop = on_stop
        self._received: list[tuple[int, float]] = []
        self._witnessed_at: dict[int, float] = {}
        self._spared: dict[int, list[psutil.Process]] = {}
        traps = "".join(f"trap 'echo {number}; again=1' {number}; " for number in SIGNALS)
        script = f'{traps}echo; again=1; while [ "$again" ]; do again=; read _; done'
        reports, report = os.pipe()
        self._witness = subprocess.Popen(
            ["/bin/sh", "-c", script], stdin=subprocess.PIPE, stdout=report, stderr=subprocess.DEVNULL
        )
        os.close(report)
        self._reports = os.fdopen(reports, "rb", buffering=0)
        self._reports.readline()  # its traps are set
        os.set_blocking(reports, False)

    def receive(self, number: int, _frame: object) -> None:
        self._received.append((number, time.monotonic()))
        if number in STOPS:
            self.told_to_stop = True
            self._on_stop()

    def pass_on(self, pid: int) -> None:
        now = time.monotonic()
        self._witnessed_at |= dict.fromkeys(map(int, (self._reports.read() or b"").split()), now)
        while self._received and now - self._received[0][1] > self._WITNESS_DELAY_S:
            number, received_at = self._received.pop(0)
            was_witnessed = self._witnessed_at.get(number, -1) > received_at - self._WITNESS_DELAY_S
            if not (was_witnessed and os.getpgid(pid) == os.getpgrp()):  # a command may leave our process group
                self._send(number, psutil.Process(pid))

    def _send(self, number: int, command: psutil.Process) -> None:
        descendants = [child for child in command.children(recursive=True) if _is_beside(child, command)]
        if number in (signal.SIGINT, signal.SIGQUIT):  # a shell acts on these only after its child has
            _signal_each([command, *descendants], number)
        else:
            _signal_each([command], number)
            self._spared[number] = descendants

    def stop_orphans(self, returncode: int) -> None:
        """A shell that a signal kills does not pass it on, and would leave its trainer holding the GPUs."""
        if -returncode in STOPS:
            _signal_each(self._spared.get(-returncode, []), -returncode)

    def close(self) -> None:
        self._witness.kill()
        self._witness.communicate()
        self._reports.close()


def _is_beside(process: psutil.Process, command: psutil.Process) -> bool:
    """Whether they share a process group, which a daemon has left."""
    with suppress(ProcessLookupError):
        return os.getpgid(process.pid) == os.getpgid(command.pid)
    return False


def _signal_each(processes: list[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)


class _Recorder:
    """Gathers what the GPUs, the output and Hydra's files tell, and keeps the file current."""

    def __init__(self, meter: Meter, config: JobConfig | None, path: Path) -> None:
        self.log = TrainingLog()
        self.command: psutil.Process | None = None
        self._meter, self._config, self._path, self._jobs = meter, config, path, Jobs()
        self._faults: set[str] = set()
        self._started = time.monotonic()
        self._command_ended, self._output_ended = threading.Event(), threading.Event()
        self._reading = threading.Lock()
        self._saved = self._record(None)

    def start(self) -> None:
        """Raises if the record cannot be written."""
        self._save(self._saved)
        self._poller = _in_background(partial(self._repeat, self._poll, until=self._command_ended))
        self._finder = _in_background(partial(self._repeat, self._find_job, until=self._command_ended))
        self._saver = _in_background(partial(self._repeat, self._keep_current, until=self._output_ended))

    def _repeat(self, step: Callable[[], float], until: threading.Event) -> None:
        """Each step returns the seconds until its next turn."""
        pause = 0.0
        while not until.wait(pause):
            pause = _POLL_S
            with self.noting_faults():
                pause = step()

    def _poll(self) -> float:
        self._meter.poll()
        return _POLL_S - (time.monotonic() - self._started) % _POLL_S

    def _find_job(self) -> float:
        if self.command:
            self._jobs.look(self.command)
        # Listing processes is costly, so it slows with the command's age: a job that is slow to start is slow to end.
        age = time.monotonic() - self._started
        return min(max(age / 100, _POLL_S / 2), 10)

    def _keep_current(self) -> float:
        with suppress(RlvrambenchError):  # a full disk may have room again later
            self._save(self._record(None))
        return _POLL_S

    def read(self, stream: int, chunk: bytes) -> None:
        with self._reading, self.noting_faults():
            self.log.read(stream, chunk)

    @contextmanager
    def noting_faults(self) -> Iterator[None]:
        """Only an error's type is recorded, since its message may quote the output or the config."""
        try:
            yield
        except Exception as error:
            self._faults.add(type(error).__name__)

    def stop_measuring(self) -> None:
        self._command_ended.set()
        self._poller.join(LONGEST_WAIT_S)
        self._finder.join(_CONFIG_READING_S)

    def finish(self, exit_code: int) -> Recorded:
        self._output_ended.set()
        self._saver.join()
        record = self._saved
        try:
            record = self._record(exit_code)
            self._save(record)
        except Exception as error:
            return Recorded(exit_code, record, self._path, str(error))
        return Recorded(exit_code, record, self._path)

    def _save(self, record: Record) -> None:
        if record != self._saved or not self._path.exists():  # a script may clear out its folders
            write_files({self._path: json_text(msgspec.to_builtins(record))}, make_folders=True)
            self._saved = record

    def discard(self) -> None:
        self._command_ended.set()
        self._output_ended.set()
        self._saver.join()
        with suppress(OSError):
            self._path.unlink()

    def _record(self, exit_code: int | None) -> Record:
        job = self._config or next(iter(self._jobs.configs), None)
        config = job.values if job else None
        used = self._meter.used_by_run(self._jobs.environment)
        fullest = max(used, key=lambda gpu: gpu.peak_mib, default=None)
        with self._reading:
            status = self.log.status(exit_code, configured(config, keys.STEPS))
            mean_tokens, mean_response_tokens = self.log.mean_lengths
            record = Record(
                format_version=1,
                status=status,
                peak_mib=fullest.peak_mib if fullest else None,
                device_capacity_mib=fullest.capacity_mib if fullest else None,
                accelerator=fullest.name if fullest else None,
                gpu_count=len(used),
                steps=self.log.steps,
                mean_tokens=mean_tokens,
                failing_stage=self.log.failing_stage if status is Status.OUT_OF_MEMORY else None,
                config=config,
                problems=[],
                mean_response_tokens=mean_response_tokens,
                model=job.model if job else None,
            )
        return msgspec.structs.replace(record, problems=self._problems(record, exit_code))

    def _problems(self, record: Record, exit_code: int | None) -> list[str]:
        problems = [*record.evident_problems(), *self._meter.problems(self._jobs.environment)]
        if record.config is None and self._jobs.found_anothers:
            problems.append(_ANOTHER_JOBS)
        if self._config and (differing := self._jobs.keys_unlike(self._config)):
            problems.append(f"The config that was given is not the one that ran: they differ in {listing(differing)}.")
        if len(self._jobs.configs) > 1 or self.log.restarted:
            problems.append(_SEVERAL_JOBS)
        if exit_code == 0 and record.status is Status.UNFINISHED and not record.steps:
            problems.append(NO_STEP)
        if faults := ", ".join(sorted(self._faults)):
            problems.append(f"The recorder met a fault of its own ({faults}), and may have missed something.")
        return problems
