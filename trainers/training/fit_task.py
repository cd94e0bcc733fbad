"""Train a compiled model as Keras's `fit` would."""

import itertools
import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing
from functools import partial
from typing import Any

import keras
import numpy as np

from trainers.config import Config
from trainers.data.fit_data import fit_manifest, read_fit_data
from trainers.errors import RunFailed
from trainers.models import portable
from trainers.models.source import user_files, with_files_in
from trainers.runs.records import Plan, Result
from trainers.training.callbacks import load_callbacks
from trainers.training.faster_layers import speed_up
from trainers.training.feed import Slice, to_devices
from trainers.training.fit_batches import Arrays, Dealt, Indexed, rows_in, signature_of, take
from trainers.training.objective import CompiledLoss
from trainers.training.optimizers import KerasOptimizer
from trainers.training.replicas import Replicas
from trainers.training.reporter import Reporter
from trainers.training.step import Step
from trainers.training.task import Validated


class FitTask:
    by_epoch = True

    def __init__(self, replicas: Replicas, reporter: Reporter, config: Config, plan: Plan) -> None:
        self._replicas, self._reporter, self._run = replicas, reporter, reporter.attempt.run
        self._config, self._most = with_files_in(config, self._run.code), plan.micro_batch_size
        if not (manifest := fit_manifest(self._run.dataset)):
            raise RunFailed(f"A worker finds no data at {self._run.dataset}.")
        self._data = data = read_fit_data(self._run.dataset, manifest)
        together = config.batch_size // (manifest.batch_size or config.batch_size)
        self._training: Arrays | Indexed = (
            Indexed(data.training, together, config.seed, data.shuffle, data.class_weight)
            if manifest.batch_size
            else Arrays(data.training, config.batch_size, config.seed if data.shuffle else None)
        )
        self._held_out, self._held_out_steps = self._open_validation(manifest.batch_size)
        self.steps_per_epoch = (
            math.ceil((data.steps_per_epoch or 0) / together) or self._training.steps
        )
        self.validation_steps, self.first_epoch = self._held_out_steps / 2, data.initial_epoch

        saved = user_files(self._config)["model"].load().target
        self._losses = replicas.each(lambda: self._loss(saved.load()))
        each = iter(self._losses)
        optimizers = replicas.each(lambda: KerasOptimizer((loss := next(each)).model, loss.unused))
        scales = isinstance(self._losses[0].model.optimizer, keras.optimizers.LossScaleOptimizer)
        self.step = Step(replicas, self._losses, optimizers, "float16" if scales else "float32")
        self._evaluate = replicas.function(
            lambda x, y, weights: self._losses[replicas.here()].evaluate(x, y, *weights)
        )

    def slices(self, first: int, alone: bool = False) -> AbstractContextManager[Iterator[Slice]]:
        replicas, place = self._replicas, partial(self._place, self._training)
        return closing(self._training.stream(first, replicas.local, replicas.count, place))

    def sample(self) -> Slice:
        batch = self._training.examples()[0]
        share = take(batch, slice(math.ceil(self._training.per_step / self._replicas.count)))
        return self._place(self._training, 0, [[share]] * len(self._replicas.local))

    def count(self, step: int) -> int:
        return self._training.per_step

    def callbacks(self) -> list[Any]:
        return load_callbacks(self._config.callbacks or "", self.step.model)

    def start_afresh(self) -> None:
        pass

    def validate(self, step: int, progress: float, in_full: bool, callbacks: Any) -> Validated:
        self.step.equalize()
        epoch, when = (
            self.first_epoch + math.ceil(step / self.steps_per_epoch),
            self._data.validation_freq,
        )
        if not self._held_out or (epoch not in when if isinstance(when, list) else epoch % when):
            return Validated({}, {}, 0)
        replicas, figures = self._replicas, np.zeros(())
        place = partial(self._place, self._held_out)
        callbacks.on_test_begin()
        with closing(self._held_out.stream(0, replicas.local, replicas.count, place)) as stream:
            for batch, (parts, _) in enumerate(itertools.islice(stream, self._held_out_steps)):
                callbacks.on_test_batch_begin(batch)
                for x, y, weights, _ in parts:
                    each = replicas.gather(self._evaluate(x, y, weights))
                    figures = figures + sum(own.numpy() for own in each)
                callbacks.on_test_batch_end(batch, {"loss": figures[0] / max(figures[1], 1e-30)})
                self._reporter.beat()
        logs = self._losses[0].logs(figures := replicas.sum(figures))
        callbacks.on_test_end(logs)
        return Validated(logs, logs, round(float(figures[1]) * self._training.per_step))

    def export(self, result: Result) -> None:
        data = portable.as_bytes(self.step.model)
        self._run.model.save(data, result, classes=[], encoding=self._config.encoding)

    def _open_validation(self, rows_in_a_batch: int | None) -> tuple[Arrays | Indexed | None, int]:
        data, count = self._data, self._replicas.count
        if data.validation is None:
            return None, 0
        if isinstance(data.validation, keras.utils.PyDataset):
            batches = min(
                data.validation_steps or math.inf, data.validation.num_batches or math.inf
            )
            held_out = Indexed(data.validation, count, self._config.seed, False, limit=int(batches))
            return held_out, held_out.steps
        size = data.validation_batch_size or rows_in_a_batch or self._config.batch_size
        rows = slice(data.validation_steps and data.validation_steps * size)
        arrays = Arrays(take(data.validation, rows), size, None)
        return arrays, arrays.steps

    def _loss(self, model: keras.Model) -> CompiledLoss:
        speed_up(model)
        held_out = signature_of(self._held_out.examples()) if self._held_out else None
        return CompiledLoss(model, signature_of(self._training.examples()), held_out=held_out)

    def _place(self, source: Arrays | Indexed, step: int, dealt: Dealt) -> Slice:
        """A replica that has less to do than the others gets parts that count for nothing."""
        most, shares, rows = self._most, [], 0
        pieces = [
            [take(b, slice(at, at + most)) for b in own for at in range(0, rows_in(b), most)]
            for own in dealt
        ]
        parts = list(itertools.zip_longest(*pieces)) or [(None,) * len(pieces)]
        for piece in itertools.chain(*parts):
            count = rows_in(piece) if piece else 0
            x, y, weights = piece or take(source.examples()[0], slice(most))
            shares.append([x, y, (weights, np.float32(count / self._training.per_step))])
            rows += count
        return to_devices(self._replicas, shares, self._config.seed, step), rows
