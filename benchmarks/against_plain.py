"""Five minutes of the plain script against five minutes and one minute of ours.

It writes the plot of their curves to docs/images/curves.svg.
"""

import json
import subprocess
import sys
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks import accuracy
from benchmarks.common import scratch
from trainers.runs.run import Run
from trainers.storage import Location

PLOT = Path(__file__).parents[1] / "docs/images/curves.svg"
Curve = list[tuple[float, float]]  # seconds, and validation top-1


def plot(curves: dict[str, Curve]) -> None:
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    for (name, curve), colour in zip(
        curves.items(), ("#6b7280", "#f59e0b", "#4f46e5"), strict=True
    ):
        axes.plot(*zip(*curve, strict=True), "o-", color=colour, label=name)
    axes.axhline(next(iter(curves.values()))[-1][1], color="#6b7280", linestyle=":")
    axes.set(xlabel="Seconds of training on two cores", ylabel="Validation top-1", xlim=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(PLOT, metadata={"Date": None})


def main() -> None:
    script = [sys.executable, "-m", "benchmarks.plain_script", "5"]
    plain = json.loads(subprocess.check_output(script, stderr=subprocess.DEVNULL))
    print(f"The plain script: {plain}", flush=True)
    curves = {"Plain Keras script, 5 minutes": plain["curve"]}
    with scratch() as folder:
        for minutes in (1, 5):
            print(f"--minutes {minutes}", flush=True)
            accuracy.report(folder, accuracy.train(folder, f"m{minutes}", "--minutes", minutes))
            rows = Run.open(Location.of(folder), f"m{minutes}").history("validations")
            curves[f"sketchray train --minutes {minutes}"] = [
                (r["seconds"], r["top1"]) for r in rows
            ]
    print(curves)
    plot(curves)


if __name__ == "__main__":
    main()
