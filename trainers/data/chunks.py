"""Read a piece of a file into checked, packed drawings. This is the work that Ray Data spreads."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainers.data.arrays import from_arrow, to_arrow
from trainers.data.categories import expand_presets, spelled_plainly
from trainers.data.formats.base import Fields, Range, Reader
from trainers.data.spreadsheet import RUINED_KEY
from trainers.data.streams import decode
from trainers.data.survey import Input, Survey
from trainers.strokes.keyed import hash_each
from trainers.strokes.layouts import without_objects
from trainers.strokes.parse import parse_drawings
from trainers.strokes.problems import Problem

MAX_TEXT_BYTES = 255
_TRUE = ["true", "t", "yes", "y", "1", "1.0"]
_FALSE = ["false", "f", "no", "n", "0", "0.0"]
DETAILS = ("country", "timestamp", "writer")


@dataclass
class Chunk:
    """Consecutive rows of one input.

    The table's columns:

        line       counting from 0 where the chunk begins
        problem    a Problem; rows with one have no strokes
        key        text, empty if the file has none
        ruined     whether a spreadsheet has rounded the key
        label      an index into `labels`
        strokes    the packed drawing
        hash       of the strokes
        identity   a hash of key and strokes, or 0 where the key can't tell rows apart
        side       a hash of the writer, else of the strokes, which decides the split
        weight     of its loss, if the options ask for one
    """

    input: int
    table: pa.Table
    labels: list[str]
    line_count: int
    row_count: int  # with the rows that the options filtered out

    def column(self, name: str) -> np.ndarray:
        return self.table[name].to_numpy()


def read_piece(survey: Survey, index: int, piece: Range, details: bool = False) -> Iterator[Chunk]:
    """With `details`, the table also carries the columns that only `convert` needs."""
    item = survey.inputs[index]
    chosen = {spelled_plainly(name) for name in expand_presets(survey.options.classes)}
    for fields in item.reader.read(piece):
        columns = _drawing_columns(fields, item.reader, item.as_points)
        wanted, labels = np.ones(len(fields.lines), bool), [""]
        columns["label"] = np.zeros(len(wanted), np.int32)
        if survey.purpose != "predict" and item.labelled:
            columns["label"], labels = _labels(fields, item, survey.class_names)
            if chosen:
                known = [not name or spelled_plainly(name) in chosen for name in labels]
                wanted &= np.array(known, bool)[columns["label"]]
        if survey.options.recognized_only:
            wanted &= (
                _recognized(fields, item.reader, required=True).fill_null(True).to_numpy(False)
            )
        if survey.options.has_weights and survey.purpose != "predict":
            columns["weight"] = _weights(fields, item.reader, survey.options.unrecognized_weight)
        if details:
            for role in set(DETAILS) & fields.columns.keys():
                columns[role] = _text(fields.columns[role], item.reader)
            if "recognized" in fields.columns:
                columns["recognized"] = _recognized(fields, item.reader, required=False)
        table = pa.table(columns | {"line": fields.lines, "problem": fields.problems})
        table = table if wanted.all() else table.filter(wanted)
        yield Chunk(index, table, labels, fields.line_count, len(wanted))


def read_in_order(survey: Survey, details: bool = False) -> Iterator[Chunk]:
    """Read everything in this process."""
    for index, item in enumerate(survey.inputs):
        for piece in item.reader.pieces():
            yield from read_piece(survey, index, piece, details)


def _flag(fields: Fields, where: np.ndarray | pa.Array, problem: Problem | np.ndarray) -> None:
    """A row keeps the first problem that it is found to have."""
    fresh = np.asarray(where) & (fields.problems == Problem.NONE)
    fields.problems = np.where(fresh, problem, fields.problems).astype(np.uint8)


def _drawing_columns(
    fields: Fields, reader: Reader, as_points: bool
) -> dict[str, np.ndarray | pa.Array]:
    strokes = fields.columns.get("strokes")
    if strokes is None:
        packed, problems = parse_drawings(*from_arrow(fields.columns["drawing"]), as_points)
        if (problems == Problem.SYNTAX).any():
            cells = _without_objects(fields, reader, as_points)
            packed, problems = parse_drawings(*from_arrow(cells), as_points)
        strokes = to_arrow(*packed)
        _flag(fields, problems != Problem.NONE, problems)
    hashes = sides = hash_each(*from_arrow(strokes))

    if "writer" in fields.columns:
        writers = _text(fields.columns["writer"], reader)
        _flag(fields, _is_empty(writers), Problem.NO_WRITER)
        sides = hash_each(*from_arrow(writers))

    no_keys = pa.repeat(pa.scalar(b"", pa.large_binary()), len(strokes))
    keys = _text(fields.columns.get("key", no_keys), reader)
    _flag(fields, np.diff(from_arrow(keys)[1]) > MAX_TEXT_BYTES, Problem.BAD_KEY)
    ruined = np.zeros(len(keys), bool)
    if ord("+") in from_arrow(keys)[0]:
        ruined = np.asarray(pc.match_substring_regex(keys, RUINED_KEY))
    identity = hashes + np.uint64(3) * hash_each(*from_arrow(keys))
    identity[ruined | _is_empty(keys)] = 0
    return {
        "key": keys,
        "ruined": ruined,
        "strokes": strokes,
        "hash": hashes,
        "identity": identity,
        "side": sides,
    }


def _without_objects(fields: Fields, reader: Reader, as_points: bool) -> pa.Array:
    cells = fields.columns["drawing"].to_pylist()
    is_unknown = np.zeros(len(cells), bool)
    for row in (row for row, cell in enumerate(cells) if b"{" in cell):
        text = without_objects(reader.unescape(cells[row].decode(errors="replace")), as_points)
        cells[row], is_unknown[row] = text.encode() if text else cells[row], text == ""
    _flag(fields, is_unknown, Problem.LAYOUT)
    return pa.array(cells, pa.large_binary())


def _is_empty(cells: pa.Array) -> np.ndarray:
    return np.diff(from_arrow(cells)[1]) == 0


def _text(cells: pa.Array, reader: Reader) -> pa.Array:
    """Cells as trimmed strings. Only cells with escapes or accents go through Python."""
    data, _ = from_arrow(cells)
    raw = data.tobytes()
    if raw.isascii() and not any(escape in raw for escape in b"\"'\\"):
        return pc.ascii_trim_whitespace(cells.view(pa.large_string()))
    encoded = cells.dictionary_encode()
    texts = decode(encoded.dictionary.to_pylist(), reader.file)
    values = [reader.unescape(text).strip() for text in texts]
    return pa.array(values, pa.large_string()).take(encoded.indices)


def _labels(fields: Fields, item: Input, class_names: list[str]) -> tuple[np.ndarray, list[str]]:
    """Each row's index into a list of names. Unusable labels get the empty name."""
    if item.label is not None:
        codes, written = np.zeros(len(fields.lines), np.int32), [item.label]
    else:
        role = "label" if "label" in fields.columns else "number"
        encoded = _text(fields.columns[role], item.reader).dictionary_encode()
        codes, written = np.asarray(encoded.indices), encoded.dictionary.to_pylist()
    names = written
    if class_names and item.is_numbered:
        by_number = {str(number): name for number, name in enumerate(class_names)}
        names = [by_number.get(number.removesuffix(".0"), "") for number in written]
    names = [_clean(name) for name in names]
    _flag(fields, np.array([not name for name in written], bool)[codes], Problem.NO_LABEL)
    _flag(fields, np.array([not name for name in names], bool)[codes], Problem.BAD_LABEL)
    return codes, names


def _clean(label: str) -> str:
    label = unicodedata.normalize("NFC", " ".join(label.split()))
    unusable = any(unicodedata.category(character) in ("Cc", "Cs") for character in label)
    return "" if unusable or len(label.encode()) > MAX_TEXT_BYTES else label


def _weights(fields: Fields, reader: Reader, unrecognized: float | None) -> np.ndarray:
    weights = np.ones(len(fields.lines), np.float32)
    if "weight" in fields.columns:
        cells = pc.replace_substring(_text(fields.columns["weight"], reader), ",", ".")
        is_number = pc.match_substring_regex(cells, r"^(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$")
        weights = np.array(pc.if_else(is_number, cells, "nan").cast(pa.float32()))
        _flag(fields, ~np.isfinite(weights), Problem.BAD_WEIGHT)
    if unrecognized is not None:
        recognized = _recognized(fields, reader, required=True).fill_null(True)
        weights[~recognized.to_numpy(False)] *= unrecognized
    return weights


def _recognized(fields: Fields, reader: Reader, required: bool) -> pa.Array:
    """True, false, or null where the cell is neither."""
    words = pc.utf8_lower(_text(fields.columns["recognized"], reader))
    place = pc.index_in(words, pa.array(_TRUE + _FALSE, pa.large_string()))
    if required:
        _flag(fields, place.is_null(), Problem.RECOGNIZED)
    return pc.less(place, len(_TRUE))
