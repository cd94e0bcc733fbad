"""Build a folder for SKETCHRAY_TEST_DATA from Google's files, of which it fetches about 600 MB.

python -m benchmarks.build_test_data FOLDER
"""

import csv
import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from app.data.download import CREDIT, Download, resolve_classes
from benchmarks.common import scratch
from trainers.storage import Location

TRAINING_COLUMNS = ("countrycode", "drawing", "key_id", "recognized", "timestamp", "word")
Row = dict[str, Any]


def fetch(folder: Path, kind: str, classes: Sequence[str], each: int) -> dict[str, list[Row]]:
    Download(folder, kind, each).fetch(classes, lambda _: None)
    files = {name: folder / f"{name}.ndjson" for name in classes}
    return {
        name: list(map(json.loads, file.read_bytes().splitlines())) for name, file in files.items()
    }


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Row]) -> None:
    with Location.of(path).writing() as file:
        csv.writer(file).writerows([columns, *([row[name] for name in columns] for row in rows)])


def build(
    out: Path, classes: Sequence[str], training: int = 1000, testing: int = 30, pairs: int = 5
) -> None:
    """The counts are for each class. Only recognized drawings are for training and testing."""
    with scratch() as folder:
        simplified = fetch(
            folder / "simplified", "simplified", classes, (3 * training + testing) * 5 // 4
        )
        raw = [
            row for rows in fetch(folder / "raw", "raw", classes, pairs).values() for row in rows
        ]
    held_back = []
    for name, rows in simplified.items():
        recognized = [row for row in rows if row["recognized"]]
        held_back += recognized[:testing]
        rest = recognized[testing:][: 3 * training]
        write_csv(out / f"train_simplified/{name}.csv.gz", TRAINING_COLUMNS, rest[:training])
        write_csv(out / f"more/{name}.csv.gz", TRAINING_COLUMNS, rest[training:])
    write_csv(out / "test_simplified.csv.gz", ("key_id", "countrycode", "drawing"), held_back)
    write_csv(out / "test_answers.csv", ("key_id", "word"), held_back)

    by_key = {row["key_id"]: row for rows in simplified.values() for row in rows}
    raw = [row for row in raw if row["key_id"] in by_key]
    twins = [by_key[row["key_id"]] for row in raw]
    for kind, rows in {"raw": raw, "simplified": twins}.items():
        with Location.of(out / f"pairs/{kind}.ndjson.gz").writing() as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)
    Download(out / "ndjson", per_class=training).fetch(classes[:4], lambda _: None)


if __name__ == "__main__":
    print(CREDIT)
    build(Path(sys.argv[1]), resolve_classes(["kaggle"]))
