"""Look at the start of each file, and settle how it is to be read."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Literal

from trainers.data.categories import google_classes
from trainers.data.columns import NotDrawings
from trainers.data.formats.base import Fields, Reader
from trainers.data.formats.binary import Binary
from trainers.data.formats.delimited import Delimited
from trainers.data.formats.json_records import JsonRecords
from trainers.data.formats.parquet import Parquet
from trainers.data.formats.point_rows import PointRows
from trainers.data.options import ReadOptions
from trainers.data.sources import SourceFile, find_files
from trainers.data.streams import HEAD_BYTES, MAX_ROW_BYTES, Text, decode, row_too_long
from trainers.errors import InputError
from trainers.storage import Location

# What the drawings are read for: `train` needs labels, `predict` ignores them, and `look` takes
# unlabelled files only when there are no others.
Purpose = Literal["train", "look", "predict"]
_REFUSED = (".npy", ".npz", ".pkl", ".pickle", ".joblib", ".xlsx", ".xls")
_TEST_NAME = r"(?i)test([_-].*| \(\d+\))?|.*[_-]test([_-](simplified|raw))?"


@dataclass(frozen=True)
class Input:
    """A file, and all that a worker needs to know to read any piece of it."""

    file: SourceFile
    reader: Reader
    label: str | None  # from the file's name, for a file with no label column
    as_points: bool
    drawings: int  # a rough guess
    is_validation: bool = False

    @property
    def labelled(self) -> bool:
        return self.label is not None or bool({"label", "number"} & self.reader.roles.keys())


@dataclass(frozen=True)
class Survey:
    inputs: list[Input]
    skipped: list[str]  # one sentence for each file passed over
    options: ReadOptions
    class_names: list[str]
    purpose: Purpose
    sources: list[str]  # as absolute paths, globs or URIs
    passed_over: list[SourceFile]

    def expected_drawings(self) -> int:
        """A rough guess at how many will be kept."""
        drawings, options = sum(item.drawings for item in self.inputs), self.options
        if options.classes and not {"kaggle", "google"} & set(options.classes):
            drawings = drawings * min(len(options.classes), len(self.inputs)) // len(self.inputs)
        if options.per_class:
            drawings = min(drawings, options.per_class * len(google_classes()))
        return drawings


def survey(sources: Sequence[str], options: ReadOptions, purpose: Purpose = "train") -> Survey:
    held_out = find_files(options.validation)
    held_out_paths = set(map(str, held_out))
    files = held_out + [file for file in find_files(sources) if str(file) not in held_out_paths]

    def examine(file: SourceFile) -> Input | str:
        try:
            return replace(_examine(file, options), is_validation=str(file) in held_out_paths)
        except NotDrawings as reason:
            if len(files) == 1:
                raise
            return str(reason)

    with ThreadPoolExecutor(1 if files[0].location.is_local else 16) as pool:
        found = list(pool.map(examine, files))
    skipped = [item for item in found if isinstance(item, str)]
    inputs = [item for item in found if isinstance(item, Input)]

    if purpose == "train" or (purpose == "look" and any(item.labelled for item in inputs)):
        skipped += [
            f"{item.file} has no labels: it looks like a test file, which is for `predict`."
            for item in inputs
            if not item.labelled
        ]
        inputs = [item for item in inputs if item.labelled]
    if not inputs:
        raise InputError(" ".join(["Found no drawings to use.", *skipped[:3]]))
    for item in inputs:
        _check_columns(item, options, purpose)
    used = {item.file for item in inputs}
    absolute, unused = [Location.of(s).uri for s in sources], [f for f in files if f not in used]
    return Survey(inputs, skipped, options, _read_class_names(options), purpose, absolute, unused)


def _examine(file: SourceFile, options: ReadOptions) -> Input:
    reader = _choose_reader(file, options)
    if "x" in reader.roles:
        return Input(file, PointRows(reader), _name_label(file, reader), False, file.size // 500)
    sample = next((fields for fields in reader.read(size=HEAD_BYTES) if len(fields.lines)), None)
    if sample is None:
        raise NotDrawings(f"{file} has no rows.")
    row_bytes = sum(cells.nbytes for cells in sample.columns.values()) / len(sample.lines)
    packed = file.member or str(file).lower().endswith((".gz", ".parquet"))
    drawings = int(file.size * (4 if packed else 1) / row_bytes)
    return Input(
        file, reader, _name_label(file, reader), _as_points(file, sample, options), drawings
    )


def _choose_reader(file: SourceFile, options: ReadOptions) -> Reader:
    if file.suffix in _REFUSED:
        raise InputError(
            f"Sketchray doesn't read {file.suffix} files ({file}). Save the drawings as CSV or "
            "ndjson."
        )
    if file.suffix == ".zip":
        raise NotDrawings(f"{file} is a zip file inside another. Unpack it to use it.")
    if file.suffix == ".bin":
        return Binary(file)
    if file.suffix == ".parquet":
        return Parquet.detect(file, options)
    text = Text.detect(file)
    head = text.head()
    start = head.lstrip()[:1]
    if not start:
        raise NotDrawings(f"{file} is empty.")
    if file.suffix in (".json", ".ndjson", ".jsonl") or start == b"{":
        return JsonRecords.detect(text, head, options)
    if len(head) > MAX_ROW_BYTES and b"\n" not in head:
        raise row_too_long(file)
    if b"\0" in head[:1024]:
        raise InputError(f"{file} isn't text. Save the drawings as CSV or ndjson.")
    return Delimited.detect(text, head, options)


def _name_label(file: SourceFile, reader: Reader) -> str | None:
    """The class that a file's name stands for. Kaggle's test files stand for none."""
    if {"label", "number"} & reader.roles.keys():
        return None
    name = re.sub(r"^full_(simplified|raw|binary)_", "", file.stem)  # as Google's console saves it
    test_columns = reader.roles.keys() == {"key", "country", "drawing"}
    if re.fullmatch(_TEST_NAME, name) or (test_columns and name not in google_classes()):
        return None
    return name


def _as_points(file: SourceFile, sample: Fields, options: ReadOptions) -> bool:
    """Whether strokes are [[x, y], ...] rather than [xs, ys]. Short strokes fit both."""
    if options.stroke_layout != "auto" or "drawing" not in sample.columns:
        return options.stroke_layout == "points"
    votes: Counter[str] = Counter()
    for cell in sample.columns["drawing"]:
        try:
            shapes = [(len(stroke), set(map(len, stroke))) for stroke in json.loads(cell.as_py())]
        except (ValueError, TypeError, RecursionError):
            continue
        axes = all(lists in (2, 3) and len(widths) == 1 for lists, widths in shapes)
        points = all(widths in ({2}, {3}) for _, widths in shapes)
        votes[("neither", "axes", "points", "both")[axes + 2 * points]] += 1
        if votes["axes"] + votes["points"] >= 5:
            break
    undecided = votes["both"] and not votes["axes"] and not votes["points"]
    if undecided and "drawing" in options.columns:  # Quick, Draw!'s own column is always axes.
        raise InputError(
            f"The strokes at the start of {file} are so short that they could be [xs, ys] or "
            "[[x, y], ...]. Say which, with --stroke-layout axes or --stroke-layout points."
        )
    return votes["points"] > votes["axes"]


def _check_columns(item: Input, options: ReadOptions, purpose: Purpose) -> None:
    roles = item.reader.roles
    for role, name in options.columns.items():
        if role not in roles and (purpose != "predict" or role == "key"):
            raise InputError(f"{item.file} has no column {name!r}. Check --column {role}={name}.")
    if purpose == "predict":
        return
    if "number" in roles and not options.class_names:
        raise InputError(
            f"{item.file} gives labels as numbers, in the column 'y'. Pass --class-names FILE, "
            "with one name on each line, starting with the name of class 0."
        )
    is_used = options.recognized_only or options.unrecognized_weight is not None
    if is_used and "recognized" not in roles:
        flag = "--recognized-only" if options.recognized_only else "--unrecognized-weight"
        raise InputError(
            f"{item.file} has no column 'recognized'. Leave out {flag}, or name the column with "
            "--column recognized=NAME."
        )


def _read_class_names(options: ReadOptions) -> list[str]:
    if not options.class_names:
        return []
    location = Location.of(options.class_names)
    if not location.is_file():
        raise InputError(f"The class names file {options.class_names} doesn't exist.")
    text = Text.detect(SourceFile(location, location.files()[0].size, 0))
    return [name.strip() for name in decode(b"".join(text.blocks())).rstrip().splitlines()]
