"""Copy a run's config, history and model to MLflow, for `--track mlflow`."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from trainers.config import AnyConfig
from trainers.errors import InputError, one_line
from trainers.runs.run import Run, Series

from ..config.build import flattened

VARIABLES = ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME", "MLFLOW_ALLOW_FILE_STORE")
EVERY_SECONDS = 10
ENDINGS = {"finished": "FINISHED", "stopped": "KILLED"}
SERIES: dict[Series, str] = {"steps": "train", "validations": "validation"}


def check(config: AnyConfig) -> None:
    if not config.track:
        return
    if not os.environ.get("MLFLOW_TRACKING_URI"):
        raise InputError(
            "--track mlflow needs MLFLOW_TRACKING_URI, as in sqlite:////data/mlflow.db."
        )
    try:
        _connect()
    except ImportError as error:
        raise InputError(
            "--track mlflow needs MLflow. Install Sketchray's `mlflow` extra.", code="not_installed"
        ) from error
    except Exception as error:
        raise InputError(f"Can't use MLFLOW_TRACKING_URI: {one_line(error)}") from error


@contextmanager
def tracked(run: Run, config: AnyConfig, warn: Callable[[str], None]) -> Iterator[None]:
    """Copy the run to MLflow during the block, if the config asks for that.

    On a thread, so that a slow or broken tracker never holds up the run.
    """
    ended = threading.Event()
    tracker = _Tracker(run, config)

    def keep_up() -> None:
        warned = False
        is_last = False
        while not is_last:
            is_last = ended.wait(EVERY_SECONDS)
            try:
                tracker.update()
            except Exception as error:
                if is_last or not warned:
                    warn(f"MLflow lacks some of this run: {one_line(error)}")
                warned = True

    thread = threading.Thread(target=keep_up, daemon=True)
    if config.track:
        thread.start()
    try:
        yield
    finally:
        ended.set()
        if config.track:
            thread.join()


def _connect() -> tuple[Any, str]:
    """Return a client, and the experiment's id."""
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    import mlflow

    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "sketchray"
    return mlflow.MlflowClient(), mlflow.set_experiment(name).experiment_id


class _Tracker:
    def __init__(self, run: Run, config: AnyConfig) -> None:
        self._run = run
        self._config = config
        self._id = ""
        self._sent: dict[str, int] = {}  # the last step of each series

    def update(self) -> None:
        from mlflow.entities import Metric

        self._id = self._id or self._open()
        summary = self._run.summary()
        now = int(1000 * time.time())
        for series, group in SERIES.items():
            rows = [row for row in self._run.history(series) if row["step"] > self._sent[group]]
            metrics = [
                Metric(f"{group}/{name}", value, now, row["step"])
                for row in rows
                for name, value in row.items()
                if name not in ("step", "stage") and value is not None
            ]
            self._client.log_batch(self._id, metrics)
            self._sent[group] = rows[-1]["step"] if rows else self._sent[group]
        if not summary.is_live:
            if self._run.folder.is_local and self._run.model.card():
                self._client.log_artifacts(self._id, self._run.model.folder.uri, "model")
            self._client.set_terminated(self._id, ENDINGS.get(summary.status, "FAILED"))

    def _open(self) -> str:
        """Return the id of the MLflow run to log to.

        A resumed run goes on in the MLflow run that it had.
        """
        from mlflow.entities import Param

        self._client, experiment = _connect()
        client = self._client
        created = repr(self._run.record.created)
        if found := client.search_runs([experiment], f"tags.`sketchray.created` = '{created}'"):
            id = found[0].info.run_id
            client.update_run(id, "RUNNING")
        else:
            tags = {"sketchray.created": created, "sketchray.folder": self._run.folder.uri}
            id = client.create_run(experiment, tags=tags, run_name=self._run.name).info.run_id
            keys = flattened(self._config.model_dump(mode="json", exclude_none=True))
            client.log_batch(id, params=[Param(key, str(value)) for key, value in keys.items()])
        for group in SERIES.values():
            earlier = client.get_metric_history(id, f"{group}/seconds")
            self._sent[group] = max((metric.step for metric in earlier), default=0)
        return id
