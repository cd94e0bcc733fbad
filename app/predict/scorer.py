"""Evaluate runs on labelled drawings, and write submissions."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from trainers import scores
from trainers.config import Recovery, Resources
from trainers.data.audit import Audit
from trainers.data.categories import spelled_plainly
from trainers.data.chunks import Chunk, read_in_order
from trainers.data.manifest import SPLITS, Split
from trainers.data.options import ReadOptions
from trainers.data.survey import survey
from trainers.errors import InputError, SketchrayError, listed
from trainers.inference.predictor import classifier_card
from trainers.inference.scoring import Guesser, Judge, Models, row_ranges
from trainers.runs.run import Run
from trainers.storage import Location

from ..cluster.session import Cluster
from ..cluster.shared_paths import require_shared_storage, require_visible
from ..console.terminal import Terminal
from ..data import prepare
from .kaggle_csv import Submission, as_words

FEW_DRAWINGS = 50_000  # A CPU has scored them before Ray and a GPU have started.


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
        self.classes = classifier_card(runs[0]).classes
        for run in runs[1:]:
            if classifier_card(run).classes != self.classes:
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

        models, workers = self._place(total)
        judge = Judge(models, location, manifest["id"], np.array([numbers[name] for name in names]))
        results: Iterable[np.ndarray] = map(judge, row_ranges(sizes))
        if workers:
            from trainers.inference.pipeline import evaluate  # Ray must wait for `Cluster`.

            results = evaluate(judge, row_ranges(sizes), workers)
        judged, done = [], 0
        with self._terminal.progress("Evaluating") as update:
            for rows in results:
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
            models, workers = self._place(found.expected_drawings())
            guesser = Guesser(models, submission.needs_probabilities)
            chunks: Iterable[Chunk] = map(guesser, read_in_order(found))
            if workers:
                from trainers.inference.pipeline import predict

                chunks = predict(guesser, found, workers)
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

    def _place(self, drawings: int) -> tuple[Models, int]:
        """The models, and how many actors get them. With 0, this process does the work."""
        cluster, sizing, asked = self._cluster, self._sizing, self._resources
        insists = asked.workers or asked.gpus_per_worker or asked.accelerator_type
        insists = insists or isinstance(asked.gpus, list)
        models = Models(self._runs, self._best, self._flip, asked, sizing.cpus, sizing.gpus)
        if cluster.is_private and not insists and (drawings <= FEW_DRAWINGS or not sizing.gpus):
            os.environ.update(CUDA_VISIBLE_DEVICES="", KERAS_BACKEND="tensorflow")
            return replace(models, gpus=0), 0
        room = cluster.room(sizing)
        if sizing.gpus and not insists and not room:
            self._terminal.note("No GPU is free, so this runs on a CPU. --workers 1 waits for one.")
            return replace(models, gpus=0), 1
        fewest = sizing.fewest if asked.workers else 1
        if sizing.gpus and room < fewest:
            room = cluster.await_room(replace(sizing, fewest=fewest), Recovery().queue_timeout)
            if room < fewest:
                raise SketchrayError(
                    f"There is no room for {sizing.describe(fewest)}.{cluster.why_no_nodes()} "
                    "Try later, or pass --gpus none."
                )
        return models, max(fewest, min(sizing.most, room))

    def _warn(self, skipped: list[str], audit: Audit, keyless: int) -> None:
        warn = self._terminal.warn
        for reason in skipped:
            self._terminal.note(f"Skipped: {reason}")
        if odd := [word for word in as_words(self.classes) if "%20" in word]:
            warn(f"Some classes differ only in spaces and underscores, hence {listed(odd)}.")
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
