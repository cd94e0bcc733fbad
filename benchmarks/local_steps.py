"""What `sync=N` costs in accuracy, at equal drawings, for two workers and for four."""

from benchmarks.common import prepare_real, result_of, scratch

DRAWINGS, BATCH_OF_A_WORKER, EVERY = 1 << 18, 256, 16


def main() -> None:
    with scratch() as folder:
        data = prepare_real(folder / "dataset")
        for workers in (2, 4):
            batch = workers * BATCH_OF_A_WORKER
            flags = ["--workers", workers, "--cpus-per-worker", 0.5, "--storage", folder]
            flags += ["--batch-size", batch, "--steps", DRAWINGS // batch, "--set", "validations=1"]
            step, local = (
                result_of("train", data, *flags, "--set", f"sync={sync}")["metrics"]["top1"]
                for sync in ("step", EVERY)
            )
            print(
                f"{workers} workers: step {step:.4f}, sync={EVERY} {local:.4f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
