"""How long small commands take, as multiples of importing TensorFlow and Keras in the same run.

The argument is how many rounds.
"""

import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

from app.data.doodles import write_doodles
from benchmarks.common import result_of, scratch, sketchray
from trainers.runs.run import Attempt, Run
from trainers.runs.series import read_series
from trainers.storage import Location


def timed(action: Callable[..., object], *arguments: object) -> float:
    started = time.time()
    action(*arguments)
    return time.time() - started


def first_step(attempt: Attempt) -> float:
    """Waits for it, and gives its time on the clock."""
    while not (rows := read_series(attempt.steps)):
        time.sleep(0.2)
    plan = attempt.plan()
    assert plan
    return plan.created + (rows[0]["worker_seconds"] - plan.worker_seconds) / plan.workers


def one_round(folder: Path) -> Iterator[tuple[str, float]]:
    storage, data = Location.of(folder), folder / "data"
    where = ("--storage", folder)
    write_doodles(storage / "4000.csv", per_class=250)
    (folder / "100.csv").write_text("".join((folder / "4000.csv").open().readlines()[:101]))

    importing = [sys.executable, "-c", "import tensorflow, keras"]
    yield "import", timed(lambda: subprocess.run(importing, capture_output=True, check=True))
    yield "prepare 4,000 rows", timed(result_of, "prepare", folder / "4000.csv", "--out", data)
    yield "a one-step run", timed(result_of, "train", data, "--name=one", "--steps=1", *where)
    files = ("--data", folder / "100.csv", "--out", folder / "out.csv")
    yield "predict 100 rows", timed(result_of, "predict", "one", *files, *where)

    result_of("submit", "--", "train", data, "--steps=1", *where)  # It starts the head.
    try:
        submitted, run = time.time(), Run.named(storage, "warm")
        flags = ("--name=warm", "--minutes=5", "--checkpoint-every=5", *where)
        with sketchray("submit", "--", "train", data, *flags):
            yield "from submit to the first step", first_step(Attempt(run, 1)) - submitted
            killed = time.time()
            Attempt(run, 1).reports(1)[0].process.kill()
            yield "from a kill to the next step", first_step(Attempt(run, 2)) - killed
            result_of("stop", "warm", *where)
        trials = ("--name=s", "--steps=1", "--trials=3", "--concurrency=1", *where)
        result_of("submit", "--", "sweep", data, *trials)
        steps = [first_step(Attempt(Run.named(storage, f"s-00{n}"), 1)) for n in (0, 2)]
        yield "from a trial's step to the next's", (steps[1] - steps[0]) / 2
    finally:
        result_of("cluster", "down")


def main(rounds: int = 3) -> None:
    seconds = defaultdict[str, list[float]](list)
    for _ in range(rounds):
        with scratch() as folder:
            for name, taken in one_round(folder):
                seconds[name].append(taken)
    for name, each in seconds.items():
        print(f"{name}: {median(each):.1f} s, {median(each) / median(seconds['import']):.2f} times")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
