"""A real Hydra program that takes a stand-in's GPU memory and prints what VERL prints.

ENDING is `stopped`, `waiting` (for the end of its input) or one of `ENDINGS`. PEAK_MIB is the peak, which lasts 300 ms.
"""

import logging.config
import os
import sys
import time
from pathlib import Path

import hydra

RUNNER = "\x1b[36m(TaskRunner pid=123)\x1b[0m "
GPU_ERROR = (
    "\x1b[36mray::TaskRunner.run()\x1b[39m (pid=123, ip=10.0.0.1)\n"
    "ray.exceptions.RayTaskError(OutOfMemoryError): \x1b[36mray::WorkerDict.actor_rollout_update_actor()\x1b[39m\n"
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 4.64 GiB."
)
HOST_ERROR = "ray.exceptions.OutOfMemoryError: Task was killed due to the node running low on memory."
ENDINGS = {"completed": None, "out_of_memory": GPU_ERROR, "host_memory": HOST_ERROR, "bug": "no such column"}


def use(gpu_count, mib):
    for path in (Path(os.environ["STAND_IN_GPUS"], str(index)) for index in range(gpu_count)):
        path.with_suffix(".new").write_text(f"{mib} {path.read_text().split(maxsplit=1)[1]}")
        path.with_suffix(".new").replace(path)


@hydra.main(config_path=".", config_name="trainer", version_base=None)
def main(config):
    logging.config.dictConfig({"version": 1})  # as importing vLLM does, which closes the job's log
    ending, gpu_count = os.environ.get("ENDING", "completed"), config.trainer.n_gpus_per_node
    if ending == "waiting":
        print("waiting", flush=True)
        sys.exit(sys.stdin.read() or 0)
    use(gpu_count, 10000)
    print(f"{RUNNER}step:0 - val-core/openai/gsm8k/reward/mean@1:0.02")
    time.sleep(0.2)
    use(gpu_count, os.environ.get("PEAK_MIB", 30000))
    time.sleep(0.3)
    use(gpu_count, 10000)
    is_forced = config.actor_rollout_ref.rollout.get("ignore_eos")
    for step in (1, 2):
        response = config.data.max_response_length if is_forced else 100 * step
        print(f"{RUNNER}Training Progress: {step}/2 [00:30<00:30, 30.00s/it]\r", end="", file=sys.stderr)
        print(
            f"{RUNNER}step:{step} - actor/entropy:0.3 - response_length/mean:np.float64({response}.0) - "
            "response_length_non_aborted/mean:999.0 - prompt_length/mean:100.5 - timing_s/step:30 - perf/mfu:0.1"
        )
    use(gpu_count, 500)
    if ending == "stopped":
        sys.exit(143)
    if ENDINGS[ending]:
        raise RuntimeError(ENDINGS[ending])
    print(f"{RUNNER}'Final validation metrics: None'")


if __name__ == "__main__":
    main()
