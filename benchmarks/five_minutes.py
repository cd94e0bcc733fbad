"""`--minutes 5` with three seeds, beside the released recipe, on two amounts of data."""

from pathlib import Path
from statistics import median

from benchmarks.accuracy import report
from benchmarks.common import real_data, result_of, scratch

RELEASED = Path(__file__).with_name("released-quick.yaml")


def top1(folder: Path, sources: list[Path], *flags: object) -> float:
    print(*(source.name for source in sources), *flags, flush=True)
    return report(folder, result_of("train", *sources, "--minutes", 5, *flags, "--storage", folder))


def main() -> None:
    first, more = real_data() / "train_simplified", real_data() / "more"
    with scratch() as folder:
        for sources in ([first, more], [first]):
            seeds = [top1(folder, sources, "--seed", seed) for seed in range(3)]
            released = top1(folder, sources, "--recipe", RELEASED)
            print(f"Median {median(seeds):.4f}, against {released:.4f}", flush=True)


if __name__ == "__main__":
    main()
