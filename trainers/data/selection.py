"""Decide which good rows are kept. This sees all rows in input order, so no race decides it."""

import hashlib
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from trainers.data.audit import Audit
from trainers.data.categories import expand_presets, spelled_plainly
from trainers.data.chunks import Chunk
from trainers.data.dataset import MAX_CLASSES
from trainers.data.duplicates import NO_CAP, SeenRows
from trainers.data.manifest import LabelConflict, Report
from trainers.data.survey import Survey
from trainers.errors import InputError, did_you_mean, listed
from trainers.strokes.jit import kernel
from trainers.strokes.keyed import mix

MAX_LISTED_CONFLICTS = 100


class Selection:
    """Drops bad rows, duplicates and the rows beyond `per_class`, and counts what it sees."""

    def __init__(self, survey: Survey, keep_duplicates: bool = False) -> None:
        self.audit = Audit(survey)
        self.classes: dict[str, int] = {}  # numbered as they are first seen
        self.counts = np.zeros(MAX_CLASSES, np.int64)
        self._survey = survey
        self._keep_duplicates = keep_duplicates
        self._seen = SeenRows(survey.expected_drawings())
        self._duplicates = 0
        self._conflict_count = 0
        self._conflicts: list[LabelConflict] = []
        self._class_hashes = np.zeros(MAX_CLASSES, np.uint64)
        self._digest_sums = np.zeros(2, np.uint64)

    def select(self, chunks: Iterable[Chunk]) -> Iterator[tuple[Chunk, np.ndarray]]:
        """Yield each chunk with only its kept rows, and those rows' numbers in `classes`."""
        for chunk in self.audit.watch(chunks):
            _keep(chunk, chunk.column("problem") == 0)
            numbers = np.zeros(len(chunk.labels), np.int64)
            for code in np.unique(chunk.column("label")):
                numbers[code] = self._number(chunk.labels[code])
            labels = numbers[chunk.column("label")]
            is_kept = self._admit(chunk, labels)
            _keep(chunk, is_kept)
            labels = labels[is_kept]
            np.add.at(self.counts, labels, 1)
            hashes = chunk.column("hash").copy()
            _add_to_digest(self._digest_sums, hashes, self._class_hashes[labels])
            yield chunk, labels
        self._check_outcome()

    @property
    def class_counts(self) -> dict[str, int]:
        counts = {name: int(self.counts[number]) for name, number in sorted(self.classes.items())}
        return {name: count for name, count in counts.items() if name and count}

    def report(self) -> Report:
        drawings = int(self.counts.sum())
        sums = " ".join(map(str, [drawings, *self._digest_sums.tolist()]))
        return {
            "drawings": drawings,
            "classes": len(self.class_counts),
            "rejected": self.audit.rejected,
            "duplicates": self._duplicates,
            "label_conflicts": self._conflict_count,
            "conflicting_rows": self._conflicts,
            "digest": hashlib.sha256(sums.encode()).hexdigest()[:32],
            "class_counts": self.class_counts,
            "ruined_keys": self.audit.ruined_keys,
            "formats": dict(self.audit.formats),
            "skipped": self._survey.skipped,
            "validation_files": self._survey.validation_files,
            "absent_classes": self._absent(expand_presets(self._survey.options.classes)),
        }

    def _number(self, name: str) -> int:
        if name not in self.classes:
            if len(self.classes) == MAX_CLASSES:
                raise InputError(
                    f"There are more than {MAX_CLASSES:,} classes. Check --column label=NAME."
                )
            digest = hashlib.sha256(name.encode()).digest()
            self._class_hashes[len(self.classes)] = int.from_bytes(digest[:8], "little")
            self.classes[name] = len(self.classes)
        return self.classes[name]

    def _admit(self, chunk: Chunk, labels: np.ndarray) -> np.ndarray:
        """Return for each row whether it is new, and within its class's cap."""
        item = self._survey.inputs[chunk.input]
        identities = chunk.column("identity") * np.uint64(not self._keep_duplicates)
        cap = self._survey.options.per_class
        if cap is None or item.is_validation:
            cap = NO_CAP
        is_kept, first_labels = self._seen.admit(identities, labels, cap)
        is_duplicate = first_labels >= 0
        self._duplicates += int(is_duplicate.sum())

        conflicts = np.flatnonzero(is_duplicate & (first_labels != labels))
        self._conflict_count += len(conflicts)
        for row in conflicts[: MAX_LISTED_CONFLICTS - len(self._conflicts)]:
            names = list(self.classes)
            self._conflicts.append(
                {
                    "file": str(item.file),
                    "key": chunk.table["key"][row].as_py(),
                    "kept": names[first_labels[row]],
                    "dropped": names[labels[row]],
                }
            )
        return is_kept

    def _absent(self, names: list[str]) -> list[str]:
        present = set(map(spelled_plainly, self.class_counts))
        return [name for name in names if spelled_plainly(name) not in present]

    def _check_outcome(self) -> None:
        by_name = [
            name for name in self._survey.options.classes if expand_presets([name]) == [name]
        ]
        if absent := self._absent(by_name):
            stems = {item.file.stem for item in self._survey.inputs} - set(absent)
            raise InputError(
                f"There are no drawings of {listed(absent)}. {did_you_mean(absent[0], stems)} "
                "`sketchray inspect` lists the classes.",
                code="not_found",
            )
        if not self.counts.any():
            raise InputError("No drawing is left to use. Check the files and the options.")


def _keep(chunk: Chunk, rows: np.ndarray) -> None:
    if not rows.all():
        chunk.table = chunk.table.filter(pa.array(rows))


@kernel
def _add_to_digest(sums: np.ndarray, strokes: np.ndarray, labels: np.ndarray) -> None:
    """Add each row's hash to two sums, which don't depend on the order of the rows."""
    for row in range(len(strokes)):
        sums[0] += mix(strokes[row], labels[row])
        sums[1] += mix(mix(labels[row], 1), strokes[row])
