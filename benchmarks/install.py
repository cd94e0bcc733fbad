"""From a fresh clone with empty caches to the end of `make demo`, against an earlier commit.

python -m benchmarks.install [BASELINE_COMMIT]
"""

import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.common import scratch

ROOT = Path(__file__).parents[1]
BASELINE = "842459b"  # the last release that installed with pip


def seconds_to_the_demo(commit: str) -> tuple[float, float]:
    """Return how long `make install` took, and how long the demo then did."""
    with scratch() as folder:
        clone = folder / "clone"
        subprocess.run(["git", "clone", "--quiet", "--no-checkout", ROOT, clone], check=True)
        subprocess.run(["git", "checkout", "--quiet", commit], cwd=clone, check=True)
        variables = os.environ | {
            "PIP_CACHE_DIR": str(folder / "pip"),
            "UV_CACHE_DIR": str(folder / "uv"),
            "SKETCHRAY_CACHE": str(folder / "cache"),
            "SKETCHRAY_STORAGE": str(folder / "storage"),
        }
        variables.pop("PYTHONDONTWRITEBYTECODE", None)

        def timed(target: str) -> float:
            began = time.perf_counter()
            subprocess.run(
                ["make", target], cwd=clone, env=variables, stdout=sys.stderr, check=True
            )
            return time.perf_counter() - began

        return timed("install"), timed("demo")


def main() -> None:
    baseline = sys.argv[1] if len(sys.argv) > 1 else BASELINE
    head = subprocess.check_output(["git", "rev-parse", "--short", "HEAD"], cwd=ROOT, text=True)
    totals = []
    for commit in (head.strip(), baseline):
        install, demo = seconds_to_the_demo(commit)
        totals.append(install + demo)
        print(f"{commit}: {install:.0f} s to install, and {demo:.0f} s for the demo", flush=True)
    print(f"Ratio: {totals[0] / totals[1]:.2f}")


if __name__ == "__main__":
    main()
