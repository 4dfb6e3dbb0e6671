"""The command's output: passed on unchanged, and read for steps, lengths and failures."""

import os
import re
import select
import signal
import subprocess
import sys
import termios
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic

from rlvrambench.lab.recording.record import Status

STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
# Schedulers warn with these, and a script may carry on after one.
WARNINGS = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU)
SIGNALS = (*STOPS, *WARNINGS)

_CHUNK = 2**16  # all that a pipe holds
_LINGER_S = 1  # a `tee` that the command started may write a moment after the command's end

# Writing to a pipe that has no reader kills a process. So this shell waits until we are gone, which closes the pipe
# that it has as descriptor 2, and then carries on for us, if we were killed or a daemon is still writing.
_STANDBY = ["/bin/sh", "-c", f"trap '' {' '.join(map(str, SIGNALS))}; read _ <&2; cat; exec cat >/dev/null"]


def destinations() -> list[list[int]]:
    """Our standard output and error, grouped if they lead to one place, so that their order there is kept."""
    are_open = [number for number, stream in ((1, sys.__stdout__), (2, sys.__stderr__)) if stream]
    if len(are_open) == 2 and os.path.sameopenfile(1, 2):
        return [are_open]
    return [[number] for number in are_open]


class Relay:
    """Carries what the command writes to `inlet` on to the place where some of our own descriptors lead."""

    def __init__(self, descriptors: list[int]) -> None:
        self.descriptors = descriptors
        self._destination = destination = descriptors[0]
        self._deadline = float("inf")
        self._is_drained = False
        # Programs choose their buffering, colours and width by whether they write to a terminal.
        self._outlet, self.inlet = os.openpty() if os.isatty(destination) else os.pipe()
        if os.isatty(destination):
            modes = termios.tcgetattr(self.inlet)
            modes[1] &= ~termios.OPOST  # the real terminal will turn \n into \r\n
            termios.tcsetattr(self.inlet, termios.TCSANOW, modes)
            self.copy_window_size()
        lifeline, self._lifeline = os.pipe()
        self._standby = subprocess.Popen(_STANDBY, stdin=self._outlet, stdout=destination, stderr=lifeline)
        os.close(lifeline)

    def copy_window_size(self) -> None:
        """Give the command's terminal the size of ours, if they are terminals."""
        with suppress(termios.error):
            termios.tcsetwinsize(self._outlet, termios.tcgetwinsize(self._destination))

    def carry(self, read: Callable[[bytes], None]) -> None:
        """Pass everything on, showing it to `read` first, since a slow reader can hold up the writing."""
        try:
            for chunk in self._chunks():
                read(chunk)
                with suppress(OSError):  # a full disk, or a reader that has left, costs the output but not the run
                    self._write(chunk)
            read(b"\n")
        finally:
            os.close(self._outlet)
            os.close(self._lifeline)
        if self._is_drained:
            self._standby.wait()

    def _chunks(self) -> Iterator[bytes]:
        allowance = 2 * _CHUNK  # for what the command wrote before its end, and a slow reader has kept waiting
        while allowance > 0:
            is_late = monotonic() > self._deadline
            if not _is_ready(self._outlet, select.POLLIN):
                if is_late:
                    return
                continue
            chunk = b""
            with suppress(OSError):  # a terminal ends with an error, where a pipe ends with no bytes
                chunk = os.read(self._outlet, _CHUNK)
            if not chunk:
                self._is_drained = True
                return
            allowance -= len(chunk) if is_late else 0
            yield chunk

    def _write(self, data: bytes) -> None:
        while data:
            try:
                data = data[os.write(self._destination, data) :]
            except BlockingIOError:
                _is_ready(self._destination, select.POLLOUT)

    def wind_down(self) -> None:
        """Let `carry` end soon, even if a daemon keeps the inlet open."""
        self._deadline = monotonic() + _LINGER_S


def _is_ready(descriptor: int, event: int) -> bool:
    poller = select.poll()
    poller.register(descriptor, event)
    return bool(poller.poll(250))


# Each message of a GPU that is out of memory, with its stage where the message alone tells it.
_OUT_OF_MEMORY = {
    b"No available memory for the cache blocks": "vllm_start",
    b"on startup is less than desired GPU memory utilization": "vllm_start",
    b"larger than the available KV cache memory": "vllm_start",
    b"larger than the maximum number of tokens that can be stored in KV cache": "vllm_start",
    b"out of memory occurred when warming up": "vllm_start",
    b"CUDA Error: out of memory": "weight_sync",  # vLLM's own allocator, as it wakes
    b"CUDA out of memory": None,
    b"HIP out of memory": None,
    b"CUDA error: out of memory": None,
    b"HIP error: out of memory": None,
    b"Cuda failure 2 'out of memory'": None,
    b"Cuda failure 'out of memory'": None,
    b"Triton Error [CUDA]: out of memory": None,
    b"CUBLAS_STATUS_ALLOC_FAILED": None,
}
_HOST_OUT_OF_MEMORY = (b"running low on memory", b"ray.exceptions.OutOfMemoryError", b"OUT_OF_MEMORY")
_JOB_FAILED = b"Error executing job with overrides"
_TRACEBACK = b"Traceback (most recent call last)"
_FINISHED = b"Final validation metrics"

# By the end of a method's name, since VERL puts the worker's role before it.
_STAGE_OF_METHOD = {
    b"launch_server": "vllm_start",
    b"update_actor": "actor_update",
    b"update_critic": "actor_update",
    b"log_prob": "log_probs",
    b"compute_values": "log_probs",
    b"update_weights": "weight_sync",
    b"wake_up": "weight_sync",
    b"generate_sequences": "generation",
}
_SYNC_FRAMES = (b"in __enter__", b"in rollout_mode")  # older releases sync the weights inside generate_sequences

# Only a line with a step or one of these is looked at, which keeps the cost of all other output low.
_OUT_OF_MEMORY_CUES = (b"out of memory", *(text for text in _OUT_OF_MEMORY if b"out of memory" not in text))
_CUES = (
    b"ray::",
    _JOB_FAILED,
    _TRACEBACK,
    _FINISHED,
    *_OUT_OF_MEMORY_CUES,
    *_HOST_OUT_OF_MEMORY,
    *_SYNC_FRAMES,
)

_COLOUR = re.compile(rb"\x1b\[[0-9;]*[A-Za-z]")
_PROCESS = re.compile(rb"\([^\s()]+ pid=(\d+)")
_METHOD = re.compile(rb"ray::\w+\.\w*?(" + b"|".join(_STAGE_OF_METHOD) + rb")\(\)")
_STEP = re.compile(rb"step:(\d{1,9}) - ")
# A step starts its line, or follows Ray's prefix or a progress bar. Anywhere else it is a metric's name, or quoted.
_BEFORE_STEP = re.compile(rb"(?:^|pid=\d+[^()]*\)|(?:/it|/s)\])\s*$")
_NUMBER = rb"(?:np\.\w+\()?(-?\d+\.?\d*(?:e[-+]?\d+)?)"
_TRAINING_METRIC = re.compile(rb" - (?!val)[^\s:]+:" + _NUMBER)
_LENGTHS = [re.compile(rb" - " + name + rb"_length/mean:" + _NUMBER) for name in (b"prompt", b"response")]

_LONGEST_LINE = 2**15  # a step's line has a few thousand bytes
_SAME_MOMENT_S = 0.1


@dataclass(frozen=True)
class _Sighting:
    """Where and when a line came. One that came as the job was failing cannot have been survived."""

    stream: int
    time: float
    is_fatal: bool


class Progress:
    """What the output has said so far. It keeps none of the output's text."""

    def __init__(self) -> None:
        self.steps = 0
        self.restarted = False
        self._out_of_memory_stage: str | None = None
        self._token_total, self._steps_with_lengths = 0.0, 0
        self._finished = self._job_failed = self._stopped = False
        self._last_step: _Sighting | None = None
        self._out_of_memory: _Sighting | None = None
        self._host_out_of_memory: _Sighting | None = None
        self._traceback: _Sighting | None = None
        self._stage_of_process: dict[bytes | None, str] = {}  # of its innermost method; None is any process
        self._unended: dict[int, bytes] = {}

    def read(self, stream: int, chunk: bytes) -> None:
        """Take in the next bytes of one stream."""
        text = self._unended.get(stream, b"") + chunk.replace(b"\r", b"\n")
        lines, _, unended = text.rpartition(b"\n")
        for line in _lines_with_cues(lines):
            self._read_line(stream, _COLOUR.sub(b"", line))
        # A run may hang before it ends the line, and a line may be too long to keep.
        fresh = unended[-len(chunk) - max(map(len, _OUT_OF_MEMORY)) :]
        if any(cue in fresh for cue in _OUT_OF_MEMORY_CUES):
            self._read_failure(stream, _COLOUR.sub(b"", unended))
        self._unended[stream] = unended[-_LONGEST_LINE:]

    def stop(self) -> None:
        """Note that the run was told to stop, so that the errors of its shutdown are no failure."""
        self._stopped = True

    def _read_line(self, stream: int, line: bytes) -> None:
        if (step := _training_step(line)) is None:
            self._read_failure(stream, line)
            return
        self.restarted |= step < self.steps
        lengths = [float(match[1]) for length in _LENGTHS if (match := length.search(line))]
        if len(lengths) == len(_LENGTHS) and step != self.steps:
            self._token_total += sum(lengths)
            self._steps_with_lengths += 1
        self.steps, self._finished, self._last_step = step, False, self._sighting(stream)
        if not self._stands(self._out_of_memory, exit_code=None):
            self._out_of_memory_stage, self._stage_of_process = None, {}

    def _read_failure(self, stream: int, line: bytes) -> None:
        self._follow_traceback(line)
        self._finished |= _FINISHED in line
        self._job_failed |= _JOB_FAILED in line and not self._stopped
        if _TRACEBACK in line and not self._stopped:
            self._traceback = self._sighting(stream)
        if message := next((text for text in _OUT_OF_MEMORY if text in line), None):
            stage = _OUT_OF_MEMORY[message] or self._stage_of_process.get(_process(line))
            self._out_of_memory_stage = stage or self._out_of_memory_stage
            self._out_of_memory = self._sighting(stream)
        elif any(text in line for text in _HOST_OUT_OF_MEMORY):
            self._host_out_of_memory = self._sighting(stream)

    def _follow_traceback(self, line: bytes) -> None:
        """Lines of different processes interleave, so each process's innermost method is kept apart."""
        process = _process(line)
        stages = [_STAGE_OF_METHOD[name] for name in _METHOD.findall(line)]
        if self._stage_of_process.get(process) == "generation" and any(frame in line for frame in _SYNC_FRAMES):
            stages.append("weight_sync")
        if stages:
            self._stage_of_process |= {process: stages[-1], None: stages[-1]}

    def _sighting(self, stream: int) -> _Sighting:
        return _Sighting(stream, monotonic(), self._job_failed)

    def _stands(self, error: _Sighting | None, exit_code: int | None = None) -> bool:
        """Whether there was such an error, and training did not go on after it."""
        if error is None or error.is_fatal:  # steps that come after a fatal one were waiting in a buffer
            return error is not None
        if self._finished or self._last_step is None:
            return not self._finished
        delay = self._last_step.time - error.time
        if self._last_step.stream != error.stream and abs(delay) < _SAME_MOMENT_S:
            return exit_code != 0 or self._job_failed  # two streams keep no order, so the ending decides
        return delay < 0

    def status(self, exit_code: int | None) -> Status:
        """How the run stands; `exit_code` is None while it runs."""
        if self._stands(self._out_of_memory, exit_code):
            return Status.OUT_OF_MEMORY
        if self._job_failed or self._stands(self._host_out_of_memory, exit_code):
            return Status.OTHER_FAILURE
        if exit_code == 0 and self._finished and self.steps:
            return Status.COMPLETED
        if exit_code is None or self._stopped or exit_code - 128 in SIGNALS:
            return Status.UNFINISHED
        if exit_code != 0 or self._stands(self._traceback, exit_code):
            return Status.OTHER_FAILURE
        return Status.COMPLETED if self.steps else Status.UNFINISHED

    @property
    def failing_stage(self) -> str | None:
        """The stage of the process that ran out of memory, or else the last that any traceback named."""
        return self._out_of_memory_stage or self._stage_of_process.get(None)

    @property
    def mean_tokens(self) -> float | None:
        """Prompt plus response, as a mean over the steps that logged both."""
        return round(self._token_total / self._steps_with_lengths, 3) if self._steps_with_lengths else None


def _lines_with_cues(text: bytes) -> list[bytes]:
    ends = {}
    for cue in (_STEP, *(re.compile(re.escape(cue)) for cue in _CUES if cue in text)):
        place = 0
        while match := cue.search(text, place):
            place = text.find(b"\n", match.end()) + 1 or len(text)
            ends[text.rfind(b"\n", 0, match.start()) + 1] = place
    return [text[start:end] for start, end in sorted(ends.items())]


def _training_step(line: bytes) -> int | None:
    """Step 0 is only validation, as is the first step that a resumed run logs."""
    for step in _STEP.finditer(line):
        if _BEFORE_STEP.search(line[max(0, step.start() - 200) : step.start()]):
            has_trained = int(step[1]) > 0 and _TRAINING_METRIC.search(line, step.start())
            return int(step[1]) if has_trained else None
    return None


def _process(line: bytes) -> bytes:
    """The process that Ray's prefix names; empty for the command's own."""
    prefix = _PROCESS.search(line[:200])
    return prefix[1] if prefix else b""
