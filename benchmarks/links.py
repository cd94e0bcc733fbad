"""Two workers against one, over links of several speeds, beside `sync=step` and a stock loop.

    unshare -rn sh -c 'ip link set lo up && python -m benchmarks.links [MBIT]...'

It shapes loopback, so it needs a network namespace of its own. 0 is unshaped.
"""

import csv
import gzip
import json
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import mean

import numpy as np

from benchmarks.common import prepare_real, real_data, result_of, scratch, test_answers
from trainers.predictor import Predictor

SECONDS, SECONDS_FOR_SPEED_ALONE, BATCH_SIZE = 60, 15, 1024  # the batch that `auto` gives two


@contextmanager
def shaped(mbit: int) -> Iterator[None]:
    """Both directions share loopback's one queue, so it gets twice the rate."""
    if not mbit:
        yield
        return
    rate = ["tbf", "rate", f"{2 * mbit}mbit", "burst", "256kb", "latency", "400ms"]
    subprocess.run(["tc", "qdisc", "add", "dev", "lo", "root", *rate], check=True)
    try:
        yield
    finally:
        subprocess.run(["tc", "qdisc", "del", "dev", "lo", "root"], check=True)


def train(data: Path, workers: int, seconds: float, *flags: object) -> dict:
    size = ("--workers", workers, "--cpus-per-worker", 1, "--minutes", seconds / 60)
    return result_of("train", data, "--storage", data.parent, *size, *flags)


def stock(data: Path) -> float:
    command = ["-m", "benchmarks.stock_strategy", data, SECONDS_FOR_SPEED_ALONE, BATCH_SIZE]
    cluster = {"worker": ["127.0.0.1:23451", "127.0.0.1:23452"]}
    workers = [
        subprocess.Popen(
            [sys.executable, *map(str, command)],
            env=os.environ
            | {
                "TF_CONFIG": json.dumps(
                    {"cluster": cluster, "task": {"type": "worker", "index": rank}}
                )
            },
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        for rank in range(2)
    ]
    return mean(float(worker.communicate()[0]) for worker in workers)


def test_top1(run: dict) -> float:
    with gzip.open(real_data() / "test_simplified.csv.gz", "rt") as file:
        rows, answers = list(csv.DictReader(file)), test_answers()
    predictor = Predictor(run["folder"])
    guesses = predictor.probabilities([json.loads(row["drawing"]) for row in rows]).argmax(axis=1)
    return float(
        np.mean(
            [
                predictor.classes[g] == answers[r["key_id"]]
                for g, r in zip(guesses, rows, strict=True)
            ]
        )
    )


def main(links: list[int]) -> None:
    if len(socket.if_nameindex()) > 1:
        sys.exit(__doc__)
    with scratch() as folder:
        data = prepare_real(folder / "dataset")
        ones, rows = [train(data, 1, SECONDS)], []
        print(f"one worker: {ones[0]['samples_per_s']:,.0f}/s", flush=True)
        for mbit in links:
            with shaped(mbit):
                auto = train(data, 2, SECONDS)
                step = train(
                    data,
                    2,
                    SECONDS_FOR_SPEED_ALONE,
                    "--set",
                    "sync=step",
                    "--batch-size",
                    BATCH_SIZE,
                )
                rows.append(
                    (mbit, auto, [auto["samples_per_s"], step["samples_per_s"], stock(data)])
                )
            print(
                mbit, np.round(rows[-1][2]), *auto["notes"], *step["notes"], sep="\n  ", flush=True
            )
        ones.append(train(data, 1, SECONDS))  # again, since a shared machine's speed drifts

        one = mean(run["samples_per_s"] for run in ones)
        print(
            "one worker:",
            *(f"{run['samples_per_s']:,.0f}/s, top-1 {test_top1(run):.3f};" for run in ones),
        )
        for mbit, auto, speeds in rows:
            ratios = "auto {:.2f}, step {:.2f}, stock {:.2f}".format(*np.divide(speeds, one))
            print(
                f"{mbit or 'unshaped'}: {ratios}; sync={auto['sync']}, top-1 {test_top1(auto):.3f}"
            )


if __name__ == "__main__":
    main([int(word) for word in sys.argv[1:]] or [30, 100, 1000, 0])
