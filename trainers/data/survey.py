"""Look at the start of each file, and settle how it is to be read."""

import json
import math
import re
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from trainers.data.categories import google_classes
from trainers.data.columns import NotDrawings
from trainers.data.formats.base import Fields, Reader
from trainers.data.formats.choice import choose_reader
from trainers.data.formats.documents import Document
from trainers.data.formats.point_rows import PointRows
from trainers.data.labels import choose_part, label_from_path, name_in_path, read_class_names
from trainers.data.options import ReadOptions
from trainers.data.sources import SourceFile, find_files
from trainers.data.streams import HEAD_BYTES
from trainers.errors import InputError
from trainers.storage import Location

# What the drawings are read for: `train` needs labels, `predict` ignores them, and `look` takes
# unlabelled files only when there are no others.
Purpose = Literal["train", "look", "predict"]
FILES_FOR_A_GUESS = 16
_TEST_NAME = r"(?i)test([_-].*| \(\d+\))?|.*[_-]test([_-](simplified|raw))?"


@dataclass(frozen=True)
class Input:
    """A file, and all that a worker needs to know to read any piece of it."""

    file: SourceFile
    reader: Reader
    as_points: bool
    drawings: int  # a rough guess, which is 1 only if there is one
    is_numbered: bool  # Its labels are numbers, which class names may stand for.
    label: str | None = None  # from its path
    is_validation: bool = False

    @property
    def has_label_column(self) -> bool:
        return bool({"label", "number"} & self.reader.roles.keys())

    @property
    def labelled(self) -> bool:
        return self.label is not None or self.has_label_column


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
        return _kept(sum(item.drawings for item in self.inputs), len(self.inputs), self.options)


def guess_drawings(sources: Sequence[str], options: ReadOptions) -> int:
    """Like `Survey.expected_drawings`, but from a few files, however many there are."""
    files = find_files(sources)
    sample, drawings = files[:: math.ceil(len(files) / FILES_FOR_A_GUESS)], 0
    for file in sample:
        with suppress(NotDrawings):
            drawings += _examine(file, options).drawings
    drawings = drawings * sum(f.size for f in files) // max(1, sum(f.size for f in sample))
    return _kept(drawings, len(files), options)


def _kept(drawings: int, files: int, options: ReadOptions) -> int:
    classes = len(google_classes())
    if options.classes and not {"kaggle", "google"} & set(options.classes):
        classes = len(options.classes)
        # A file may be one class, or one drawing.
        drawings = max(drawings * min(classes, files) // files, min(drawings, files))
    return min(drawings, options.per_class * classes) if options.per_class else drawings


def survey(sources: Sequence[str], options: ReadOptions, purpose: Purpose = "train") -> Survey:
    held_out = find_files(options.validation)
    held_out_paths = set(map(str, held_out))
    files = held_out + [file for file in find_files(sources) if str(file) not in held_out_paths]

    def examine(file: SourceFile) -> Input | str:
        is_split = not (file.is_chosen or options.validation or options.fold)
        if file.sketch_rnn_part == "test" and not file.is_chosen and purpose != "predict":
            return f"{file} is kept for testing. To use it, name it as {file.location.name}:test."
        try:
            is_held_out = str(file) in held_out_paths or (
                is_split and file.sketch_rnn_part == "valid"
            )
            return replace(_examine(file, options), is_validation=is_held_out)
        except NotDrawings as reason:
            if len(files) == 1:
                raise
            return str(reason)

    with ThreadPoolExecutor(1 if files[0].location.is_local else 16) as pool:
        found = list(pool.map(examine, (file for file in files if not file.is_stray)))
        strays = [file for file in files if file.is_stray]
        if any(isinstance(item, Input) for item in found):
            found += [
                f"{file} lies among tables of drawings. To use it, name it." for file in strays
            ]
        else:
            found += pool.map(examine, strays)
    skipped = [item for item in found if isinstance(item, str)]
    inputs = [item for item in found if isinstance(item, Input)]
    if purpose != "predict":
        inputs = _with_labels_from_paths(inputs, options)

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
    return Survey(inputs, skipped, options, read_class_names(options), purpose, absolute, unused)


def _examine(file: SourceFile, options: ReadOptions) -> Input:
    reader = choose_reader(file, options)
    blocks = (fields for fields in reader.read(size=HEAD_BYTES) if len(fields.lines))
    if (sample := next(blocks, None)) is None:
        raise NotDrawings(f"{file} has no rows.")
    labels = (
        set(sample.columns["label"].to_pylist()) - {b""} if "label" in sample.columns else set()
    )
    is_numbered = "number" in reader.roles or all(re.fullmatch(rb"\d+(\.0)?", n) for n in labels)
    if "x" in reader.roles:
        drawings = file.size // 500 + 2 if "key" in reader.roles else 1
        return Input(file, PointRows(reader), False, drawings, is_numbered)
    if isinstance(reader, Document):
        drawings = reader.records
    else:
        row_bytes = sum(cells.nbytes for cells in sample.columns.values()) / len(sample.lines)
        packed = file.member or str(file).lower().endswith((".gz", ".parquet"))
        drawings = max(2, int(file.size * (4 if packed else 1) / row_bytes))
        drawings = 1 if len(sample.lines) == 1 and not next(blocks, None) else drawings
    is_axes = reader.kind in ("npz", "svg", "inkml")
    return Input(
        file, reader, not is_axes and _as_points(file, sample, options), drawings, is_numbered
    )


def _with_labels_from_paths(inputs: list[Input], options: ReadOptions) -> list[Input]:
    part, named = options.label_from, inputs
    if part == "column":
        for item in (item for item in inputs if not item.has_label_column):
            raise InputError(
                f"{item.file} has no label column.",
                remedy="Name it with --column label=NAME.",
                setting="data.columns.label",
            )
        return inputs
    if not part:
        named = [item for item in inputs if not item.has_label_column and not _is_a_test_file(item)]
        part = choose_part([item.file for item in named], all(item.drawings == 1 for item in named))
    labels = {item.file: label_from_path(item.file, part) for item in named}
    is_numbered = all(map(str.isdigit, labels.values()))
    return [
        replace(item, label=labels[item.file], is_numbered=is_numbered)
        if item.file in labels
        else item
        for item in inputs
    ]


def _is_a_test_file(item: Input) -> bool:
    """Kaggle's, and those named like them, stand for no class."""
    name = name_in_path(item.file, "file")
    has_test_columns = item.reader.roles.keys() == {"key", "country", "drawing"}
    return bool(re.fullmatch(_TEST_NAME, name)) or (
        has_test_columns and name not in google_classes()
    )


def _as_points(file: SourceFile, sample: Fields, options: ReadOptions) -> bool:
    """Whether strokes are [[x, y], ...] rather than [xs, ys]. Short strokes fit both."""
    if options.stroke_layout != "auto" or "drawing" not in sample.columns:
        return options.stroke_layout == "points"
    votes: Counter[str] = Counter()
    for cell in sample.columns["drawing"]:
        if b"{" in cell.as_py():  # Objects say what is what.
            continue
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
            "[[x, y], ...].",
            remedy="Say which, with --stroke-layout axes or --stroke-layout points.",
            setting="data.stroke_layout",
        )
    return votes["points"] > votes["axes"]


def _check_columns(item: Input, options: ReadOptions, purpose: Purpose) -> None:
    roles = item.reader.roles
    for role, name in options.columns.items():
        if role not in roles and (purpose != "predict" or role == "key"):
            raise InputError(
                f"{item.file} has no column {name!r}.",
                remedy=f"Check --column {role}={name}.",
                setting=f"data.columns.{role}",
            )
    if purpose == "predict":
        return
    if "number" in roles and item.label is None and not options.class_names:
        raise InputError(
            f"{item.file} gives labels as numbers, in the column 'y'. They need a file "
            "with one name on each line, starting with the name of class 0.",
            remedy="Pass --class-names FILE.",
            setting="data.class_names",
        )
    is_used = options.recognized_only or options.unrecognized_weight is not None
    if is_used and "recognized" not in roles:
        flag = "--recognized-only" if options.recognized_only else "--unrecognized-weight"
        raise InputError(
            f"{item.file} has no column 'recognized'.",
            remedy=f"Leave out {flag}, or name the column with --column recognized=NAME.",
            setting="data.columns.recognized",
        )
