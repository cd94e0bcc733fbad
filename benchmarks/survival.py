"""One long run with a killed worker: time to recover, the cost of checkpoints, and memory.

The run is also the test of accuracy for the recipe `thorough`. The argument is its length in
minutes, 30 by default.
"""

import json
import os
import signal
import sys
import time

import numpy as np
import psutil

from benchmarks import accuracy
from benchmarks.common import prepare_real, scratch, sketchray
from trainers.runs.records import WorkerReport
from trainers.runs.run import Attempt, Run
from trainers.storage import Location


def wait_for_a_step(attempt: Attempt, workers: int = 2) -> list[WorkerReport]:
    while len(reports := attempt.reports(workers)) < workers or reports[0].loss is None:
        time.sleep(0.1)
    return reports


def main() -> None:
    minutes = sys.argv[1] if len(sys.argv) > 1 else "30"
    with scratch() as folder:
        data, run = prepare_real(folder / "dataset"), Run.named(Location.of(folder), "run")
        started = time.perf_counter()
        flags = ("--name", "run", "--workers", 2, "--minutes", minutes, "--storage", folder)
        process = sketchray("train", data, "--recipe", "thorough", "--batch-size", 1024, *flags)
        victim = wait_for_a_step(Attempt(run, 1))[1]
        cold = time.perf_counter() - started

        os.kill(victim.process.pid, signal.SIGKILL)
        started = time.perf_counter()
        workers = wait_for_a_step(Attempt(run, 2))
        recovery = time.perf_counter() - started
        print(
            f"kill to next step {recovery:.1f} s: {recovery / cold:.2f} of a cold start", flush=True
        )

        watched = {"driver": process.pid} | {f"worker {w.rank}": w.process.pid for w in workers}
        samples = []
        while run.summary().progress < 0.99 and process.poll() is None:
            samples.append(
                [psutil.Process(pid).memory_info().rss / 1e6 for pid in watched.values()]
            )
            time.sleep(5)
        summary = json.loads(process.communicate()[0])
        accuracy.report(folder, summary)

    for name, series in zip(watched, np.transpose(samples), strict=True):
        sixths = " ".join(f"{np.median(part):.0f}" for part in np.array_split(series, 6))
        print(f"{name}: MB in each sixth of the run: {sixths}")
    seconds = summary["per_worker"][0]["seconds"]
    print(f"checkpoints take {seconds['checkpoint'] / sum(seconds.values()):.2%} of the run")
    print(f"{summary['restarts']} restart")


if __name__ == "__main__":
    main()
