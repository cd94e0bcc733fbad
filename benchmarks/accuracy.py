"""Train for five minutes, predict the test file, and score the submission.

Arguments go to `sketchray train`. The default is `--workers 2 --minutes 5`.
"""

import csv
import json
import sys

from benchmarks.common import real_data, scratch, sketchray


def main() -> None:
    data, flags = real_data(), sys.argv[1:] or ["--workers", "2", "--minutes", "5"]
    with scratch() as folder:
        storage, out = ("--storage", folder), folder / "submission.csv"
        train = sketchray("train", data / "train_simplified", "--name", "run", *flags, *storage)
        run = json.loads(train.communicate()[0])
        test = data / "test_simplified.csv.gz"
        sketchray("predict", "run", "--data", test, "--out", out, *storage).communicate()
        guesses = dict(csv.reader(out.read_text().splitlines()[1:]))

    ranks = []
    for key, word in csv.reader((data / "test_answers.csv").read_text().splitlines()[1:]):
        three, truth = guesses[key].split(), word.replace(" ", "_")
        ranks.append(three.index(truth) + 1 if truth in three else float("inf"))
    print(f"test top-1 {ranks.count(1) / len(ranks):.3f}, over {len(ranks):,} drawings")
    print(f"test MAP@3 {sum(1 / rank for rank in ranks) / len(ranks):.3f}")
    print(f"validation {run['metrics']}")
    print(f"{run['step']:,} steps, {run['samples_per_s']:,.0f} drawings/s")
    print(f"input wait {run['input_wait']:.2%}")
    for worker in run["per_worker"]:
        total = sum(worker["seconds"].values())
        print({phase: f"{seconds / total:.1%}" for phase, seconds in worker["seconds"].items()})


if __name__ == "__main__":
    main()
