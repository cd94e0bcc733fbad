"""`--minutes 5` with three seeds, taking turns with an earlier commit.

The argument is that commit, 842459b by default.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import median

from benchmarks.accuracy import report
from benchmarks.common import SKETCHRAY, real_data, scratch

ROOT = Path(__file__).parents[1]


def top1(code: Path, storage: Path, seed: int) -> float:
    """Train with the code in that folder, and return the test top-1."""
    sources = [real_data() / "train_simplified", real_data() / "more"]
    flags = ["--minutes", 5, "--seed", seed, "--storage", storage, "--json"]
    output = subprocess.check_output(
        [*SKETCHRAY, "train", *map(str, [*sources, *flags])],
        cwd=code,
        env=os.environ | {"PYTHONPATH": str(code)},
        stderr=subprocess.DEVNULL,
    )
    return report(storage, json.loads(output))


def main(commit: str) -> None:
    with scratch() as folder, scratch() as earlier:
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", earlier], input=archive, check=True)
        scores: dict[str, list[float]] = {commit: [], "today": []}
        for seed in range(3):
            for name, code in zip(scores, (earlier, ROOT), strict=True):
                print(f"{name}, seed {seed}", flush=True)
                scores[name].append(top1(code, folder / name, seed))
    for name, values in scores.items():
        print(f"{name}: median {median(values):.4f}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "842459b")
