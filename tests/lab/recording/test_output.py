import itertools
import random
import tracemalloc

import pytest

from rlvrambench.lab.recording.output import TrainingLog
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


def after(*lines):
    progress = TrainingLog()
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
        ([step(1)], 15, "unfinished"),
        ([step(1), FINISHED, TRACEBACK, "EngineDeadError"], 0, "completed"),
        ([step(1), TRACEBACK, HOST, step(2)], 0, "completed"),
        ([RUNNER + "Total training steps: 100", step(1)], 0, "unfinished"),
        (["INFO:2026-01-12 09:30:15,120:Total training steps: 100", step(1)], 0, "unfinished"),
        ([RUNNER + "Training Progress:   1%|\u2588 | 1/100 [00:30<49:30, 30.00s/it]", step(1)], 0, "unfinished"),
        ([RUNNER + "Total training steps: 100", step(99), FINISHED], 0, "completed"),
        ([RUNNER + "Total training steps: 2", step(1), step(2)], 0, "completed"),
        (["Total training steps: 2", step(1), "[response] Final validation metrics: none"], 0, "unfinished"),
        ([step(1), TRACEBACK, OOM, step(2), FINISHED], 0, "out_of_memory"),
        ([step(1), FINISHED, OOM], 0, "out_of_memory"),
        ([OOM, step(1), FAILED, "KeyError"], 1, "out_of_memory"),
        ([step(1), "[response] a sample without a score", OOM], 1, "out_of_memory"),
        ([RUNNER + "[response] so", "(WorkerDict pid=7) " + OOM, RUNNER + "[score] 1"], None, "out_of_memory"),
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


def test_the_configs_total_counts_too():
    assert [after(step(1)).status(0, total) for total in (1, 100, None)] == ["completed", "unfinished", "completed"]


@pytest.mark.parametrize(
    "lines",
    [
        [f"[prompt] Why do I get {OOM}?"],
        [f"[response] {OOM}"],
        ["[prompt] Fix this:", TRACEBACK, OOM, "[response] You got", OOM, "[ground_truth] 4", "[score] 0.0"],
        ["[response] It ends in", "ValueError: No available memory for the cache blocks.", HOST, "[score] 0.0"],
        [f"Sample 3: the user saw {OOM}"],
        [f'{{"output": "{OOM}"}}'],
        ["INFO 01-12 09:30:15 [runner.py:1] If you hit CUDA out of memory, lower gpu_memory_utilization."],
        ["WARNING: CUDA out of memory errors can be avoided with a smaller batch"],
        ["ERROR: bad share. Lower it to avoid CUDA out of memory errors"],
        ["UserWarning: a large batch may cause CUDA out of memory"],
        ["    except torch.cuda.OutOfMemoryError:"],
        ["+ echo 'retry on CUDA out of memory'"],
    ],
)
@pytest.mark.parametrize("prefix", ["", RUNNER])
def test_text_that_only_mentions_the_error_is_none(lines, prefix):
    log = after(step(1, prefix=prefix), *(prefix + line for line in lines))
    assert [log.status(code) for code in (None, 0, 1)] == ["unfinished", "completed", "other_failure"]


def test_a_steps_line_of_72_kb_is_read():
    metrics = "".join(f" - val-aux/source{number}/reward/mean@1:0.5" for number in range(2000))
    text, log = f"{step(7)}{metrics}\n".encode(), TrainingLog()
    for start in range(0, len(text), 4096):
        log.read(1, text[start : start + 4096])
    assert len(text) > 72_000 and (log.steps, log.mean_lengths) == (7, (400.5, 300.5))


@pytest.mark.parametrize(
    ("lines", "stage"),
    [
        (["HIP out of memory. Tried to allocate 2 GiB"], None),
        (["ValueError: No available memory for the cache blocks."], "vllm_start"),
        (["RuntimeError: Not enough memory. Please try to increase --mem-fraction-static."], "vllm_start"),
        (["[torch_memory_saver.cpp] cudaError error: 2 (out of memory) file=csrc/core.cpp"], "weight_sync"),
        (["RuntimeError: CUDA driver error: out of memory"], None),
        (["torch.AcceleratorError: CUDA error: out of memory"], None),
        (["[rank3]: RuntimeError: cuDNN error: CUDNN_STATUS_ALLOC_FAILED"], None),
        (["0: RuntimeError: CUDA error: HIPBLAS_STATUS_ALLOC_FAILED when calling `hipblasCreate(handle)`"], None),
        (["RuntimeError: CUDA_ERROR_OUT_OF_MEMORY"], None),
        (["cupy.cuda.runtime.CUDARuntimeError: cudaErrorMemoryAllocation"], None),
        (["hipErrorOutOfMemory"], None),
        ([":0:rocdevice.cpp :2875: 12 us: Callback: Aborting with error : HSA_STATUS_ERROR_OUT_OF_RESOURCES"], None),
        (["node1:88:90 [0] include/alloc.h:123 NCCL WARN Cuda failure 2 'out of memory'"], None),
        (["Failed to CUDA calloc 10485760 bytes"], None),
        (["  what():  CUDA error: out of memory"], None),
        ([f"{RUNNER}(EngineCore_DP0 pid=5) ERROR 01-12 09:30:15 [core.py:842] {OOM}. If it is large, try"], None),
        (["[2026-01-12 09:30:15][ERROR] the worker died: CUDA out of memory"], None),
        ([f"Training Progress: 1%| | 1/9 [00:30<04:00, 30.00s/it]{RUNNER}{OOM}"], None),
        ([method("critic_train_mini_batch"), OOM], "actor_update"),
        ([method("critic_infer_batch"), OOM], "log_probs"),
        (["ray::vLLMHttpServer.generate() (pid=4)", OOM], "generation"),
        (["Free memory (9/40 GiB) on startup is less than desired GPU memory utilization"], "vllm_start"),
        (["ValueError: 2 GiB KV cache is needed, which is larger than the available KV cache memory"], "vllm_start"),
        (
            ["ValueError: max seq len (9) is larger than the maximum number of tokens that can be stored in KV cache"],
            "vllm_start",
        ),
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
        ([method("update_actor"), OOM, step(1), OOM], "actor_update"),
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
        progress, cuts = TrainingLog(), sorted(random.Random(seed).sample(range(len(text)), seed * 10))
        for start, end in itertools.pairwise([0, *cuts, len(text)]):
            progress.read(1, text[start:end])
        assert (progress.steps, progress.restarted) == (43, False)
        assert progress.mean_lengths == ((400.5 + 750) / 2, (300.5 + 600) / 2)


def test_steps_that_start_again_are_noticed():
    assert after(step(1), step(2), step(1)).restarted


def test_a_message_counts_before_its_line_ends_and_a_long_line_is_not_kept():
    progress, filler = TrainingLog(), b"x" * 2**16
    tracemalloc.start()
    for chunk in [b"CUDA out of", b" memory. ", *[filler] * 200]:
        progress.read(1, chunk)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert progress.status(None) == "out_of_memory" and peak < 3 * 2**20
