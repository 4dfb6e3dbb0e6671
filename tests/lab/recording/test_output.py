import itertools
import random
import tracemalloc

import pytest

from rlvrambench.lab.recording import output
from rlvrambench.lab.recording.output import Progress
from rlvrambench.predictors.builtin.stage_model_2 import STAGES

RUNNER = "\x1b[36m(TaskRunner pid=123)\x1b[0m "
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 4.64 GiB"
FAILED = "Error executing job with overrides: ['trainer.nnodes=1']"
TRACEBACK = "Traceback (most recent call last):"
FINISHED = RUNNER + "'Final validation metrics: None'"
HOST = "ray.exceptions.OutOfMemoryError: Task was killed due to the node running low on memory."


def step(number, prompt="100.0", response="np.float64(300.5)", prefix=RUNNER):
    return (
        f"{prefix}step:{number} - training/global_step:77 - response_length_non_aborted/mean:999.0 - "
        f"response_length/mean:{response} - prompt_length/mean:{prompt} - timing_s/step:88 - perf/mfu:0.1"
    )


def method(name, prefix=""):
    return f"{prefix}ray.exceptions.RayTaskError(OutOfMemoryError): \x1b[36mray::WorkerDict.{name}()\x1b[39m (pid=9)"


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Lines come a second apart."""
    monkeypatch.setattr(output, "monotonic", itertools.count().__next__)


def after(*lines):
    progress = Progress()
    progress.read(1, "\n".join([*lines, ""]).encode())
    return progress


@pytest.mark.parametrize(
    ("lines", "exit_code", "status"),
    [
        ([step(1)], 0, "completed"),
        ([step(1)], None, "unfinished"),
        ([], 0, "unfinished"),
        ([step(0), FINISHED], 0, "unfinished"),
        ([step(1)], 143, "unfinished"),
        ([step(1), TRACEBACK, "KeyboardInterrupt"], 130, "unfinished"),
        ([step(1)], 1, "other_failure"),
        ([step(1)], 137, "other_failure"),
        ([step(1), FAILED], 0, "other_failure"),
        ([step(1), TRACEBACK, "KeyError"], 0, "other_failure"),
        ([step(1), HOST], None, "other_failure"),
        ([step(1), "State: OUT_OF_MEMORY"], 0, "other_failure"),
        ([step(1), FINISHED], 1, "other_failure"),
        ([step(1), FINISHED, TRACEBACK, "EngineDeadError", OOM], 0, "completed"),
        ([step(1), TRACEBACK, OOM, HOST, step(2)], 0, "completed"),
        ([OOM, step(1), FAILED, "KeyError"], 1, "other_failure"),
        ([step(1), OOM], None, "out_of_memory"),
        ([step(1), OOM], 137, "out_of_memory"),
        ([step(1), OOM], 143, "out_of_memory"),
        ([OOM, step(0)], 0, "out_of_memory"),
        ([FAILED, OOM, step(1), step(2)], 0, "out_of_memory"),  # the steps were flushed as Python exited
    ],
)
def test_status(lines, exit_code, status):
    assert after(*lines).status(exit_code) == status


def test_a_run_that_was_told_to_stop_is_unfinished_however_it_exits():
    progress = after(step(1))
    progress.stop()
    progress.read(1, f"{FAILED}\n{TRACEBACK}\n".encode())
    assert {progress.status(code) for code in (0, 1, 137)} == {"unfinished"}


@pytest.mark.parametrize("order", [1, -1])
def test_the_exit_code_decides_between_two_streams_that_speak_at_once(monkeypatch, order):
    monkeypatch.setattr(output, "monotonic", itertools.count(step=0.001).__next__)
    progress = Progress()
    for stream, line in [(1, step(1)), (2, OOM)][::order]:
        progress.read(stream, f"{line}\n".encode())
    assert [progress.status(code) for code in (None, 1, 0)] == ["out_of_memory", "out_of_memory", "completed"]


@pytest.mark.parametrize(
    ("lines", "stage"),
    [
        (["HIP out of memory. Tried to allocate 2 GiB"], None),
        (["ValueError: No available memory for the cache blocks."], "vllm_start"),
        (["Free memory (9/40 GiB) on startup is less than desired GPU memory utilization"], "vllm_start"),
        (["2 GiB KV cache is needed, which is larger than the available KV cache memory"], "vllm_start"),
        (["max seq len (9) is larger than the maximum number of tokens that can be stored in KV cache"], "vllm_start"),
        (["RuntimeError: CUDA out of memory occurred when warming up sampler"], "vllm_start"),
        (["RuntimeError: HIP error: out of memory"], None),
        (["NCCL WARN Cuda failure 'out of memory'"], None),
        (["RuntimeError: Triton Error [CUDA]: out of memory"], None),
        (["CUDA Error: out of memory at /vllm/csrc/cumem_allocator.cpp:62"], "weight_sync"),
        (["ray::TaskRunner.run()", method("actor_rollout_update_actor"), OOM], "actor_update"),
        ([method("critic_update_critic"), "CUBLAS_STATUS_ALLOC_FAILED"], "actor_update"),
        ([method("actor_rollout_compute_log_prob"), "CUDA error: out of memory"], "log_probs"),
        ([method("ref_compute_ref_log_prob"), OOM], "log_probs"),
        ([method("actor_rollout_ref_update_weights"), "Cuda failure 2 'out of memory'"], "weight_sync"),
        ([method("generate_sequences"), method("wake_up"), OOM], "weight_sync"),
        ([method("actor_rollout_generate_sequences"), OOM], "generation"),
        ([method("generate_sequences"), '  File "fsdp_vllm.py", line 85, in __enter__', OOM], "weight_sync"),
        ([method("update_actor"), '  File "contextlib.py", line 137, in __enter__', OOM], "actor_update"),
        ([method("update_weights"), "ray::vLLMHttpServer.collective_rpc()", OOM], "weight_sync"),
        ([method("actor_rollout_init_model"), OOM], None),
        ([method("update_actor", RUNNER), method("wake_up", "(Other pid=7) "), RUNNER + OOM], "actor_update"),
        ([method("update_actor"), OOM, "(WorkerDict pid=7) " + OOM], "actor_update"),
        (["(WorkerDict pid=7) " + OOM, FAILED, method("update_actor"), "a library's error"], "actor_update"),
        ([method("update_actor"), OOM, step(1), OOM], None),
    ],
)
def test_each_message_of_a_full_gpu_is_known_with_its_stage(lines, stage):
    progress = after(*lines)
    assert (progress.status(1), progress.failing_stage) == ("out_of_memory", stage)
    assert stage in (*STAGES, None)


def test_steps_and_lengths_are_read_however_the_output_is_cut():
    lines = [
        step(0, prompt="5000"),
        f"{RUNNER}step:40 - val-core/gsm8k/reward/mean@1:0.5",
        "Training: 1%|\u2588| 1/9 [00:30<04:00, 30.00s/it]" + step(41, prefix="(Any pid=1, ip=10.0.0.1) (In pid=2) "),
        step(41) + " [repeated 2x across cluster]",
        "50%\r" + step(42, prompt="np.float32(1.5e+02)", response="600", prefix="") + "\r",
        step(43, response="nan"),
        f"{RUNNER}step:44 - add the two numbers",
        f"{RUNNER}[response] step:45 - total:12",
    ]
    text = b"\xff\0\n" + "\n".join([*lines, ""]).encode()
    for seed in range(20):
        progress, cuts = Progress(), sorted(random.Random(seed).sample(range(len(text)), seed * 10))
        for start, end in itertools.pairwise([0, *cuts, len(text)]):
            progress.read(1, text[start:end])
        assert (progress.steps, progress.mean_tokens, progress.restarted) == (43, (400.5 + 750) / 2, False)


def test_steps_that_start_again_are_noticed():
    assert after(step(1), step(2), step(1)).restarted


def test_a_message_counts_before_its_line_ends_and_a_long_line_is_not_kept():
    progress, filler = Progress(), b"x" * 2**16
    tracemalloc.start()
    for chunk in [*[filler] * 100, b"CUDA out of", b" memory", *[filler] * 100]:
        progress.read(1, chunk)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert progress.status(None) == "out_of_memory" and peak < 2**20
