"""Evaluate runs on labelled drawings, and write submissions."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from trainers import scores
from trainers.config import Resources
from trainers.data.audit import Audit
from trainers.data.categories import spelled_plainly
from trainers.data.manifest import SPLITS, Split
from trainers.data.options import ReadOptions
from trainers.data.survey import survey
from trainers.errors import InputError, listed
from trainers.runs.run import Run
from trainers.storage import Location

from ..cluster.session import Cluster
from ..cluster.shared_paths import require_shared_storage, require_visible
from ..console.terminal import Terminal
from ..data import prepare
from .kaggle_csv import Submission

if TYPE_CHECKING:
    from trainers.inference.pipeline import Pool


class Scorer:
    def __init__(
        self,
        runs: Sequence[Run],
        best: bool,
        flip: bool,
        resources: Resources,
        cluster: Cluster,
        terminal: Terminal,
    ) -> None:
        self._runs, self._best, self._flip, self._resources = runs, best, flip, resources
        self._cluster, self._terminal = cluster, terminal
        self.classes = runs[0].model_card().classes
        for run in runs[1:]:
            if run.model_card().classes != self.classes:
                raise InputError(
                    f"{runs[0].name!r} and {run.name!r} know different classes, so they can't make "
                    "an ensemble."
                )
        self._sizing = cluster.fit(resources)
        require_visible(cluster, [run.folder for run in runs])

    def evaluate(
        self, data: Sequence[str], options: ReadOptions, split: Split | None, storage: Location
    ) -> dict[str, Any]:
        require_shared_storage(self._cluster, storage)
        location, manifest = prepare.obtain(data, options, storage, self._cluster, self._terminal)
        numbers = {spelled_plainly(name): number for number, name in enumerate(self.classes)}
        numbers |= {name: number for number, name in enumerate(self.classes)}
        names = [
            name if name in numbers else spelled_plainly(name) for name in manifest["class_names"]
        ]
        if unknown := [name for name in names if name not in numbers]:
            raise InputError(
                f"The model doesn't know {listed(unknown)}. It knows {listed(self.classes)}. Keep "
                "to known classes with --classes."
            )
        if split != "validation" and any(r.record.dataset_id == manifest["id"] for r in self._runs):
            self._terminal.warn(
                "The model was trained on most of these drawings. --split validation leaves "
                "those out."
            )
        sizes = {name: manifest["splits"][name] for name in SPLITS if split in (None, name)}
        if not (total := sum(sizes.values())):
            raise InputError(f"The {split} split of this data is empty. Leave out --split.")

        pool = self._pool()
        from trainers.inference.pipeline import evaluate

        judged, done = [], 0
        with self._terminal.progress("Evaluating") as update:
            classes = np.array([numbers[name] for name in names])
            for rows in evaluate(pool, location, manifest["id"], sizes, classes):
                judged.append(rows)
                done += len(rows)
                update(f"{done:,} drawings", done / total)
        return scores.report(np.concatenate(judged), self.classes)

    def predict(
        self, sources: Sequence[str], options: ReadOptions, submission: Submission
    ) -> dict[str, Any]:
        found = survey(sources, options, "predict")
        for file in submission.files:
            file.check_against(found)
            file.check_outside(self._runs)
        require_visible(self._cluster, prepare.first_files(found))
        audit = Audit(found)
        with submission.writing(self.classes) as add:
            pool = self._pool()
            from trainers.inference.pipeline import predict

            chunks = predict(pool, found, submission.needs_probabilities)
            for chunk in audit.watch(
                prepare.with_progress(chunks, found, "Predicting", self._terminal)
            ):
                guesses = chunk.table["guesses"].combine_chunks()
                values = guesses.flatten().to_numpy().reshape(-1, guesses.type.list_size)
                add(chunk.table["key"].to_pylist(), values)
        self._warn(found.skipped, audit, submission.keyless)
        return {
            "out": str(submission.out),
            "drawings": submission.rows,
            "unreadable": audit.rejected,
            "ruined_keys": audit.ruined_keys,
            "bad_rows": [row._asdict() for row in audit.bad_rows],
        }

    def _pool(self) -> "Pool":
        self._cluster.connect()
        from trainers.inference.pipeline import (
            Pool,  # It imports Ray, which must wait for `Cluster`.
        )

        sizing = self._sizing
        fewest = sizing.fewest if self._resources.workers else 1  # It starts no more than it must.
        workers = max(fewest, min(sizing.most, self._cluster.room(sizing)))
        return Pool(
            self._runs, self._best, self._flip, self._resources, workers, sizing.cpus, sizing.gpus
        )

    def _warn(self, skipped: list[str], audit: Audit, keyless: int) -> None:
        warn = self._terminal.warn
        for reason in skipped:
            self._terminal.note(f"Skipped: {reason}")
        if keyless:
            warn(f"{keyless:,} row(s) have no key, so their row number, from 0, stands for it.")
        if audit.ruined_keys:
            warn(
                f"A spreadsheet has ruined {audit.ruined_keys:,} key(s), as in 9.00001E+15, so "
                "Kaggle will refuse this file. Predict from the original instead."
            )
        if audit.rejected:
            warn(
                f"{audit.rejected:,} row(s) couldn't be read, and got the first classes as a guess:"
            )
            for row in audit.bad_rows[:5]:
                warn(f"  {row}")
