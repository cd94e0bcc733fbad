"""Which reader a file gets. A file that none can read is refused, saying what it is."""

from functools import partial

from trainers.data.columns import NotDrawings
from trainers.data.formats.base import Reader
from trainers.data.formats.binary import Binary
from trainers.data.formats.delimited import Delimited
from trainers.data.formats.documents import Document
from trainers.data.formats.json_document import read_json_document
from trainers.data.formats.json_records import JsonRecords
from trainers.data.formats.parquet import Parquet
from trainers.data.formats.sketch_rnn import read_sketch_rnn
from trainers.data.formats.xml_ink import read_xml
from trainers.data.options import ReadOptions
from trainers.data.sources import DANGLING, SourceFile
from trainers.data.streams import MAX_ROW_BYTES, Text, row_too_long
from trainers.errors import InputError

NOT_READ = {
    (".npy",): "a NumPy array, which in Quick, Draw! holds bitmaps and no strokes",
    (".pkl", ".pickle", ".joblib", ".pt"): "a pickle, which could run any code",
    (".xlsx", ".xls", ".ods", ".numbers"): "a spreadsheet",
    (".png", ".jpg", ".jpeg", ".gif", ".bmp", ".webp", ".pdf"): "a picture, with no strokes",
    (".h5", ".hdf5", ".mat"): "an HDF5 or MATLAB file",
    (".tar", ".tgz", ".7z", ".rar"): "an archive that must be unpacked first",
    (".feather", ".arrow"): "an Arrow file",
    (".db", ".sqlite"): "a database",
    (".tfrecord", ".tfrecords"): "a TFRecord file",
}


def choose_reader(file: SourceFile, options: ReadOptions) -> Reader:
    if file.size == DANGLING:
        raise NotDrawings(f"{file} is a link to a file that doesn't exist.")
    if file.sketch_rnn_part:
        return Document.detect(file, "npz", partial(read_sketch_rnn, file), options)
    for suffixes, what in NOT_READ.items():
        if file.suffix in suffixes:
            raise InputError(
                f"{file} is {what}. Sketchray doesn't read {file.suffix} files: save the drawings "
                "as CSV or ndjson."
            )
    if file.member and file.suffix in (".zip", ".npz"):
        raise NotDrawings(f"{file} is a zip file inside another. Unpack it to use it.")
    if file.suffix == ".npz":
        raise NotDrawings(f"{file} isn't sketch-rnn's .npz, with `train`, `valid` and `test`.")
    if file.suffix == ".bin":
        return Binary(file)
    if file.suffix == ".parquet":
        return Parquet.detect(file, options)
    return _reader_of_text(Text.detect(file, options.text_encoding), options)


def _reader_of_text(text: Text, options: ReadOptions) -> Reader:
    file = text.file
    head = text.head()
    start = head.lstrip()
    if not start:
        raise NotDrawings(f"{file} is empty.")
    starts_as_xml = start.startswith((b"<?xml", b"<svg", b"<ink", b"<!"))
    if starts_as_xml or file.suffix in (".svg", ".inkml", ".xml"):
        kind = "svg" if b"<svg" in head else "inkml"
        return Document.detect(file, kind, partial(read_xml, file), options)
    if start.startswith(b"{") or file.suffix in (".json", ".ndjson", ".jsonl"):
        if streaming := JsonRecords.detect(text, head, options):
            return streaming
        return Document.detect(file, "json", partial(read_json_document, text, options), options)
    if len(head) > MAX_ROW_BYTES and b"\n" not in head:
        raise row_too_long(file)
    if b"\0" in head[:1024]:
        raise InputError(f"{file} isn't text. Save the drawings as CSV or ndjson.")
    return Delimited.detect(text, head, options)
