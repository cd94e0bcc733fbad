"""`--minutes 5` with three seeds, on two amounts of data. On the larger, `quick` runs beside it."""

from pathlib import Path
from statistics import median

from benchmarks.accuracy import report
from benchmarks.common import real_data, result_of, scratch


def top1(folder: Path, sources: list[Path], *flags: object) -> float:
    print(*(source.name for source in sources), *flags, flush=True)
    return report(folder, result_of("train", *sources, "--minutes", 5, *flags, "--storage", folder))


def main() -> None:
    first, more = real_data() / "train_simplified", real_data() / "more"
    with scratch() as folder:
        for sources in ([first, more], [first]):
            seeds = [top1(folder, sources, "--seed", seed) for seed in range(3)]
            print(f"Median {median(seeds):.4f}", flush=True)
        top1(folder, [first, more], "--recipe", "quick")


if __name__ == "__main__":
    main()
