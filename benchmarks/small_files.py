"""`prepare` on 20,000 files of one generated drawing each: in a zip, against in a folder."""

import json
import shutil
import time

import numpy as np

from app.data import doodles
from benchmarks.common import result_of, scratch


def main() -> None:
    rng, seconds = np.random.default_rng(0), {}
    with scratch() as folder:
        for name in doodles.FIGURES:
            (folder / "files" / name).mkdir(parents=True)
            for number in range(20_000 // len(doodles.FIGURES)):
                (folder / f"files/{name}/{number}.json").write_text(
                    json.dumps(doodles.draw(name, rng))
                )
        shutil.make_archive(str(folder / "files"), "zip", folder / "files")
        for source in ("files", "files.zip"):
            started = time.perf_counter()
            report = result_of("prepare", folder / source, "--out", folder / f"{source}-out")
            seconds[source] = time.perf_counter() - started
            print(
                f"{source}: {report['drawings']:,} drawings in {seconds[source]:.1f} s", flush=True
            )
    print(f"The zip takes {seconds['files.zip'] / seconds['files']:.2f} times as long.")


if __name__ == "__main__":
    main()
