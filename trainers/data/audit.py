"""Count and list bad rows, and fail on a file that has too many."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from trainers.data.chunks import Chunk
from trainers.data.survey import Survey
from trainers.errors import InputError
from trainers.strokes.problems import REASONS, Problem

MAX_LISTED = 100_000


class BadRow(NamedTuple):
    file: str
    line: int
    reason: str

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}: {self.reason}"


class Audit:
    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self.rejected = 0
        self.bad_rows: list[BadRow] = []
        self.ruined_keys = 0
        self.formats: Counter[str] = Counter(item.reader.kind for item in survey.inputs)

    def watch(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """Pass on `chunks`, which must be in input order, with their bad rows still in them."""
        for index, of_file in groupby(chunks, key=lambda chunk: chunk.input):
            file = str(self._survey.inputs[index].file)
            first_line, rows, bad, examples = 1, 0, 0, list[BadRow]()
            for chunk in of_file:
                problems, lines = chunk.column("problem"), chunk.column("line")
                faulty = np.flatnonzero(problems)
                room = MAX_LISTED - len(self.bad_rows)
                found = [
                    BadRow(file, first_line + int(lines[row]), REASONS[Problem(problems[row])])
                    for row in faulty[: max(room, 3)]
                ]
                self.bad_rows += found[:room]
                examples = (examples + found)[:3]
                self.ruined_keys += int(chunk.column("ruined").sum())
                first_line += chunk.line_count
                rows, bad = rows + chunk.row_count, bad + len(faulty)
                yield chunk
            self.rejected += bad
            limit = self._survey.options.max_bad_share
            if self._survey.purpose != "predict" and bad > limit * rows:
                raise InputError(
                    f"{bad:,} of {rows:,} rows in {file} are bad, which is over the limit of "
                    f"{100 * limit:g}%.",
                    remedy="Mend the file, or raise --max-bad-share to pass over them."
                    + "".join(f"\n  line {row.line}: {row.reason}" for row in examples),
                    setting="data.max_bad_share",
                )
