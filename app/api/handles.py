"""Runs, sweeps and profiles as objects. Each reads from storage whenever it is asked."""

import os
import pickle
import time
from collections.abc import Callable, Sequence
from html import escape
from pathlib import Path
from typing import Any, Self

import pandas as pd
from rich.console import Console

from trainers import scratch
from trainers.data.spreadsheet import unprotect
from trainers.errors import RunFailed
from trainers.runs import profile, run, sweep
from trainers.runs.pace import pace_of
from trainers.runs.records import Status

from ..cli import reports
from ..cli.result import Result
from ..runs import manage
from .command import Command, words_for
from .progress import Display

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


class _Shown:
    """As the command line shows it."""

    def _report(self) -> Result:
        raise NotImplementedError

    def __repr__(self) -> str:
        console = Console(width=100, markup=False, color_system=None, force_jupyter=False)
        with console.capture() as captured:
            console.print(self._report().view, crop=False)
        return captured.get().rstrip()

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{escape(repr(self))}</pre>'


class _Controlled(_Shown):
    def __init__(self, stored: run.Run, address: str | None = None, verbose: bool = True) -> None:
        self._run, self._address, self._verbose = stored, address, verbose
        self._command: Command | None = None
        self.callbacks: Sequence[Any] = ()  # the caller's, which get back their state

    @property
    def name(self) -> str:
        return self._run.name

    @property
    def status(self) -> Status:
        return self._run.summary().status

    @property
    def metrics(self) -> dict[str, float] | None:
        return self._run.summary().metrics

    @property
    def cost(self) -> float | None:
        return self._run.summary().cost

    def wait(self, watch: Callable[[Display], object] = lambda _: False) -> Self:
        """Raises RunFailed if it fails. An interrupt stops a run that this process started."""
        if command := self._command:
            try:
                command.follow(watch)
            finally:
                self._hand_back_states()
            self._command = None
            command.result()
        while (summary := self._run.summary()).is_live:
            time.sleep(pace_of(self._run.folder).look)
        if summary.status in ("failed", "lost"):
            raise RunFailed(summary.message or "")
        return self

    def stop(self) -> Self:
        """It saves first."""
        manage.stop(self._run)
        if self._command:
            self.wait()
        return self

    def resume(self, wait: bool = True, **flags: Any) -> Self:
        return self.launch(self._words("resume", name=self.name, **flags), wait)

    def launch(self, words: list[str], wait: bool) -> Self:
        """Returns once the command has claimed an attempt, and so has all that it needs."""
        before, command = self._run.last_attempt().number, Command(words, self._verbose)
        command.follow(lambda _: self._run.last_attempt().number > before)
        if self._run.last_attempt().number == before:
            command.result()
        self._command = command
        return self.wait() if wait else self

    def _words(self, command: str, **flags: Any) -> list[str]:
        return words_for(
            command, **{"storage": self._run.storage, "address": self._address} | flags
        )

    def _hand_back_states(self) -> None:
        if self.callbacks and self._run.callback_states.is_file():
            from trainers.training.callbacks import restore_states

            restore_states(self.callbacks, pickle.loads(self._run.callback_states.read()))


class Run(_Controlled):
    @property
    def history(self) -> pd.DataFrame:
        """A row for each step. Validated steps also have the columns that start with `val_`."""
        steps, checks = (pd.DataFrame(self._run.history(kind)) for kind in ("steps", "validations"))
        if steps.empty or checks.empty:
            return steps
        checks = checks.set_index("step").drop(
            columns=["seconds", "worker_seconds", "stage", "drawings"]
        )
        if self._run.record.is_fit:
            return steps.join(checks, on="step", rsuffix="_of_epoch")
        return steps.join(checks.add_prefix("val_"), on="step")

    @property
    def model(self) -> Any:
        """The `keras.Model`, loaded anew."""
        from trainers.inference.predictor import keras_model

        return keras_model(self._run)

    @property
    def out_of_fold(self) -> pd.DataFrame:
        """Under `fold`: the key, the label and each class's probability, for the held-out part."""
        with self._run.out_of_fold.open() as file:
            return _table(file)

    def predict(self, data: Paths, probabilities: bool = False, **flags: Any) -> pd.DataFrame:
        """`key_id` and three guesses in `word`. `probabilities` adds a column for each class."""
        with scratch.folder("predict") as folder:
            files = {"out": folder / "guesses.csv"}
            files |= {"probabilities": folder / "all.csv"} if probabilities else {}
            self._call("predict", names=self.name, data=data, **files, **flags)
            guesses, *more = map(_table, files.values())
        return pd.concat([guesses, *(each.iloc[:, 1:] for each in more)], axis=1)

    def evaluate(self, data: Paths, **flags: Any) -> dict[str, Any]:
        """`drawings`, `metrics`, `per_class` and `confusions`."""
        return self._call("evaluate", names=self.name, data=data, **flags)

    def export(
        self, out: str | os.PathLike[str], format: str | None = None, best: bool = False
    ) -> str:
        """The format may follow from the ending. Returns where it is."""
        endings = {".keras": "keras", ".onnx": "onnx", ".tflite": "litert"}
        format = format or endings.get(Path(out).suffix, "saved-model")
        return self._call("export", name=self.name, out=out, format=format, best=best)["out"]

    def _call(self, command: str, **flags: Any) -> dict[str, Any]:
        return Command(self._words(command, **flags), self._verbose).result()

    def _report(self) -> Result:
        return reports.describe_run(self._run)


class Sweep(_Controlled):
    @property
    def trials(self) -> pd.DataFrame:
        """The best first."""
        return pd.json_normalize([each.as_json() for each in sweep.Sweep(self._run).ranking()])

    @property
    def best(self) -> Run | None:
        best = sweep.Sweep(self._run).best()
        return Run(best.run, self._address, self._verbose) if best else None

    def _report(self) -> Result:
        return reports.describe_sweep(sweep.Sweep(self._run))


class Profile(_Shown):
    def __init__(self, stored: profile.Profile) -> None:
        self._profile, self.name = stored, stored.name
        self.answer, self.advice, self.verdict = stored.answer, stored.advice, stored.verdict
        self.setups = pd.json_normalize([setup.model_dump() for setup in stored.setups])

    def _report(self) -> Result:
        return reports.describe_profile(self._profile)


def _table(file: Any) -> pd.DataFrame:
    """Keys and labels stay text, without the apostrophe that keeps a spreadsheet off them."""
    table = pd.read_csv(file, converters=dict.fromkeys(("key_id", "word"), unprotect))
    return table.rename(columns=unprotect)
