"""Decide which good rows are kept. This sees all rows in input order, so no race decides it."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from trainers.data.audit import Audit
from trainers.data.categories import expand_presets, spelled_plainly
from trainers.data.chunks import Chunk
from trainers.data.dataset import MAX_CLASSES
from trainers.data.manifest import Report
from trainers.data.survey import Survey
from trainers.errors import InputError, did_you_mean, listed
from trainers.strokes.jit import inline, kernel
from trainers.strokes.keyed import mix

# The set of seen rows takes 10 to 15 bytes a drawing, and 25 for a moment if it has to grow.
MAX_LOAD, GROWTH, MAX_PLANNED = 0.8, 1.5, 64_000_000


class Selection:
    def __init__(self, survey: Survey, keep_duplicates: bool = False) -> None:
        self.audit = Audit(survey)
        self.classes: dict[str, int] = {}  # numbered as they are first seen
        self.counts = np.zeros(MAX_CLASSES, np.int64)
        self.duplicates = 0
        self._survey = survey
        self._keep_duplicates = keep_duplicates
        self._class_hashes = np.zeros(MAX_CLASSES, np.uint64)
        self._capped_counts = np.zeros(MAX_CLASSES, np.int64)
        self._seen = np.zeros(
            int(min(survey.expected_drawings(), MAX_PLANNED) / MAX_LOAD) + 1, np.uint64
        )
        self._sums = np.zeros(2, np.uint64)

    def select(self, chunks: Iterable[Chunk]) -> Iterator[tuple[Chunk, np.ndarray]]:
        """Each chunk with only its kept rows, and their numbers in `classes`."""
        for chunk in self.audit.watch(chunks):
            _keep(chunk, chunk.column("problem") == 0)
            numbers = np.zeros(len(chunk.labels), np.int64)
            for code in np.unique(chunk.column("label")):
                numbers[code] = self._number(chunk.labels[code])
            labels = numbers[chunk.column("label")]
            kept = self._admit(chunk, labels)
            _keep(chunk, kept)
            labels = labels[kept]
            np.add.at(self.counts, labels, 1)
            _add_to_digest(self._sums, chunk.column("hash").copy(), self._class_hashes[labels])
            yield chunk, labels
        self._check_outcome()

    @property
    def class_counts(self) -> dict[str, int]:
        counts = {name: int(self.counts[number]) for name, number in sorted(self.classes.items())}
        return {name: count for name, count in counts.items() if name and count}

    def report(self) -> Report:
        drawings = int(self.counts.sum())
        sums = f"{drawings} {self._sums[0]} {self._sums[1]}"
        return {
            "drawings": drawings,
            "classes": len(self.class_counts),
            "rejected": self.audit.rejected,
            "duplicates": self.duplicates,
            "digest": hashlib.sha256(sums.encode()).hexdigest()[:32],
            "class_counts": self.class_counts,
            "ruined_keys": self.audit.ruined_keys,
            "formats": dict(self.audit.formats),
            "skipped": self._survey.skipped,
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
        needed = (int(self.counts.sum()) + len(labels) + 1) / MAX_LOAD
        if needed > len(self._seen):
            self._seen = _rehash(self._seen, int(max(needed, len(self._seen) * GROWTH)))
        identities = chunk.column("identity") * np.uint64(not self._keep_duplicates)
        cap = self._survey.options.per_class
        if cap is None or self._survey.inputs[chunk.input].is_validation:
            cap = -1
        kept, duplicates = _admit(self._seen, identities, labels, self._capped_counts, cap)
        self.duplicates += duplicates
        return kept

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
                "`sketchray inspect` lists the classes."
            )
        if not self.counts.any():
            raise InputError("No drawing is left to use. Check the files and the options.")


def _keep(chunk: Chunk, rows: np.ndarray) -> None:
    if not rows.all():
        chunk.table = chunk.table.filter(pa.array(rows))


@inline
def _slot(table: np.ndarray, identity: np.uint64) -> Any:
    """Where `identity` is in the open-addressed set, or the empty place where it would go."""
    at: Any = np.int64((identity >> np.uint64(32)) * np.uint64(len(table)) >> np.uint64(32))
    while table[at] != 0 and table[at] != identity:
        at = at + 1 if at + 1 < len(table) else 0
    return at


@kernel
def _rehash(table: np.ndarray, size: int) -> np.ndarray:
    larger = np.zeros(size, np.uint64)
    for identity in table:
        if identity:
            larger[_slot(larger, identity)] = identity
    return larger


@kernel
def _admit(
    seen: np.ndarray, identities: np.ndarray, labels: np.ndarray, counts: np.ndarray, cap: int
) -> tuple[np.ndarray, int]:
    kept, duplicates = np.zeros(len(labels), np.bool_), 0
    for row in range(len(labels)):
        at = _slot(seen, identities[row])
        if seen[at]:
            duplicates += 1
        elif cap < 0 or counts[labels[row]] < cap:
            seen[at] = identities[row]
            counts[labels[row]] += cap >= 0
            kept[row] = True
    return kept, duplicates


@kernel
def _add_to_digest(sums: np.ndarray, strokes: np.ndarray, labels: np.ndarray) -> None:
    """Sums don't depend on the order of the rows."""
    for row in range(len(strokes)):
        sums[0] += mix(strokes[row], labels[row])
        sums[1] += mix(mix(labels[row], 1), strokes[row])
