"""The same drawings, however they were saved, give the same digest."""

import csv
import gzip
import io
import json
import struct
import zipfile

import pandas as pd
import pytest

from tests.helpers import as_csv, as_ndjson, call, contents, kaggle_rows, prepare, refusal, write
from trainers.data import streams
from trainers.data.chunks import read_piece
from trainers.data.options import ReadOptions
from trainers.data.survey import survey

ROWS = kaggle_rows()
CSV, NDJSON = as_csv(ROWS), as_ndjson(ROWS)
WORDS = ["cat", "alarm clock", "café"]


def changed(**changes):
    return [row | {name: change(row) for name, change in changes.items()} for row in ROWS]


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def as_points(row):
    return [list(map(list, zip(*stroke, strict=True))) for stroke in row["drawing"]]


def as_objects(row):
    return [[{"x": x, "y": y, "time": t} for t, (x, y) in enumerate(s)] for s in as_points(row)]


def as_bin(rows):
    data = b""
    for row in rows:
        data += struct.pack(
            "<Q2sbIH", int(row["key_id"]), b"NZ", row["recognized"], 0, len(row["drawing"])
        )
        for xs, ys in row["drawing"]:
            data += struct.pack("<H", len(xs)) + bytes(xs) + bytes(ys)
    return data


def point_rows():
    return [
        {"id": row["key_id"], "label": row["word"], "stroke": s, "t": t, "x": x, "y": y}
        for row in ROWS
        for s, stroke in enumerate(as_points(row))
        for t, (x, y) in enumerate(stroke)
    ]


VARIANTS = {
    "bom.csv": "\ufeff" + CSV,
    "utf16.csv": CSV.encode("utf-16"),
    "utf16be-no-bom.csv": CSV.encode("utf-16-be"),
    "decomposed.csv": CSV.replace("é", "e\u0301"),
    "crlf.csv": CSV.replace("\n", "\r\n"),
    "cr.csv": CSV.replace("\n", "\r"),
    "semicolons.csv": "sep=;\n" + as_csv(ROWS, delimiter=";"),
    "tabs.tsv": as_csv(ROWS, delimiter="\t"),
    "all-quoted.csv": as_csv(ROWS, quoting=csv.QUOTE_ALL),
    "header-case.csv": "Country Code, DRAWING ,Key ID,Recognized,Timestamp, Word\n"
    + as_csv(ROWS, header=False),
    "order.csv": as_csv(ROWS[::-1], columns=list(ROWS[0])[::-1]),
    "index.csv": pd.DataFrame(ROWS).to_csv(),
    "no-header.csv": as_csv(ROWS, header=False),
    "no-header-index.csv": pd.DataFrame(ROWS).to_csv(header=False),
    "no-header-flags.csv": as_csv(changed(recognized=lambda r: int(r["recognized"])), header=False),
    "title.csv": "Strokes\nExported on Monday,,,,,\n\n" + CSV,
    "blank-rows.csv": CSV.replace("\n", "\n\n,,,,,\n  \n"),
    "no-final-newline.csv": CSV.rstrip(),
    "joined-by-cat.csv": as_csv(ROWS[:9]) + as_csv(ROWS[9:]),
    "upper-true.csv": CSV.replace("True", "TRUE").replace("False", "0"),
    "no-spaces.csv": CSV.replace(", ", ","),
    "floats.csv": as_csv(changed(drawing=lambda r: json.loads(str(r["drawing"]), parse_int=float))),
    "multi-line.csv": as_csv(changed(drawing=lambda r: json.dumps(r["drawing"], indent=1))),
    "notes.csv": as_csv(changed(note=lambda r: 'a "b",\nc')),
    "points.csv": as_csv(changed(drawing=as_points)),
    "point-rows.csv": as_csv(point_rows()),
    "shuffled-point-rows.csv": pd.DataFrame(point_rows()).sample(frac=1, random_state=0).to_csv(),
    "packed.csv.gz": gzip.compress(CSV.encode()),
    "unpacked-by-the-browser.csv.gz": CSV,
    "packed-and-renamed.csv": gzip.compress(CSV.encode()),
    "two-members.csv.gz": gzip.compress(CSV[:99].encode()) + gzip.compress(CSV[99:].encode()),
    "archive.zip": zipped(**{"a/b.csv": CSV, "__MACOSX/a/._b.csv": "\0", "README.txt": "hello"}),
    "lines.ndjson": NDJSON,
    "windows.ndjson": ("\ufeff" + NDJSON.replace("\n", "\r\n\r\n")).encode("utf-16-le"),
    "numbers.jsonl": as_ndjson(
        changed(key_id=lambda r: int(r["key_id"]), more=lambda r: {"word": "}"})
    ),
    "text.ndjson": as_ndjson(changed(drawing=lambda r: str(r["drawing"]))),
    "lines.json": NDJSON,
    "list.json": json.dumps(ROWS, indent=2),
    "lists.parquet": pd.DataFrame(changed(key_id=lambda r: int(r["key_id"]))).to_parquet(),
    "text.parquet": pd.DataFrame(changed(drawing=lambda r: str(r["drawing"]))).to_parquet(),
    "utf32.csv": CSV.encode("utf-32"),
    "objects.ndjson": as_ndjson(changed(drawing=as_objects)),
    "objects.csv": as_csv(changed(drawing=as_objects)),
    "objects-as-json.csv": as_csv(changed(drawing=lambda r: json.dumps(as_objects(r)))),
    "objects.parquet": pd.DataFrame(changed(drawing=as_objects)).to_parquet(),
    "pad.json": json.dumps(
        changed(drawing=lambda r: [{"id": 1, "points": s} for s in as_objects(r)])
    ),
    "wrapped.json": json.dumps({"version": 2, "drawings": ROWS}, indent=1),
    "pretty-records.json": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    **{
        f"pandas-{o}.json": pd.DataFrame(ROWS).to_json(orient=o)
        for o in ("columns", "index", "split")
    },
    "points.parquet": pd.DataFrame(point_rows()).to_parquet(),
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return call("inspect", write(tmp_path_factory.mktemp("clean") / "clean.csv", CSV)).json


def same(result, clean):
    keys = ("drawings", "class_counts", "rejected", "duplicates", "digest")
    assert {key: result.json.get(key) for key in keys} == {key: clean[key] for key in keys}, result


def test_the_clean_file_is_read_exactly(tmp_path):
    dataset = prepare(write(tmp_path / "clean.csv", CSV), tmp_path / "dataset")
    stored = contents(dataset, "train") + contents(dataset, "validation")
    assert sorted(stored) == [(row["key_id"], row["word"], row["drawing"]) for row in ROWS]


@pytest.mark.parametrize("name", VARIANTS)
def test_variant(name, clean, tmp_path):
    file = write(tmp_path / name, VARIANTS[name])
    same(call("inspect", file), clean)
    call("convert", file, "--out", tmp_path / "out.ndjson")
    keys = {json.loads(line)["key_id"] for line in (tmp_path / "out.ndjson").open()}
    assert keys == {row["key_id"] for row in ROWS}
    if "point-rows" not in name and name != "points.parquet":
        assert call("inspect", file, "--recognized-only").json["drawings"] == 24


@pytest.mark.parametrize("name", [name for name in VARIANTS if ".parquet" not in name])
def test_blocks_and_pieces_may_end_anywhere(name, clean, tmp_path, monkeypatch):
    file = write(tmp_path / name, VARIANTS[name])
    reader = survey([str(file)], ReadOptions()).inputs[0].reader
    assert sum(len(fields.lines) for fields in reader.read(size=37)) == len(ROWS)
    monkeypatch.setattr(streams, "PIECE_BYTES", 211)
    same(call("inspect", file), clean)


def test_a_large_file_is_split_into_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "PIECE_BYTES", 1000)
    found = survey([str(write(tmp_path / "all.csv", CSV))], ReadOptions())
    pieces = found.inputs[0].reader.pieces()
    rows = [sum(len(chunk.table) for chunk in read_piece(found, 0, piece)) for piece in pieces]
    assert sum(rows) == len(ROWS) and max(rows) < len(ROWS) / 3


@pytest.mark.parametrize(
    ("pattern", "save"),
    [
        ("{}.bin", as_bin),
        ("full_binary_{}.bin", as_bin),
        ("full%2Fbinary%2F{}.bin", as_bin),
        ("{}/all.bin", as_bin),
        ("{}.json", lambda rows: json.dumps([row["drawing"] for row in rows])),
        ("{}.ndjson", lambda rows: as_ndjson(row["drawing"] for row in rows)),
        ("{}.csv", lambda rows: as_csv(rows, ["key_id", "drawing"])),
    ],
)
def test_the_label_comes_from_the_name_and_strays_are_no_classes(pattern, save, clean, tmp_path):
    for word in WORDS:
        write(tmp_path / pattern.format(word), save([row for row in ROWS if row["word"] == word]))
    test_file = as_csv(kaggle_rows(seed=1), ["key_id", "countrycode", "drawing"])
    for name in ("test_simplified.csv", "renamed.csv"):
        write(tmp_path / name, test_file)
    write(tmp_path / "sample_submission.csv", "key_id,word\n1,cat dog cow\n")
    write(tmp_path / "dataset-metadata.json", '{"title": "Doodles", "id": "x/y"}')
    for name in (".DS_Store", "README.md", "__MACOSX/._cat.csv", "~$cat.csv"):
        write(tmp_path / name, b"\0\1")
    result = call("inspect", tmp_path)
    same(result, clean)
    assert len(result.json["skipped"]) == 4


def test_the_digest_sees_labels_and_strokes(clean, tmp_path):
    for change in ({"word": "café"}, {"drawing": [[[1], [2]]]}):
        file = write(tmp_path / "other.csv", as_csv([ROWS[0] | change, *ROWS[1:]]))
        assert call("inspect", file).json["digest"] != clean["digest"]


def test_numbered_labels_need_class_names(clean, tmp_path):
    rows = changed(y=lambda row: WORDS.index(row["word"]))
    file = write(
        tmp_path / "train_k0.csv.gz", gzip.compress(as_csv(rows, ["drawing", "y"]).encode())
    )
    assert "--class-names" in refusal("inspect", file)
    names = write(tmp_path / "names.txt", "\ufeff" + "\r\n".join(WORDS))
    same(call("inspect", file, "--class-names", names), clean)
    assert "no class name" in refusal("inspect", file, "--class-names", write(names, "cat\ndog"))


def test_other_column_names(clean, tmp_path):
    file = write(
        tmp_path / "mine.csv", as_csv([{"Ink": as_points(r), "Sign": r["word"]} for r in ROWS])
    )
    assert "--column drawing=NAME" in refusal("inspect", file)
    same(call("inspect", file, "--column", "drawing=ink", "--column", "label=sign"), clean)
    assert "'sing'" in refusal("inspect", file, "--column", "drawing=ink", "--column", "label=sing")


@pytest.mark.parametrize("name", ["out.csv", "out.ndjson", "out.csv.gz"])
def test_convert_keeps_order_and_digest(name, clean, tmp_path):
    call("convert", write(tmp_path / "in.csv", CSV), "--out", tmp_path / name)
    same(call("inspect", tmp_path / name), clean)
    call("convert", tmp_path / name, "--out", tmp_path / "back.csv")
    assert (tmp_path / "back.csv").read_text() == CSV


def test_formulas_stay_text_and_read_back_the_same(tmp_path):
    source = write(
        tmp_path / "in.ndjson", as_ndjson(kaggle_rows(words=["=1+1", "@a", "'=b", "-1"]))
    )
    written = call("convert", source, "--out", tmp_path / "out.csv")
    words = [row["word"] for row in csv.DictReader((tmp_path / "out.csv").open())]
    assert words[:4] == ["'=1+1", "'@a", "''=b", "-1"]
    same(call("inspect", tmp_path / "out.csv"), written.json)


def test_labels_that_look_alike_are_kept_apart_with_a_warning(tmp_path):
    rows = kaggle_rows(words=["cat", "Cat.", "a", "A"])
    result = call("inspect", write(tmp_path / "in.csv", as_csv(rows)))
    assert result.json["classes"] == 4
    assert "'Cat.', 'cat' count as different" in result.said and "'A'" not in result.said


def test_googles_own_files(real_data):
    files = (real_data / "ndjson").glob("*.ndjson")
    rows = [json.loads(line) for file in files for line in file.read_bytes().splitlines()]
    keys, words = ({row[column] for row in rows} for column in ("key_id", "word"))
    report = call("inspect", real_data / "ndjson").json
    assert (report["drawings"], report["duplicates"]) == (len(keys), len(rows) - len(keys))
    assert set(report["class_counts"]) == words and len(keys) >= 3500
    answers = (real_data / "test_answers.csv").read_text().splitlines()[1:]
    report = call("inspect", real_data / "test_simplified.csv.gz").json
    assert (report["drawings"], report["classes"]) == (len(answers), 0)
