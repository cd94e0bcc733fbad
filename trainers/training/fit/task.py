"""Train a compiled model as Keras's `fit` would: the same steps, hooks and logs, in order."""

import itertools
import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, redirect_stdout
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainers.config import FitConfig
from trainers.runs.checkpoints import Arrays, TrainState
from trainers.runs.records import Plan, Result
from trainers.strokes.keyed import derive_key
from trainers.training.callbacks import Callbacks
from trainers.training.faults import in_brief
from trainers.training.fit import own_statistics
from trainers.training.fit.batch_server import EpochRequest, Split
from trainers.training.fit.description import describe_program
from trainers.training.fit.feed import Feed
from trainers.training.fit.loading import load_fit, migrate_checkpoint, save_model
from trainers.training.fit.shared_step import SharedStep
from trainers.training.fit.sharing_note import sharing_note
from trainers.training.progress import EpochProgress
from trainers.training.replicas import Replicas
from trainers.training.reporter import Reporter
from trainers.training.step import Batch, Link
from trainers.training.task import Validated, finite_numbers
from trainers.training.variables import assign, values_of


class FitTask:
    """See `Task` for what each method does."""

    def __init__(
        self, replicas: Replicas, reporter: Reporter, config: FitConfig, plan: Plan
    ) -> None:
        self._replicas = replicas
        self._reporter = reporter
        self._config = config
        self._run = reporter.attempt.run
        self._fit = load_fit(self._run, config, replicas)
        self._data = self._fit.data
        self.model = self._fit.programs[0].model
        self.variables = [program.variables() for program in self._fit.programs]
        self.variables[0].other.extend(self._fit.extra_variables)
        self._description = describe_program(self._fit.programs[0], self._fit.manifest.arguments)
        if replicas.is_chief:
            self._run.save_program(self._description)

        self._feed = Feed(self._fit, self._run, config, replicas, self._state_for_the_caller)
        self.validation_cost: float = self._feed.batches_per_epoch("validation") or 0
        self.use_xla(False)

        self._batches: Generator[Batch, None, None] | None = None  # of the epoch under way
        self._data_has_run_out = False
        self._step_logs: dict[str, Any] = {}  # what the model's latest step returned

    def total_steps(self) -> float:
        """An estimate until the last epoch ends, since only the data tells an epoch's length."""
        budget = self._config.budget
        state = self._state
        if not budget.epochs:
            return budget.steps or math.inf
        per_epoch = self._feed.batches_per_epoch("training") or math.inf
        epochs_left = self._data.initial_epoch + budget.epochs - state.epoch
        if epochs_left <= (1 if self._data_has_run_out else 0):
            return state.step
        steps_left = np.ceil(epochs_left * per_epoch) - state.epoch_step
        return state.step + max(steps_left, 1 if epochs_left >= 1 else 0)

    def epochs_due(self, budget_fraction: float) -> int:
        return self._state.epoch + self._data_has_run_out

    def steps_to_epoch_end(self) -> float:
        return math.inf

    def restore(self, state: TrainState, arrays: Arrays | None) -> None:
        self._state = state
        self._progress = EpochProgress.restore(state, arrays)
        if arrays is None:
            state.epoch = self._data.initial_epoch
        else:
            for variables in self.variables:
                assign(variables.model, arrays.model)
                assign(variables.optimizer, arrays.optimizer)
                if self._progress.variables is not None:
                    assign(variables.other, self._progress.variables[: len(variables.other)])
            if self._progress.variables is None:
                migrate_checkpoint(self._fit, self._config, state, self._progress.metrics)
            else:
                self._step_logs = self._progress.metrics
            if state.epoch_step and not self._step_logs:  # Earlier releases stored none.
                self._step_logs = self.model.get_metrics_result()
            self._reporter.note(self._feed.resume(state))
        if not state.epoch_step:
            self._reset_metrics()

    def arrays(self) -> Arrays:
        own = self.variables[0]
        progress = EpochProgress(
            self.callbacks.changes(), _python_logs(self._step_logs), values_of(own.other)
        )
        return Arrays(values_of(own.model), values_of(own.optimizer), progress.encode())

    def use_xla(self, enabled: bool) -> None:
        self.uses_xla = enabled
        parts = (self._replicas, self._fit)
        self._training = SharedStep(*parts, "train_step", enabled, self._next_seed)
        self._dry_step = self._training.over(Link(self._replicas.all_devices, is_dry_run=True))
        validation = SharedStep(*parts, "test_step", enabled, self._next_seed)
        self._test_step = validation.over(Link(self._replicas.all_devices))

    def dry_run(self) -> None:
        for output in self._dry_step(self._feed.example().inputs):
            output.loss_and_rate.numpy()

    @contextmanager
    def training(self, link: Link, with_callbacks: bool) -> Iterator[None]:
        self._link = link
        self._train_step = self._training.over(link)
        self._say_how_the_step_is_shared()
        self._begin_callbacks(with_callbacks)
        with ExitStack() as stack:
            stack.callback(self._feed.close)
            stack.callback(self._close_epoch)
            yield

    def next_batch(self) -> Batch | None:
        if self._batches is None:
            request = self._request("training", skip=self._state.epoch_step)
            self._batches = self._feed.epoch(request, self._is_local_sgd)
            self._show("on_epoch_begin", self._state.epoch)
        batch = next(self._batches, None)
        self._data_has_run_out = batch is None
        return batch

    def train_step(self, batch: Batch, budget_fraction: float) -> Sequence[tf.Tensor]:
        outputs = self._train_step(batch.inputs)
        self._step_logs = outputs[0].logs
        return [output.loss_and_rate for output in outputs]

    def record_round(self, metric_sums: np.ndarray) -> list[dict[str, float]]:
        """As in Keras, a loss that isn't finite ends nothing. TerminateOnNaN does that."""
        if not np.isfinite(metric_sums[:, 0]).all():
            self._reporter.note("The loss is not finite (NaN or infinite). Training goes on.")
        if self._progress_bar and self._progress_bar.verbose == 1:
            self._show("on_train_batch_end", self._state.epoch_step - 1, self.training_logs())
        return [
            {"loss": round(loss, 5), "learning_rate": float(f"{rate:.5g}")}
            for loss, rate in (metric_sums / self._link.group.size).tolist()
        ]

    def training_logs(self) -> dict[str, Any]:
        return _python_logs(self._step_logs)

    def validate(self, budget_fraction: float, is_final: bool) -> Validated:
        self._close_epoch()
        logs = self._epoch_logs(self._step_logs)
        samples = 0
        if self._feed.has_validation and _is_due(self._state.epoch + 1, self._data.validation_freq):
            validation_logs, samples = self._evaluate(self.callbacks)
            logs |= _as_validation_logs(validation_logs)
        if self._progress_bar:
            self._progress_bar.seen = self._state.epoch_step
        return Validated(logs, logs, logs, samples)

    def end_epoch(self) -> None:
        self._close_epoch()
        if self._progress_bar:
            self._show("on_epoch_end", self._state.epoch - 1, self.callbacks.epoch_logs)
        self._data_has_run_out = False
        self._reset_metrics()

    def finish(self) -> bool:
        self._close_epoch()
        if isinstance(self.model.optimizer, keras.Optimizer) and self.model.optimizer.built:
            self.model.optimizer.finalize_variable_values(self.model.trainable_weights)
        self.callbacks.end()
        if self._fit.manifest.builds_model and self._feed.has_validation:
            self._score_the_final_weights()
        return False

    def export(self, result: Result, keep_model: bool) -> None:
        if keep_model:
            return
        self._run.callback_states.write(self._state_as_bytes())
        try:
            data = save_model(self._run, self.model)
        except Exception as error:
            data = None
            self._reporter.note(
                f"The run has no model.keras, since Keras can't save this model: {in_brief(error)} "
                "Its weights are kept all the same."
            )
        self._run.model.save(data, result)

    @property
    def _is_local_sgd(self) -> bool:
        return self._link.group is self._replicas.own_devices

    def _next_seed(self) -> int:
        """It follows the step, so that no two graphs of a run repeat their noise."""
        return int(derive_key(self._config.seed, self._reporter.report.step)) % 2**31

    def _say_how_the_step_is_shared(self) -> None:
        link = self._link
        example = self._feed.example(self._is_local_sgd).inputs[0]
        if link.group.size > 1:
            traffic = self._training.traffic(link, example)
            bits = 16 if link.compressor else 32
            self._description.sharing = sharing_note(self.model, traffic, link.group.size, bits)
            self._reporter.note(self._description.sharing)
            if self._replicas.is_chief:
                self._run.save_program(self._description)
        if self._training.has_own_statistics(example.layout, link.group.size):
            self._reporter.note(own_statistics.NOTE)

    def _request(self, split: Split, skip: int = 0) -> EpochRequest:
        attempt = self._reporter.attempt.number
        workers = self._replicas.workers
        return EpochRequest(self._run.name, attempt, workers, split, self._state.epoch, skip)

    def _close_epoch(self) -> None:
        if self._batches is not None:
            self._batches.close()
            self._batches = None

    def _score_the_final_weights(self) -> None:
        """A sweep ranks the model that a trial returns, which needn't be its last epoch's.

        A callback may have restored other weights, or the trial may have stopped within an epoch.
        """
        unheard = Callbacks(self._replicas, self._reporter, self.model, [[]], [], {})
        with self._reporter.phase("validation"):
            logs, _ = self._evaluate(unheard)
        report = self._reporter.report
        last_epoch = report.metrics or self._state.metrics or {}
        report.metrics = finite_numbers(last_epoch | _as_validation_logs(logs))

    def _evaluate(self, callbacks: Callbacks) -> tuple[dict[str, Any], int]:
        """Return the validation logs, and the number of samples that they are from."""
        callbacks.begin_evaluation()
        self._reset_metrics()
        step_logs: dict[str, Any] = {}
        samples = 0
        with closing(self._feed.epoch(self._request("validation"))) as batches:
            for index, batch in zip(itertools.count(), batches):
                callbacks.call("on_test_batch_begin", index, {})
                step_logs = self._test_step(batch.inputs)[0].logs
                if callbacks.has("on_test_batch_end"):
                    callbacks.call("on_test_batch_end", index, _python_logs(step_logs))
                samples += batch.global_samples
                self._reporter.beat()
                if callbacks.stop_evaluating:
                    break
        logs = self._epoch_logs(step_logs)
        callbacks.call("on_test_end", dict(logs))
        return logs, samples

    def _epoch_logs(self, step_logs: dict[str, Any]) -> dict[str, Any]:
        """As in Keras, the model's metrics replace a step's logs if they have the same names."""
        logs = _python_logs(step_logs)
        metrics = _python_logs(self.model.get_metrics_result())
        return metrics if metrics.keys() == logs.keys() else logs

    def _reset_metrics(self) -> None:
        for program in self._fit.programs:
            program.model.reset_metrics()

    def _begin_callbacks(self, with_callbacks: bool) -> None:
        data = self._data
        callbacks = list(data.callbacks) if with_callbacks else []
        epochs = data.initial_epoch + math.ceil(self._config.budget.epochs or 1)
        steps = self._feed.batches_per_epoch("training")
        params = {"verbose": data.verbose, "epochs": epochs, "steps": steps}
        variables = [program.inventory.variables for program in self._fit.programs]
        variables[0] = variables[0] + self._fit.extra_variables
        self.callbacks = Callbacks(
            self._replicas,
            self._reporter,
            self.model,
            variables,
            callbacks,
            params,
            classes=self._fit.classes,
        )
        self.callbacks.begin(self._progress.callbacks)

        self._progress_bar: keras.callbacks.ProgbarLogger | None = None
        has_one = any(isinstance(each, keras.callbacks.ProgbarLogger) for each in callbacks)
        if with_callbacks and data.verbose and not has_one:
            self._progress_bar = keras.callbacks.ProgbarLogger()
            self._progress_bar.set_params(params)
            self._progress_bar.on_train_begin()

    def _show(self, hook: str, *arguments: Any) -> None:
        """Call Keras's progress bar. It hears of a round's last step only, so it costs no step."""
        if self._progress_bar and self._replicas.is_chief:
            with redirect_stdout(self._reporter.output):
                getattr(self._progress_bar, hook)(*arguments)

    def _state_as_bytes(self) -> bytes:
        """Return what the caller needs to bring its model and callbacks up to date."""
        variables = self._fit.programs[0].inventory.variables + self._fit.extra_variables
        return EpochProgress(self.callbacks.changes(), variables=values_of(variables)).as_bytes()

    def _state_for_the_caller(self) -> bytes | None:
        """The caller's dataset or generator may read the model, or what a callback sets."""
        is_wanted = self._replicas.is_chief and not self._fit.manifest.builds_model
        return self._state_as_bytes() if is_wanted else None


def _as_validation_logs(logs: dict[str, Any]) -> dict[str, Any]:
    return {f"val_{name}": value for name, value in logs.items()}


def _is_due(epochs_done: int, validation_freq: int | list[int]) -> bool:
    if isinstance(validation_freq, list):
        return epochs_done in validation_freq
    return epochs_done % validation_freq == 0


def _python_logs(logs: Any) -> dict[str, Any]:
    """Return flat logs, with each scalar as a float, as Keras gives them to callbacks."""
    flat: dict[str, Any] = {}
    for name, value in sorted((logs or {}).items()):
        if isinstance(value, dict):
            flat |= _python_logs(value)
        else:
            flat[name] = np.asarray(value) if np.ndim(value) else float(value)
    return flat
