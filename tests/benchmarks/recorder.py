"""The recorder's own CPU time and memory, while a command prints 1 GB or sits idle. It needs a C compiler.

    python tests/benchmarks/recorder.py [--megabytes 1000] [--idle-seconds 30]

The command reads the recorder's counters itself, before and after its work, so the recorder's start is left out.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parent.parent))

from lab.recording.stand_ins import RECORD, Nvidia, build_driver

PREFIX = "\x1b[36m(TaskRunner pid=123)\x1b[0m "
TEXT = PREFIX + "[response] Let us think step by step: 48 clips in April and half as many in May make 72."
METRICS = [
    *(f"actor/metric_{n}:0.123456789012345" for n in range(80)),
    "prompt_length/mean:99",
    "response_length/mean:9",
]
OUTPUTS = {
    "lines": TEXT.replace("[response] ", "") + "\n",
    "lines that each start a sample": TEXT + "\n",
    "one line": TEXT + " ",
    "step lines": f"{PREFIX}step:1 - {' - '.join(METRICS)}\n",
}


def work(case, amount, report):
    recorder = psutil.Process().parent()
    cpu, started = sum(recorder.cpu_times()[:2]), time.monotonic()
    if case == "idle":
        time.sleep(amount)
    else:
        megabyte = (OUTPUTS[case] * (10**6 // len(OUTPUTS[case]) + 1)).encode()
        for _ in range(amount):
            sys.stdout.buffer.write(megabyte)
        sys.stdout.flush()
    status = Path(f"/proc/{recorder.pid}/status").read_text()
    figures = {
        "start": cpu,
        "cpu": sum(recorder.cpu_times()[:2]) - cpu,
        "wall": time.monotonic() - started,
        "memory": int(status.split("VmHWM:")[1].split()[0]) / 1024,
    }
    Path(report).write_text(json.dumps(figures))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--idle-seconds", type=int, default=30)
    options = parser.parse_args()
    print("| The command | CPU to start, s | CPU after that, s | Wall, s | Peak memory, MiB |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        machine = Nvidia(build_driver(folder), folder / "gpus", count=8)
        for case, amount in {"idle": options.idle_seconds, **dict.fromkeys(OUTPUTS, options.megabytes)}.items():
            command = [sys.executable, __file__, "work", case, str(amount), folder / "report"]
            subprocess.run(
                [*RECORD, "--into", folder / "runs", "--", *command],
                env=machine.environment,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                check=True,
            )
            figures = json.loads((folder / "report").read_text())
            print(f"| {case} | " + "{start:.1f} | {cpu:.1f} | {wall:.1f} | {memory:.0f} |".format(**figures))


if __name__ == "__main__":
    if sys.argv[1:2] == ["work"]:
        work(sys.argv[2], int(sys.argv[3]), sys.argv[4])
    else:
        main()
