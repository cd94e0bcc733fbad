"""The real drawings, and ways to run and time things."""

import csv
import inspect
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

from trainers.data.chunks import read_in_order
from trainers.data.options import ReadOptions
from trainers.data.prepare import write_dataset
from trainers.data.survey import survey
from trainers.storage import Location

SKETCHRAY = [sys.executable, "-m", "sketchray"]


def real_data() -> Path:
    if "SKETCHRAY_TEST_DATA" not in os.environ:
        sys.exit("Set SKETCHRAY_TEST_DATA to the folder that holds train_simplified.")
    return Path(os.environ["SKETCHRAY_TEST_DATA"])


def test_answers() -> dict[str, str]:
    return dict(csv.reader((real_data() / "test_answers.csv").read_text().splitlines()[1:]))


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="sketchray-benchmark-") as folder:
        yield Path(folder)


def prepare_real(out: Path, **options: Any) -> Path:
    found = survey([str(real_data() / "train_simplified")], ReadOptions(**options))
    write_dataset(found, read_in_order(found), Location.of(out), "benchmark")
    return out


def sketchray(*arguments: object) -> subprocess.Popen[str]:
    command = [*SKETCHRAY, *map(str, arguments), "--json"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)


def result_of(*arguments: object) -> dict[str, Any]:
    process = sketchray(*arguments)
    result = json.loads(process.communicate()[0])
    if process.returncode:
        sys.exit(f"sketchray {arguments[0]} failed: {result}")
    return result


def in_a_process(
    function: Callable[..., Any], *arguments: Any, cores: int = 2, python: str = sys.executable
) -> Any:
    """Return the result of a benchmark's function, from a fresh Python on so many cores."""
    module = f"benchmarks.{Path(inspect.getfile(function)).stem}"
    script = f"import json, {module} as m; print(json.dumps(m.{function.__name__}(*{arguments!r})))"
    cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
    done = subprocess.run(["taskset", "-c", cpus, python, "-c", script], capture_output=True)
    if done.returncode:
        sys.exit(done.stderr.decode())
    return json.loads(done.stdout.splitlines()[-1])


def race(contenders: dict[str, Callable[[], int]], rounds: int = 9) -> dict[str, float]:
    """Median drawings a second on one core. Taking turns spreads the machine's moods evenly."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(1 + rounds):  # The first round warms up.
        for name, contender in contenders.items():
            started = time.perf_counter()
            rates[name].append(contender() / (time.perf_counter() - started))
    return {name: median(values[1:]) for name, values in rates.items()}
