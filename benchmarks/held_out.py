"""How many of a minute's steps a large validation part costs."""

from benchmarks.common import prepare_real, result_of, scratch


def main() -> None:
    steps = {}
    with scratch() as folder:
        for size in (1_700, 50_000):
            data = prepare_real(folder / str(size), validation_share=0.5, validation_cap=size)
            run = result_of("train", data, "--minutes", 1, "--storage", folder)
            steps[size] = run["step"]
            print(
                f"{size:,} held out: {run['step']} steps at {run['samples_per_s']:,.0f}/s",
                flush=True,
            )
    print(f"{steps[50_000] / steps[1_700]:.0%} of the steps")


if __name__ == "__main__":
    main()
