"""Read files in this process, and return values to assert on."""

import tracemalloc

import pytest

from trainers.data.chunks import read_in_order
from trainers.data.options import ReadOptions
from trainers.data.selection import Selection
from trainers.data.survey import survey
from trainers.errors import InputError
from trainers.strokes.packed import unpack


def _column(source, name):
    found = survey([str(source)], ReadOptions(), "predict")
    return [value for chunk in read_in_order(found) for value in chunk.table[name].to_pylist()]


def strokes_in(source):
    """Each drawing's [[xs, ys], ...]. A bad row has none."""
    return list(map(unpack, _column(source, "strokes")))


def problems_in(source):
    return _column(source, "problem")


def report_of(source, **options):
    """What `inspect` finds."""
    found = survey([str(source)], ReadOptions(**options), "look")
    selection = Selection(found)
    list(selection.select(read_in_order(found)))
    return selection.report()


def failure_of(source, **options):
    with pytest.raises(InputError) as error:
        report_of(source, **options)
    return error.value.failure


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
