"""What a run's output says: its steps, its lengths, and how it ended."""

import re
import signal
from dataclasses import dataclass

from rlvrambench.lab.recording.record import Status
from rlvrambench.lab.recording.relay import SIGNALS

_LONGEST_LINE = 2**20  # only so much of a line's start is read; a step with many data sources has 100 KB
_LONGEST_MESSAGE = 2000

# What stands before a line's message: a progress bar, Ray's name for a process, a rank, a time, a logger's level.
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_PREFIXES = re.compile(
    r"""(?:\s*+(?:
        [^()\[\]]*+ \[ [^\]]*(?:/it|/s)[^\]]* \]
      | \( [^()]*pid=(?P<pid>\d+)[^()]*+ \)
      | \[ (?!(?i:prompt|response|ground_truth|score)\]) [^\]]*+ \]:?
      | (?:DEBUG|INFO|WARN(?:ING)?|ERROR|CRITICAL|FATAL)\b (?::[\w.]+(?=:))?
      | [\d.:,-]*\d:
      | (?!step:) (?=[\w.:/,-]*\d) [\w.:/,-]++ (?=\s)
      | [|+:-]
    ))*+\s*""",
    re.VERBOSE,
)

# VERL prints a sample as a prompt, a response and its score. The first two can run over many lines, and say anything.
_SAMPLE_PART = re.compile(r"\[(?:(?P<text>prompt|response)|ground_truth|score)\]", re.IGNORECASE)

_GPU_LAYER = r"(?:cu(?:da|blas|dnn|fft|rand|solver|sparse)|hip|hsa|roc|miopen|nccl|rccl|triton|torch\b)"
_NAMES_GPU_LAYER = re.compile(rf"(?<![a-z])(?:{_GPU_LAYER}|gpu)", re.IGNORECASE)
_NO_MEMORY = re.compile(
    r"out[ _]?of[ _]?memory|alloc(?:ation)?_?failed|errormemoryallocation|memory_error|out_of_resources"
    r"|failed to (?:cuda |hip )?[cm]?alloc",
    re.IGNORECASE,
)
_NO_ROOM_TO_START = re.compile(
    r"No available memory for the cache blocks|(?:Free memory.*)?on startup is less than desired GPU memory"
    r"|larger than the (?:available KV cache memory|maximum number of tokens that can be stored in KV cache)"
    r"|Not enough memory.*mem.fraction.static|CUDA out of memory occurred when warming up"
)
_STARTS_AS_ERROR = re.compile(rf"[\w.]*(?:Error|Exception)\b|what\(\):|(?i:(?:failed to )?{_GPU_LAYER})")
_LOGGED_AS_ERROR = re.compile(r"ERROR|CRITICAL|FATAL|\.(?:cpp|cc|cu)\b")  # compiled code prints only its errors
_ADVICE = re.compile(r"\b(?:if|may|might|can|could|should|avoid\w*|prevent\w*|risk\w*|in case)\b", re.IGNORECASE)
_HOST_MEMORY = re.compile(r"ray\.exceptions\.OutOfMemoryError|[\w.]*Error\b.*running low on memory|.*: OUT_OF_MEMORY\b")

# By the end of a method's name, since VERL puts the worker's role before it.
_STAGE_OF_METHOD = {
    "launch_server": "vllm_start",
    "update_actor": "actor_update",
    "update_critic": "actor_update",
    "train_mini_batch": "actor_update",
    "log_prob": "log_probs",
    "compute_values": "log_probs",
    "infer_batch": "log_probs",
    "update_weights": "weight_sync",
    "wake_up": "weight_sync",
    "generate_sequences": "generation",
    "generate": "generation",
}
_METHOD = re.compile(rf"ray::\w+\.\w*?({'|'.join(_STAGE_OF_METHOD)})\(\)")
_SYNC_FRAMES = ("in __enter__", "in rollout_mode")  # older releases sync the weights inside generate_sequences

_STEP = re.compile(r"step:(\d{1,9})(?= - )")
_VALUE = r":(?:np\.\w+\()?(-?\d{1,15}(?:\.\d*)?(?:e[-+]?\d\d?)?)"
_TRAINING_METRIC = re.compile(rf" - (?!val)([^\s:]+){_VALUE}")
_MEAN_LENGTH = re.compile(rf" - (prompt|response)_length/mean{_VALUE}")
_TOTAL_STEPS = re.compile(r"(?:Total training steps: |Training Progress:.*?\d/)(\d{1,9})")

# Only a line with one of these is looked at, which keeps the cost of all other output low. They are in lower case.
_CUES = (
    *(b"step:%d" % digit for digit in range(1, 10)),
    *(b"training steps", b"training progress", b"final validation", b"error executing", b"traceback"),
    *(b"memory", b"alloc", b"kv cache", b"out_of", b"ray::", b"in __enter__", b"in rollout_mode"),
    *(b"[prompt]", b"[response]", b"[ground_truth]", b"[score]"),
)


@dataclass(frozen=True)
class _Line:
    """One line, without its colours. `process` is the one that Ray's prefix names, or empty for the command's own."""

    process: str
    prefixes: str
    message: str

    @property
    def is_out_of_memory(self) -> bool:
        """Whether it is a GPU's error of that kind. It must start as an error does, and not as advice."""
        text = self.message[:_LONGEST_MESSAGE]
        found = _NO_ROOM_TO_START.search(text) or (_NAMES_GPU_LAYER.search(text) and _NO_MEMORY.search(text))
        if not found:
            return False
        is_error = _STARTS_AS_ERROR.match(text) or _NO_ROOM_TO_START.match(text)
        rest_of_sentence = text[found.end() :].partition(". ")[0]
        is_advice = _ADVICE.search(f"{text[: found.start()]} {rest_of_sentence}")
        return bool(is_error or _LOGGED_AS_ERROR.search(self.prefixes)) and not is_advice


def _parse(raw: bytes) -> _Line:
    text = _COLOUR.sub("", raw.decode(errors="replace"))
    prefixes = _PREFIXES.match(text[:_LONGEST_MESSAGE])
    assert prefixes, "the pattern matches an empty text too"
    return _Line(prefixes["pid"] or "", prefixes[0], text[prefixes.end() :])


class TrainingLog:
    """What the output has said so far. Of its text, it keeps only the lines that have not ended yet."""

    def __init__(self) -> None:
        self.steps = 0
        self.restarted = False
        self._total_steps = 0
        self._prompt_total, self._response_total, self._steps_with_lengths = 0.0, 0.0, 0
        self._finished = self._job_failed = self._stopped = self._out_of_memory = False
        self._traceback = self._host_out_of_memory = False  # since the last step
        self._out_of_memory_stage: str | None = None
        self._stage_of_process: dict[str | None, str] = {}  # of its innermost method; None is any process
        # By stream and process that is printing a sample: whether a line of it has read like an out-of-memory error.
        self._samples: dict[tuple[int, str], bool] = {}
        self._unended: dict[int, bytes] = {}

    def read(self, stream: int, chunk: bytes) -> None:
        """Take in the next bytes of one stream."""
        first, newline, rest = chunk.replace(b"\r", b"\n").partition(b"\n")
        start = self._unended.get(stream, b"")
        start += first[: max(_LONGEST_LINE - len(start), 0)]
        if not newline:
            self._unended[stream] = start
            return
        lines, _, self._unended[stream] = rest.rpartition(b"\n")
        for line in _lines_with_cues(start + newline + lines):
            self._read_line(stream, _parse(line))

    def stop(self) -> None:
        """Note that the run was told to stop, so that the errors of its shutdown are no failure."""
        self._stopped = True

    def _read_line(self, stream: int, line: _Line) -> None:
        source = (stream, line.process)
        if part := _SAMPLE_PART.match(line.message):
            self._samples.pop(source, None)
            self._samples |= {source: False} if part["text"] else {}
        elif self._read_step(line.message, in_sample=source in self._samples):
            self._samples.pop(source, None)
        elif line.message.startswith("Error executing job with overrides") and not line.process:
            self._job_failed |= not (self._stopped or self._finished)
            self._samples.pop(source, None)
        elif source in self._samples:
            self._samples[source] |= line.is_out_of_memory
        else:
            self._read_event(line)

    def _read_step(self, message: str, in_sample: bool) -> bool:
        """Step 0 is only validation, as is the first step that a resumed run logs."""
        if not (found := _STEP.match(message)):
            return False
        step = int(found[1])
        if not step or not any("/" in metric[1] or not in_sample for metric in _TRAINING_METRIC.finditer(message)):
            return False
        lengths = dict(_MEAN_LENGTH.findall(message))
        if step != self.steps and lengths.keys() == {"prompt", "response"}:
            self._prompt_total += float(lengths["prompt"])
            self._response_total += float(lengths["response"])
            self._steps_with_lengths += 1
        self.restarted |= step < self.steps
        self.steps = step
        self._traceback = self._host_out_of_memory = self._finished = False
        if not self._out_of_memory:
            self._stage_of_process = {}
        return True

    def _read_event(self, line: _Line) -> None:
        message = line.message[:_LONGEST_MESSAGE].lstrip("'\"(")  # VERL prints its last line with pprint
        if total := _TOTAL_STEPS.match(message) or _TOTAL_STEPS.search(line.prefixes):
            self._total_steps = int(total[1])
        self._finished |= message.startswith("Final validation metrics")
        self._traceback |= message.startswith("Traceback (most recent call last)") and not self._stopped
        self._follow_traceback(line.process, message)
        if line.is_out_of_memory:
            self._out_of_memory = True
            self._out_of_memory_stage = self._out_of_memory_stage or self._stage_of(line)
        elif _HOST_MEMORY.match(message):
            self._host_out_of_memory = True

    def _follow_traceback(self, process: str, message: str) -> None:
        """Lines of different processes interleave, so each process's innermost method is kept apart."""
        stages = [_STAGE_OF_METHOD[name] for name in _METHOD.findall(message)]
        if self._stage_of_process.get(process) == "generation" and any(frame in message for frame in _SYNC_FRAMES):
            stages.append("weight_sync")
        if stages:
            self._stage_of_process |= {process: stages[-1], None: stages[-1]}

    def _stage_of(self, error: _Line) -> str | None:
        message = error.message[:_LONGEST_MESSAGE]
        if _NO_ROOM_TO_START.search(message):
            return "vllm_start"
        is_waking = "cumem_allocator" in message or "cudaError error" in message  # the engines' own allocators
        return "weight_sync" if is_waking else self._stage_of_process.get(error.process)

    def status(self, exit_code: int | None, steps_asked: int | None = None) -> Status:
        """How the run stands; `exit_code` is None while it runs. `steps_asked` is the config's total, if it has one."""
        if self._out_of_memory or self._is_hanging_on_error():
            return Status.OUT_OF_MEMORY
        total = max(self._total_steps, steps_asked or 0)
        reached_end = self._finished or (self.steps >= total if total else not (self._traceback or self._stopped))
        has_failed = self._job_failed or (self._host_out_of_memory and not self._finished)
        if exit_code == 0 and self.steps and reached_end and not has_failed:
            return Status.COMPLETED
        if exit_code is not None and any(self._samples.values()):  # the sample never ended, so that was none of it
            return Status.OUT_OF_MEMORY
        if has_failed:
            return Status.OTHER_FAILURE
        if exit_code is None or self._stopped or exit_code - 128 in SIGNALS or exit_code == signal.SIGTERM:
            return Status.UNFINISHED  # Ray's driver exits with the number of the signal itself
        return Status.OTHER_FAILURE if exit_code or self._traceback else Status.UNFINISHED

    def _is_hanging_on_error(self) -> bool:
        """A run may hang before it ends the line."""
        lines = {stream: _parse(text[: 2 * _LONGEST_MESSAGE]) for stream, text in self._unended.items()}
        return any(line.is_out_of_memory and (key, line.process) not in self._samples for key, line in lines.items())

    @property
    def failing_stage(self) -> str | None:
        """The stage of the process that ran out of memory, or else the last that any traceback named."""
        return self._out_of_memory_stage or self._stage_of_process.get(None)

    @property
    def mean_lengths(self) -> tuple[float, float] | tuple[None, None]:
        """Prompt plus response, and the response alone, as means over the steps that logged both."""
        if not (count := self._steps_with_lengths):
            return None, None
        return round((self._prompt_total + self._response_total) / count, 3), round(self._response_total / count, 3)


def _lines_with_cues(text: bytes) -> list[bytes]:
    lowered, ends = text.lower(), {}
    for cue in _CUES:
        place = 0
        while (found := lowered.find(cue, place)) >= 0:
            place = text.find(b"\n", found) + 1 or len(text)
            ends[text.rfind(b"\n", 0, found) + 1] = place
    return [text[start:end] for start, end in sorted(ends.items())]
