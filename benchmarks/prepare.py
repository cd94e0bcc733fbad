"""`prepare` on 3.4M drawings against pandas and `json.loads`, start-up included."""

import gzip
import json
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.common import real_data, scratch, sketchray

BASELINE = """
import json, pathlib, sys
import numpy as np, pandas as pd

for file in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    frame = pd.read_csv(file, dtype={"key_id": str})
    drawings = [[np.array(stroke, np.uint8) for stroke in json.loads(d)] for d in frame.drawing]
"""


def write_copies(folder: Path, copies: int) -> Path:
    """Plain CSVs, as Kaggle ships them, with each drawing so many times under fresh keys."""
    folder.mkdir()
    for file in sorted((real_data() / "train_simplified").iterdir()):
        header, _, rows = gzip.decompress(file.read_bytes()).partition(b"\n")
        fresh = (re.sub(rb'\]",\d', b']",%d' % copy, rows) for copy in range(copies))
        (folder / file.stem).write_bytes(b"".join([header, b"\n", *fresh]))
    return folder


def timed_prepare(source: Path, out: Path) -> tuple[float, int]:
    started = time.perf_counter()
    report = json.loads(sketchray("prepare", source, "--out", out).communicate()[0])
    return time.perf_counter() - started, report["drawings"]


def peak_memory(source: Path, out: Path) -> int:
    """The proportional set size of all processes together, so shared pages count once."""
    process, peak = sketchray("prepare", source, "--out", out), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            parent = psutil.Process(process.pid)
            tree = [parent, *parent.children(recursive=True)]
            peak = max(peak, sum(member.memory_full_info().pss for member in tree))
        time.sleep(0.1)
    return peak


def main() -> None:
    with scratch() as folder:
        sources = {copies: write_copies(folder / f"csv-{copies}", copies) for copies in (1, 5, 10)}
        timed_prepare(sources[1], folder / "compile-the-kernels")
        seconds, drawings, memory = {}, {}, {}
        for copies, source in sources.items():
            seconds[copies], drawings[copies] = timed_prepare(source, folder / f"out-{copies}")
            memory[copies] = peak_memory(source, folder / f"memory-{copies}")
            print(
                f"{drawings[copies]:9,} drawings  {seconds[copies]:5.1f} s  "
                f"peak {memory[copies] / 1e6:,.0f} MB",
                flush=True,
            )
        started = time.perf_counter()
        subprocess.run([sys.executable, "-c", BASELINE, sources[10]], check=True)
        baseline = time.perf_counter() - started
        size = sum(file.stat().st_size for file in (folder / "out-10").iterdir())

    print(f"baseline {baseline:.1f} s, so prepare is {baseline / seconds[10]:.1f} times as fast")
    growth = (memory[10] - memory[1]) / (drawings[10] - drawings[1])
    print(f"memory grows by {growth:.1f} bytes a drawing")
    print(f"the dataset takes {size / drawings[10]:.1f} bytes a drawing")


if __name__ == "__main__":
    main()
