"""One worker against a bare process, two workers against one, and `profile` against real runs.

The set-ups take turns, because a shared machine's speed drifts. The argument is how many rounds.
"""

import os
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import psutil

from benchmarks.common import prepare_real, result_of, scratch, sketchray
from benchmarks.survival import wait_for_a_step
from trainers.runs.run import Attempt, Run
from trainers.storage import Location

SECONDS, BATCH_SIZE = 15, 2048


def bare(data: Path) -> float:
    script = ["-m", "benchmarks.bare", str(data), str(SECONDS), f"batch_size={BATCH_SIZE}"]
    return float(subprocess.check_output([sys.executable, *script], stderr=subprocess.DEVNULL))


def real_run(data: Path, name: str, workers: int, pinned: bool) -> tuple[float, float]:
    """Drawings a second, and the seconds from the command to the first step."""
    run, started = Run.named(Location.of(data.parent), name), time.perf_counter()
    process = sketchray(
        "train", data, "--name", name, "--storage", data.parent, "--minutes", SECONDS / 60,
        "--workers", workers, "--cpus-per-worker", 1, "--batch-size", BATCH_SIZE,
        "--set", "validations=1",
    )  # fmt: skip
    reports = wait_for_a_step(Attempt(run, 1), workers)
    startup = time.perf_counter() - started
    for core, report in zip(sorted(os.sched_getaffinity(0)), reports * pinned, strict=False):
        for thread in psutil.Process(report.process.pid).threads():
            os.sched_setaffinity(thread.id, {core})
    process.communicate()
    return run.summary().samples_per_s or 0, startup


def main() -> None:
    speeds, startups = defaultdict[str, list[float]](list), defaultdict[int, list[float]](list)
    with scratch() as folder:
        data = prepare_real(folder / "dataset")
        for turn in range(int(sys.argv[1]) if len(sys.argv) > 1 else 3):
            speeds["bare"].append(bare(data))
            for pinned in (False, True):
                for workers in (1, 2):
                    name = f"{workers}{'-pinned' * pinned}"
                    speed, startup = real_run(data, f"{name}-{turn}", workers, pinned)
                    speeds[name].append(speed)
                    startups[workers].append(startup)
            counts = ("--worker-counts", "1,2", "--batch-sizes", BATCH_SIZE, "--storage", folder)
            for setup in result_of("profile", data, *counts)["setups"][:2]:
                speeds[f"profile-{setup['workers']}"].append(setup["samples_per_s"])
            print({name: round(values[-1]) for name, values in speeds.items()}, flush=True)

    rate = {name: median(values) for name, values in speeds.items()}
    print({name: round(value) for name, value in rate.items()})
    for one, other in [
        ("1", "bare"),
        ("2", "1"),
        ("2-pinned", "1-pinned"),
        ("profile-1", "1"),
        ("profile-2", "2"),
    ]:
        print(f"{one} / {other} = {rate[one] / rate[other]:.2f}")
    for workers, seconds in startups.items():
        print(f"first step of {workers}: {median(seconds):.1f} s, at most {max(seconds):.1f}")


if __name__ == "__main__":
    main()
