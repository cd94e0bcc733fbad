"""Train a classifier on a prepared dataset."""

import csv
import itertools
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import keras
import numpy as np

from trainers import scores
from trainers.config import Config
from trainers.data import Batches, Dataset
from trainers.data.batches import Share
from trainers.data.spreadsheet import protect
from trainers.errors import InputError, RunFailed
from trainers.models import portable
from trainers.models.factory import ModelFactory
from trainers.models.transfer import inherit
from trainers.prefetch import in_processes, prefetched
from trainers.runs.model_card import ModelCard
from trainers.runs.records import Plan, Result, ValidationReport
from trainers.runs.run import Run
from trainers.training.callbacks import load_callbacks
from trainers.training.classifier import Classifier
from trainers.training.feed import Slice, parts_of_a_step, share_numbers, to_devices
from trainers.training.loss_scale import not_finite
from trainers.training.replicas import Replicas
from trainers.training.reporter import Reporter
from trainers.training.task import Validated
from trainers.training.validation import Validation


class Feed:
    """A global batch is cut into shares, each no larger than `micro_batch_size`."""

    def __init__(
        self, replicas: Replicas, batches: Batches, micro_batch_size: int, classifier: Classifier
    ) -> None:
        self._replicas, self._batches, self._classifier = replicas, batches, classifier
        self._parts = parts_of_a_step(batches.batch_size, replicas.count, micro_batch_size)

    def slice(
        self, step: int, alone: bool = False, draw: Callable[..., Share] | None = None
    ) -> Slice:
        """The drawings' weights add up to 1 over all workers, or with `alone` within this one."""
        replicas, batches, draw = self._replicas, self._batches, draw or self._batches.share
        numbers, every = share_numbers(replicas, self._parts), self._parts * replicas.count
        counts = [len(range(number, batches.count(step), every)) for number in numbers]
        total = np.float32(max(sum(counts), 1) if alone else batches.count(step))
        shares = [
            self._weighed(draw(step, number, every), count, total)
            for number, count in zip(numbers, counts, strict=True)
        ]
        return to_devices(replicas, shares, batches.seed, step), sum(counts)

    def _weighed(self, share: Share, count: int, total: np.float32) -> list[Any]:
        if not self._classifier.has_own_loss:
            return [share.images, share.labels, share.weights / total]
        # Keras's metrics would count the padding.
        images, labels, weights = keras.tree.map_structure(
            lambda a: a[: count or None], tuple(share)
        )
        return [
            images,
            self._classifier.targets(labels),
            (weights, np.float32(count / total)),
        ]


class StrokesTask:
    by_epoch, first_epoch = False, 0

    def __init__(self, replicas: Replicas, reporter: Reporter, config: Config, plan: Plan) -> None:
        """All ranks must meet here."""
        self._reporter, self._run = reporter, reporter.attempt.run
        dataset = _open_dataset(self._run)
        self._factory = ModelFactory(config, len(dataset.classes), self._run.code)
        self._config = config = self._factory.config
        self._batches = Batches(
            dataset, config.encoding, None, config.batch_size, config.seed,
            augment=config.augment, dtype=np.uint8,
        )  # fmt: skip
        self._classifier = Classifier(replicas, self._factory)
        for note in self._factory.notes:
            reporter.note(note)
        self.step, self.count = self._classifier.step, self._batches.count
        self._feed = Feed(replicas, self._batches, plan.micro_batch_size, self._classifier)

        cpus, is_python = int(plan.cpus_per_worker), config.encoding.is_own
        spare = cpus - 1 if plan.gpus_per_worker else cpus if is_python else 1
        self._threads = config.resources.input_threads or max(1, spare)
        self._processes = self._threads if is_python and max(cpus, self._threads) > 1 else 0
        self._validation = Validation(
            replicas,
            self._classifier,
            dataset,
            plan.micro_batch_size,
            self._threads,
            self._processes,
        )
        self.steps_per_epoch = len(self._batches)
        self.validation_steps = dataset.size("validation") / config.batch_size / 2

    @contextmanager
    def slices(self, first: int, alone: bool = False) -> Iterator[Iterator[Slice]]:
        with in_processes(self._batches.share, self._processes) as draw:
            make = partial(self._feed.slice, alone=alone, draw=draw)
            with closing(prefetched(make, itertools.count(first), self._threads)) as slices:
                yield slices

    def sample(self) -> Slice:
        return self._feed.slice(0)

    def callbacks(self) -> list[Any]:
        config, model = self._config, self.step.model
        found = load_callbacks(config.callbacks, model) if config.callbacks else []
        if patience := config.early_stopping.patience:
            delta = config.early_stopping.min_delta
            found.append(
                keras.callbacks.EarlyStopping(
                    "val_map3", delta, patience, mode="max", restore_best_weights=True
                )
            )
        if found:  # It only holds the rate for them.
            model.optimizer = keras.optimizers.SGD(config.optimizer.learning_rate)
        return found

    def start_afresh(self) -> None:
        if self._config.init_from:
            card = ModelCard.read((folder := self._run.parent_model).card_file)
            encoding = None if card.encoding.is_own else card.encoding
            parent = self._factory.load(folder.file.read(), encoding, len(card.classes))
            inherit(self.step.model, self._batches.classes, parent, card.classes)

    def validate(self, step: int, progress: float, in_full: bool, callbacks: Any) -> Validated:
        validation, config = self._validation, self._config
        between = step * config.batch_size / (max(progress, 0.01) * config.validations)
        subset = validation.subset(self._run, between)
        judged, own = validation.judge(
            validation.all_rows if in_full else subset, self._reporter.beat
        )
        if not np.isfinite(judged).all():
            raise not_finite("validation loss", step)
        self._judged, metrics = judged, scores.metrics(judged) | own
        ranked = scores.metrics(judged[subset]) | own if in_full else metrics
        return Validated(metrics, ranked, len(judged))

    def export(self, result: Result) -> None:
        head, classes = self._classifier.head, self._batches.classes
        report = scores.report(self._judged, classes)
        self._run.save_validation_report(
            ValidationReport(step=result.step, mistakes=scores.mistakes(self._judged), **report)
        )
        temperature = self._validation.temperature()
        if self._batches.dataset.manifest["options"].get("fold"):
            self._write_out_of_fold(temperature)
        self._run.model.save(
            portable.as_bytes(self._validation.models[0]),
            result,
            classes=classes,
            encoding=self._config.encoding,
            output=head.place,
            gives=head.kind,
            temperature=temperature,
        )

    def _write_out_of_fold(self, temperature: float) -> None:
        dataset = self._batches.dataset
        with self._run.out_of_fold.writing() as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(["key_id", "word", *map(protect, dataset.classes)])
            for rows, labels, logits in self._validation.logits_alone():
                chances = np.exp(scores.log_softmax(logits / temperature)).tolist()
                for row, label, each in zip(rows, labels, chances, strict=True):
                    names = dataset.key("validation", row), dataset.classes[label]
                    writer.writerow([*map(protect, names), *(f"{p:.4g}" for p in each)])
                self._reporter.beat()


def _open_dataset(run: Run) -> Dataset:
    try:
        return Dataset.with_id(run.dataset, run.record.dataset_id)
    except InputError as error:
        raise RunFailed(f"{error} {run.how_to_restore_the_dataset}") from error
