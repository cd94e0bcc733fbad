"""What `sync=16` costs in accuracy and saves in bytes, against `sync=step` at equal drawings.

    unshare -rn sh -c 'ip link set lo up && python -m benchmarks.local_steps [WORKERS] [SEEDS]'

It counts all traffic on loopback, Ray's too, so it needs a network namespace of its own.
"""

import sys
from pathlib import Path
from statistics import median

import psutil

from benchmarks.common import prepare_real, result_of, scratch

DRAWINGS = 1 << 18
BATCH_OF_A_WORKER = 256
SYNCS = ("step", 16)


def loopback_bytes() -> int:
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def train(data: Path, workers: int, sync: str | int, seed: int) -> tuple[float, int]:
    """Return the validation top-1, and the bytes that were sent."""
    batch = workers * BATCH_OF_A_WORKER
    flags = ["--workers", workers, "--cpus-per-worker", 0.25, "--storage", data.parent]
    flags += ["--recipe", "quick", "--batch-size", batch, "--steps", DRAWINGS // batch]
    flags += ["--seed", seed, "--set", "validations=1", "--set", f"sync={sync}"]
    if sync == "step":
        flags += ["--set", "sync_bits=32"]
    before = loopback_bytes()
    run = result_of("train", data, *flags)
    return run["metrics"]["top1"], loopback_bytes() - before


def main(workers: int = 4, seeds: int = 3) -> None:
    runs: dict[str | int, list[tuple[float, int]]] = {sync: [] for sync in SYNCS}
    with scratch() as folder:
        data = prepare_real(folder / "dataset")
        for seed in range(seeds):
            for sync in SYNCS:
                top1, sent = train(data, workers, sync, seed)
                print(f"seed {seed}, sync={sync}: {top1:.4f}, {sent / 1e6:,.0f} MB", flush=True)
                runs[sync].append((top1, sent))
    for sync, results in runs.items():
        top1, sent = map(median, zip(*results, strict=True))
        print(f"{workers} workers, sync={sync}: median {top1:.4f}, {sent / 1e6:,.0f} MB")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
