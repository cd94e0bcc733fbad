"""Turn a stream of chunks into a finished dataset, or into nothing at all."""

import csv
import hashlib
import json
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from trainers import scratch
from trainers.data import dataset
from trainers.data.audit import BadRow
from trainers.data.categories import google_classes, spelled_plainly
from trainers.data.chunks import Chunk
from trainers.data.manifest import (
    MANIFEST,
    READERS,
    REJECTED,
    VERSION,
    Manifest,
    content_id,
    is_dataset,
    read_manifest,
)
from trainers.data.options import ReadOptions
from trainers.data.selection import Selection
from trainers.data.sources import find_files
from trainers.data.spreadsheet import protect
from trainers.data.survey import Survey
from trainers.data.writer import DatasetWriter
from trainers.errors import InputError, StorageError
from trainers.scratch import cache_folder
from trainers.storage import Location

BYTES_PER_DRAWING = 150
# Unless they are set, these leave a fingerprint as 0.1.0 made it.
LATER_OPTIONS = ("fold", "unrecognized_weight", "label_from", "text_encoding")


def fingerprint(sources: Sequence[str], options: ReadOptions) -> str:
    """Changes whenever the files or the options do."""
    names = [options.class_names] if options.class_names else []
    files = [
        [(str(file), file.size, file.modified_ns) for file in find_files(group)]
        for group in (sources, options.validation, names)
    ]
    unset = {key for key in LATER_OPTIONS if getattr(options, key) is None}
    settings = options.model_dump(exclude={"validation", "class_names", *unset})
    return hashlib.sha256(json.dumps([VERSION, files, settings]).encode()).hexdigest()[:24]


def cached_at(storage: Location, fingerprint: str) -> Location:
    """Where its dataset belongs. One that may have been misread is left to its runs."""
    name = fingerprint
    if is_dataset(old := storage / "datasets" / name) and _may_be_misread(read_manifest(old)):
        name = hashlib.sha256(f"{name} {READERS}".encode()).hexdigest()[: len(name)]
    return storage / "datasets" / name


def _may_be_misread(manifest: Manifest) -> bool:
    """Google's own files, which are the large ones, have always been read right."""
    is_googles = set(map(spelled_plainly, manifest["class_names"])) <= set(google_classes())
    has_points = any(kind.endswith("of points") for kind in manifest["formats"])
    is_plain = is_googles and not has_points and not manifest["options"]["class_names"]
    return manifest.get("readers") != READERS and not is_plain


def is_prepared(out: Location, source_fingerprint: str) -> bool:
    """Whether `out` already holds this dataset. It is an error if it holds anything else."""
    if is_dataset(out):
        if read_manifest(out)["fingerprint"] == source_fingerprint:
            return True
    elif not out.is_file() and not (out.is_local and out.exists() and any(out.path.iterdir())):
        return False
    raise InputError(f"{out} exists, and holds something else. Delete it, or choose another --out.")


def check_space(survey: Survey, out: Location) -> None:
    dataset.check_space(_work_folder(out), survey.expected_drawings() * BYTES_PER_DRAWING)


def write_dataset(
    survey: Survey, chunks: Iterable[Chunk], out: Location, source_fingerprint: str
) -> Manifest:
    """Returns the manifest. If another command is preparing `out`, this waits and shares it."""
    try:
        with _building(out) as folder:
            if not is_prepared(out, source_fingerprint):
                _publish(folder, _write_files(survey, chunks, folder, source_fingerprint), out)
    except OSError as error:
        raise StorageError(
            f"Couldn't write the dataset {out}: {error.strerror or error}. Check the free space "
            "and your access."
        ) from error
    return read_manifest(out)


def read_bad_rows(location: Location) -> list[BadRow]:
    rows = csv.DictReader((location / REJECTED).read().decode(errors="replace").splitlines())
    return [BadRow(row["file"], int(row["line"]), row["reason"]) for row in rows]


def _write_files(
    survey: Survey, chunks: Iterable[Chunk], folder: Path, source_fingerprint: str
) -> Manifest:
    is_split = any(item.is_validation for item in survey.inputs)
    selection, writer = Selection(survey), DatasetWriter(folder, survey.options, is_split)
    for chunk, labels in selection.select(chunks):
        writer.add(chunk.table, labels, survey.inputs[chunk.input].is_validation)

    place = {name: number for number, name in enumerate(selection.class_counts)}
    layout = writer.finish(np.array([place.get(name, 0) for name in selection.classes], np.uint16))
    with (folder / REJECTED).open("w", newline="", encoding="utf-8", errors="replace") as file:
        rows = ((protect(row.file), row.line, row.reason) for row in selection.audit.bad_rows)
        csv.writer(file).writerows([BadRow._fields, *rows])
    return {
        "version": VERSION,
        "class_names": list(place),
        **layout,
        **selection.report(),
        "id": content_id(list(place), layout),
        "options": survey.options.model_dump(),
        "fingerprint": source_fingerprint,
        "sources": survey.sources,
        "readers": READERS,
    }


def _work_folder(out: Location) -> Path:
    if out.is_local:
        return out.path.with_name(f".{out.name}.partial")
    return cache_folder() / "preparing" / hashlib.sha256(out.uri.encode()).hexdigest()[:16]


@contextmanager
def _building(out: Location) -> Iterator[Path]:
    """A hidden folder to build in. Whatever a killed `prepare` left there is cleared first."""
    folder = _work_folder(out)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with scratch.claimed(folder):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        yield folder


def _publish(folder: Path, manifest: Manifest, out: Location) -> None:
    """The manifest, which marks a dataset as finished, appears last."""
    if out.is_local:
        (Location.of(folder) / MANIFEST).write_json(manifest)
        folder.rename(out.path)
    else:
        for path in folder.iterdir():
            (out / path.name).upload(path)
        (out / MANIFEST).write_json(manifest)
