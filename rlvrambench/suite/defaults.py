"""What a predictor is told where a configuration column is blank or absent: what the baselines assume."""

import numpy as np
import pandas as pd

from rlvrambench.states import DEFAULT_MARGIN_MIB, Floats
from rlvrambench.suite.columns import CAPACITY, CONFIG_KINDS, DEFAULTS, FULL, FURTHER, LORA, MARGIN_LIMIT
from rlvrambench.suite.frames import narrow


def with_defaults(configurations: pd.DataFrame) -> pd.DataFrame:
    """Fill in the optional columns, as docs/suites.md lists them.

    Args:
        configurations: A suite's table, typed. It is not changed.

    Returns:
        A copy with every column that the bundled suites share, unless nothing can be assumed of it. One of the
        FURTHER columns is filled only if the table has it.
    """
    frame = configurations.copy()
    _fill_names(frame)
    if "lora_rank" in frame:
        _fill(frame, "lora_rank", np.where(frame["adaptation"].map(str.casefold) == FULL, 0, np.nan))
    for name, default in DEFAULTS.items():
        if name in frame or name not in FURTHER:
            _fill(frame, name, default)
    if "gpu_count" in frame:
        _fill(frame, "gpu_count", 1)
    _fill(frame, MARGIN_LIMIT, _numbers(frame, CAPACITY) - DEFAULT_MARGIN_MIB)
    _fill_lengths(frame)
    _fill_batches(frame)
    return frame


def _fill_names(frame: pd.DataFrame) -> None:
    """Text columns that are absent. A blank cell among filled ones stays blank, as it may mean 'another'."""
    names = {
        "model_family": frame.get("model_id", ""),
        "workload_id": "",
        "algorithm": "GRPO",
        "adaptation": np.where(_numbers(frame, "lora_rank") == 0, FULL, LORA).astype(object),
        "accelerator": "",
    }
    for name, value in names.items():
        if name not in frame:
            frame[name] = value
    if "model_dtype" in frame:
        frame["model_dtype"] = frame["model_dtype"].replace("", "fp32")


def _fill_lengths(frame: pd.DataFrame) -> None:
    """The two caps add up to max_model_len. Where both are blank, each is half of it."""
    longest = _numbers(frame, "max_model_len")
    response = _numbers(frame, "max_response_length")
    prompt = np.where(np.isnan(response), np.ceil(longest / 2), longest - response)
    _fill(frame, "max_prompt_length", np.where(prompt > 0, prompt, np.nan))
    rest = longest - _numbers(frame, "max_prompt_length")
    _fill(frame, "max_response_length", np.where(rest > 0, rest, np.nan))
    _fill(frame, "max_model_len", _sequence_cap(frame))


def _fill_batches(frame: pd.DataFrame) -> None:
    def sequences_within(budget: str) -> Floats:
        """Dynamic batching has no micro-batch. The nearest thing is how many full sequences fill its budget."""
        return np.asarray(np.ceil(_numbers(frame, budget) / _sequence_cap(frame)))

    _fill(frame, "actor_micro_batch", sequences_within("actor_max_tokens_per_gpu"))
    largest = actor = _numbers(frame, "actor_micro_batch")
    for name in ("rollout_logprob_micro_batch", "ref_logprob_micro_batch"):
        _fill(frame, name, sequences_within("logprob_max_tokens_per_gpu"))
        _fill(frame, name, actor)
        largest = np.maximum(largest, _numbers(frame, name))
    # The baselines assume that a step has enough prompts to fill every micro-batch.
    _fill(frame, "train_batch_size", largest * _numbers(frame, "gpu_count"))


def _sequence_cap(frame: pd.DataFrame) -> Floats:
    return _numbers(frame, "max_prompt_length") + _numbers(frame, "max_response_length")


def _numbers(frame: pd.DataFrame, name: str) -> Floats:
    """A column as floats: NaN where it is blank or absent, or is a suite's own text under that name."""
    if name in frame and pd.api.types.is_numeric_dtype(frame[name]):
        return frame[name].to_numpy(np.float64, na_value=np.nan)
    return np.full(len(frame), np.nan)


def _fill(frame: pd.DataFrame, name: str, fallback: Floats | float) -> None:
    """Put the fallback in a numeric column's blank cells. An absent column is added only if it gains a value."""
    kind = CONFIG_KINDS[name]
    if kind is None or (name in frame and not pd.api.types.is_numeric_dtype(frame[name])):
        return
    values = _numbers(frame, name)
    gains = np.isnan(values) & ~np.isnan(fallback)
    if gains.any():
        frame[name] = narrow(np.where(gains, fallback, values), kind)
