"""Two workers with a core each, against one worker and against what Keras users would pick.

Those are MirroredStrategy, and Keras on JAX with DataParallel, each on two logical CPUs. Run
`make jax` first, and let nothing else use loopback. Arguments choose models by a part of the name.
"""

import sys
from functools import partial
from pathlib import Path

from benchmarks.common import in_a_process
from benchmarks.five_models import BATCH_SIZE, MODELS, measure

JAX = str(Path(__file__).parents[1] / ".venv/jax/bin/python")


def compare(name: str) -> None:
    run = partial(in_a_process, measure, name)
    ours, cpu, sent, gradients = run("2")
    compiled = run("2", True)[0]
    jax = run("jax", python=JAX)[0]
    mirrored = run("mirrored")[0]
    alone = run("1", cores=1)[1]
    half = run("1", False, BATCH_SIZE // 2, cores=1)[0]
    lines = [
        f"Each worker sends {sent / 2 / gradients:.2f} times the {gradients:,} bytes of gradients.",
        f"Each works {cpu / alone:.2f} times as long as a lone worker.",
        f"A step takes {ours:.1f} ms, and with XLA {compiled:.1f}.",
        f"A lone worker takes {half:.1f} for half the rows, so exchanging adds {ours - half:.1f}.",
        f"MirroredStrategy takes {mirrored:.1f}. We take {ours / mirrored:.2f} times that.",
        f"JAX takes {jax:.1f}. We take {ours / jax:.2f} times that, with XLA {compiled / jax:.2f}.",
    ]
    print(name, *lines, sep="\n  ", flush=True)


if __name__ == "__main__":
    for name in MODELS:
        if any(part in name for part in sys.argv[1:] or [""]):
            compare(name)
