"""A record: what is known of one run, as a JSON file. It is read without a GPU library or Hydra."""

import re
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import msgspec

from rlvrambench.errors import RlvrambenchError
from rlvrambench.files.reading import read_json_object, shown
from rlvrambench.lab.verl import keys
from rlvrambench.lab.verl.privacy import WITHHELD
from rlvrambench.lab.verl.unmodelled import plain_value
from rlvrambench.states import margin_limit
from rlvrambench.suite.models import COLUMNS, SHAPES, Model, complete
from rlvrambench.text import plural, printable

NO_CONFIG = "No config was found, so it is not known what ran. Pass --config FILE if Hydra saves none on this machine."
NO_STEP = "No training step was seen. VERL prints its steps only if trainer.logger includes console."
NO_UPDATE = f"The actor was never updated, since the run ended before the step of {keys.WARMUP}."
NO_ANSWER = "A GPU stopped answering, so the peak may have been missed."

# With these problems the true peak can only have been higher. With any other, it may not be this run's.
_ONLY_HIDES_MEMORY = re.compile(
    "|".join([*map(re.escape, (NO_STEP, NO_UPDATE, NO_ANSWER)), r"The run used \d+ nodes", "The recorder met a fault"])
)

_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**53)]
_Amount = _Count | Annotated[float, msgspec.Meta(ge=0, lt=2**53)]
_Size = Annotated[int, msgspec.Meta(ge=1, lt=2**53)]


class Status(StrEnum):
    """How a run ended."""

    COMPLETED = "completed"
    OUT_OF_MEMORY = "out_of_memory"
    OTHER_FAILURE = "other_failure"
    UNFINISHED = "unfinished"


class Record(msgspec.Struct, frozen=True):
    """One run. docs/lab/recording.md says what each field holds. Those with a default are not in every record."""

    format_version: Annotated[int, msgspec.Meta(ge=1, le=1)]
    status: Status
    peak_mib: _Amount | None
    device_capacity_mib: _Amount | None
    accelerator: str | None
    gpu_count: _Count | None
    steps: _Count
    mean_tokens: _Amount | None
    failing_stage: str | None
    config: dict[str, Any] | None
    problems: list[str]
    mean_response_tokens: _Amount | None = None
    model: dict[str, _Size | bool | None] | None = None

    @property
    def counts_against(self) -> bool:
        """Whether the run was seen not to fit, however it ended."""
        passed_limit = (self.peak_mib or 0) > margin_limit(float(self.device_capacity_mib or "inf"))
        return self.status is Status.OUT_OF_MEMORY or passed_limit

    @property
    def has_outcome(self) -> bool:
        """Whether the run showed that it fits, or that it does not."""
        return self.status is Status.COMPLETED or self.counts_against

    @property
    def actor_updates(self) -> int:
        """The steps in which the actor was updated."""
        return max(self.steps - max((configured(self.config, keys.WARMUP) or 0) - 1, 0), 0)

    def doubts(self) -> list[str]:
        """The problems that keep its outcome from being trusted."""
        problems = self.problems + [problem for problem in self.evident_problems() if problem not in self.problems]
        return [problem for problem in problems if not (self.counts_against and _ONLY_HIDES_MEMORY.match(problem))]

    def evident_problems(self) -> list[str]:
        """The problems that follow from the other fields, whoever wrote them."""
        problems = [NO_CONFIG] if not self.config else []
        needed = [name for name, key in keys.KEYS.items() if key.kind or name == keys.MODEL]
        if unknown := [name for name in needed if str((self.config or {}).get(name)).endswith(WITHHELD)]:
            problems.append(
                f"The config takes {', '.join(unknown)} from the environment or the like, which is not read. "
                "Give the value itself, or pass --config FILE."
            )
        nodes, gpus_per_node = configured(self.config, keys.NODES), configured(self.config, keys.GPUS)
        if nodes and nodes > 1:
            problems.append(f"The run used {nodes} nodes, and only one of them was measured.")
        if self.steps and not self.actor_updates:
            problems.append(NO_UPDATE)
        if not (self.gpu_count and self.device_capacity_mib):
            return [*problems, "No GPU is known to have been used."]
        if gpus_per_node and gpus_per_node != self.gpu_count:
            problems.append(
                f"Memory rose on {plural(self.gpu_count, 'GPU')}, but the config asks for {gpus_per_node}, "
                "so the peak or the config may be another job's."
            )
        if self.peak_mib and self.peak_mib > self.device_capacity_mib:
            problems.append("The peak is above the GPU's capacity.")
        if self.status is Status.COMPLETED and not (self.peak_mib and self.steps):
            problems.append("The run is said to have completed, but has no peak or took no training step.")
        return problems

    def known_model(self, name: str) -> Model | None:
        """The model that it stores, under this name."""
        if not self.model:
            return None
        shape = complete({column: value for column, value in self.model.items() if value is not None})
        source = f"The shapes of {printable(name)} are from its record."
        longest, caps_logits = self.model.get("max_position_embeddings"), bool(self.model.get("caps_logits"))
        return Model(name, shape, longest, "config", source, caps_logits=caps_logits)


def stored_shapes(model: Model) -> dict[str, Any]:
    """A model as a record holds it."""
    shape = {name: model.shape[name] for name in COLUMNS}
    return shape | {"max_position_embeddings": model.max_position_embeddings, "caps_logits": model.caps_logits}


def configured(config: Mapping[str, Any] | None, key: str) -> int | None:
    """A key's value in a config, if that is a whole number."""
    value = plain_value((config or {}).get(key))
    return int(value) if isinstance(value, float) and value.is_integer() else None


def record_paths(folder: Path) -> list[Path]:
    """The regular JSON files directly in a folder, by name, without hidden ones such as macOS adds to a copy."""
    paths = sorted(path for path in folder.glob("*.json") if path.is_file() and not path.name.startswith("."))
    if not paths:
        raise RlvrambenchError(f"{shown(folder)} holds no records, which are the *.json files that `record` writes")
    return paths


def read_record(path: Path) -> Record:
    """One record, with every key checked. Keys that another tool has added are passed over."""
    document = read_json_object(path)
    try:
        record = msgspec.convert(document, Record, strict=False)
        if lacking := [name for name in SHAPES if record.model and not record.model.get(name)]:
            raise msgspec.ValidationError(f"model lacks {lacking[0]}")
    except msgspec.ValidationError as error:
        why = printable(str(error).replace("`$.", "`"))[:300]
        raise RlvrambenchError(f"{shown(path)} is not a sound record: {why}. Mend it, or move it elsewhere.") from None
    # Release 0.3.0, whose records lack this key, called a run completed without counting its steps.
    ended_early = "mean_response_tokens" not in document and record.steps < (configured(record.config, keys.STEPS) or 0)
    is_unproven = ended_early and record.status is Status.COMPLETED
    return msgspec.structs.replace(record, status=Status.UNFINISHED) if is_unproven else record
