import gzip
import json
import os

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import as_csv, as_ndjson, call, kaggle_rows, refusal, refusal_code, write
from tests.trainers.data.test_formats import as_bin, zipped
from trainers.data import sources, streams

ROWS = kaggle_rows(500)
CSV = as_csv(ROWS)


@pytest.mark.parametrize("piece_bytes", [streams.PIECE_BYTES, 5000])
@pytest.mark.parametrize(
    ("name", "save", "first_line"), [("a.csv", as_csv, 2), ("a.ndjson", as_ndjson, 1)]
)
def test_bad_rows_are_listed_with_line_and_reason(
    name, save, first_line, piece_bytes, tmp_path, monkeypatch
):
    monkeypatch.setattr(streams, "PIECE_BYTES", piece_bytes)
    rows = [dict(row) for row in ROWS]
    rows[100]["drawing"] = [[[1, 2], [3]]]
    rows[200]["drawing"] = []
    rows[300]["drawing"] = [[[float("nan")], [3]]]
    rows[400]["word"] = ""
    lines = save(rows).splitlines()
    cut = first_line - 1 + 450
    lines[cut] = "\n\n" + lines[cut][: lines[cut].index("[") + 4]
    file = write(tmp_path / name, "\n".join(lines))

    result = call("inspect", file)
    assert (result.json["drawings"], result.json["rejected"]) == (495, 5)
    expected = {100: "unequal", 200: "no strokes", 300: "NaN", 400: "no label", 452: "cut off"}
    for row, (index, reason) in zip(result.json["bad_rows"], expected.items(), strict=True):
        assert (row["file"], row["line"]) == (str(file), first_line + index)
        assert reason in row["reason"]
    assert f"line {first_line + 100}" in result.said
    assert "5 of 500 rows" in refusal("inspect", file, "--max-bad-share", 0.009)


def test_the_limit_on_bad_rows_holds_for_each_file(tmp_path):
    write(tmp_path / "good.csv", CSV)
    write(tmp_path / "poor.csv", as_csv(kaggle_rows(20, seed=1)) + "NZ,[],1,True,,cat\n")
    assert "poor.csv" in refusal("inspect", tmp_path)
    assert call("inspect", tmp_path, "--max-bad-share", 0.05).json["drawings"] == 520


UNREADABLE = {
    "cut.csv.gz": (gzip.compress(CSV.encode())[:-20], "truncated"),
    "cut.zip": (zipped(**{"a.csv": CSV})[:-30], "truncated"),
    "cut.bin": (as_bin(ROWS)[:-3], "truncated"),
    "cut.json": (json.dumps(ROWS)[:-50], "truncated"),
    "cut-between.json": (json.dumps(ROWS)[:-1] + ",", "truncated"),
    "trailing.json": (json.dumps(ROWS) + "[]", "one whole JSON list"),
    "cut.parquet": (pd.DataFrame(ROWS).to_parquet()[:-9], "truncated"),
    "empty.csv": ("", "empty"),
    "header.csv": ("drawing,word\n", "no rows"),
    "no-drawing.csv": (as_csv(ROWS, ["key_id", "timestamp", "word"]), "no column 'drawing'"),
    "submission.csv": ("key_id,word\n1,a b c\n", "submission"),
    "twice.csv": (as_csv(ROWS, ["drawing", "word", "word"]), "two columns"),
    "which.csv": (as_csv(ROWS, ["word", "drawing", "word"], header=False), "Add a header"),
    "points.csv": ("id,x,y\n1,2,3\n", "--column stroke=NAME"),
    "bitmaps.npy": (b"\x93NUMPY", "holds bitmaps"),
    "book.xlsx": (b"PK", "is a spreadsheet"),
    "other.xml": ("<?xml version='1.0'?><rows/>", "is XML, with the root <rows>"),
    "several.json": (json.dumps({"cat": ROWS[:2], "dog": ROWS[2:4]}), "several keys: 'cat', 'dog'"),
    "cut-wrapped.json": (json.dumps({"all": ROWS})[:-9], "truncated"),
    "cp1251.csv": (as_csv(kaggle_rows(words=["кошка", "дом"])).encode("cp1251"), "--text-encoding"),
    "rounded.csv": ("id,stroke,x,y\n9.1E+15,0,1,2\n9.1E+15,0,3,4\n", "rounded by a spreadsheet"),
    "two-in-one.csv": ("stroke,x,y\n0,1,2\n1,3,4\n0,5,6\n", "--column key=NAME"),
    "entity.svg": (
        '<!DOCTYPE s [<!ENTITY e SYSTEM "file:///etc/hostname">]><svg>&e;</svg>',
        "entities",
    ),
    "picture.csv": (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)), "isn't text"),
    "long.csv": (CSV + 'NZ,"' + "[" * (5 << 20), "more than 4 MiB"),
    "long.ndjson": ('{"drawing":' + "[" * (9 << 20), "more than 4 MiB"),
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_a_file_that_cannot_be_read_names_the_cause(name, tmp_path):
    content, cause = UNREADABLE[name]
    message = refusal("convert", write(tmp_path / name, content), "--out", tmp_path / "out.csv")
    assert cause in message and name in message
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_an_archive_that_unpacks_too_far(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "ALWAYS_UNPACKED_BYTES", 1 << 20)
    bomb = write(tmp_path / "a.csv.gz", gzip.compress(CSV.encode() + b"\n" * (30 << 20)))
    assert refusal_code("inspect", bomb) == "too_large"
    many = zipped(**{f"{number}.csv": "\n" * (1 << 19) for number in range(50)})
    assert refusal_code("inspect", write(tmp_path / "a.zip", many)) == "too_large"


def test_strokes_that_fit_both_layouts(tmp_path):
    file = write(tmp_path / "a.csv", 'ink,word\n"[[[1, 2], [3, 4]]]",a\n')
    arguments = ("convert", file, "--column", "drawing=ink", "--out", tmp_path / "out.csv")
    assert "--stroke-layout" in refusal(*arguments)
    call(*arguments, "--stroke-layout", "points")
    assert "[[[1, 3], [2, 4]]]" in (tmp_path / "out.csv").read_text()


def test_paths_with_nothing_to_read(tmp_path):
    assert refusal_code("inspect", tmp_path / "absent") == "not_found"
    assert refusal_code("inspect", tmp_path / "*.csv") == "not_found"
    assert refusal_code("inspect", tmp_path) == "not_found"


def test_convert_never_overwrites_its_input(tmp_path):
    file = write(tmp_path / "a.csv", CSV)
    assert refusal_code("convert", file, "--out", file) == "would_overwrite"
    os.mkfifo(tmp_path / "pipe.csv")
    assert refusal_code("convert", file, "--out", tmp_path / "pipe.csv") == "bad_value"


SAMPLES = {
    "a.csv": as_csv(ROWS[:4]).encode(),
    "a.ndjson": as_ndjson(ROWS[:4]).encode(),
    "a.json": json.dumps(ROWS[:4]).encode(),
    "a.bin": as_bin(ROWS[:4]),
    "p.csv": b"id,label,stroke,x,y\n1,a,0,1,2\n1,a,0,3,4\n2,b,0,5,6\n",
    "a.zip": zipped(**{"a.csv": as_csv(ROWS[:4])}),
    "a.csv.gz": gzip.compress(as_csv(ROWS[:4]).encode()),
    "wrapped.json": json.dumps({"all": ROWS[:4]}, indent=1).encode(),
    "canvas.json": json.dumps([{"points": [{"x": 1, "y": 2}, {"x": 30, "y": 4}]}]).encode(),
    "a.svg": b'<svg><g transform="scale(2)"><path d="M1 2L30 4c1 2 3 4 5 6z"/></g></svg>',
    "a.inkml": b"<ink><trace>1 2, '30 '4, 1 1</trace></ink>",
    "a.parquet": pd.DataFrame(ROWS[:4]).to_parquet(),
}
edits = st.tuples(
    st.floats(0, 1),
    st.integers(0, 9),
    st.binary(max_size=3) | st.text('"\\,;[]{}:\r\n\0 ', max_size=3).map(str.encode),
)


@given(st.sampled_from(list(SAMPLES)), st.lists(edits, min_size=1, max_size=4))
def test_damaged_files_give_a_result_or_a_message(tmp_path_factory, name, edits):
    data = SAMPLES[name]
    for where, removed, inserted in edits:
        at = int(where * len(data))
        data = data[:at] + inserted + data[at + removed :]
    folder = tmp_path_factory.getbasetemp() / "damaged"
    result = call(
        "convert", write(folder / name, data), "--max-bad-share", 1, "--out", folder / "o.csv"
    )
    assert result.status == (2 if "error" in result.json else 0)
