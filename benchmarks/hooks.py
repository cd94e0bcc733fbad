"""What each of the hooks into Ray's start-up gains: the time of a trivial worker group without it.

The argument is how many rounds.
"""

import subprocess
import sys
import time
from collections import defaultdict
from contextlib import nullcontext
from statistics import median
from typing import Any

from app.cluster import local, ray_compat
from app.cluster.worker_group import run_on_workers
from trainers.runs.records import Plan

STAND_INS: dict[str, Any] = {
    "no_autoscaler": nullcontext,
    "minimal_agent": nullcontext,
    "unused_callbacks": list,
    "leave_tensorflow_to_the_workers": lambda: None,
}


def run_a_group(without: str) -> None:
    if without in STAND_INS:
        setattr(ray_compat, without, STAND_INS[without])
    plan = Plan(
        workers=2, cpus_per_worker=1, gpus_per_worker=0, micro_batch_size=1, checkpoint=None
    )
    with local.private_ray(2, []):
        run_on_workers(int, plan)


def main(rounds: int) -> None:
    seconds = defaultdict[str, list[float]](list)
    for without in ["nothing", *STAND_INS] * rounds:
        started, command = time.perf_counter(), [sys.executable, "-m", "benchmarks.hooks", without]
        subprocess.run(command, capture_output=True, check=True)
        seconds[without].append(time.perf_counter() - started)
    for without, taken in seconds.items():
        ratio = median(taken) / median(seconds["nothing"])
        print(f"without {without}: {median(taken):.1f} s, {ratio:.2f} times")


if __name__ == "__main__":
    argument = sys.argv[1] if len(sys.argv) > 1 else "3"
    main(int(argument)) if argument.isdigit() else run_a_group(argument)
