"""A run's history as tables that are short enough to plot."""

from collections.abc import Sequence
from itertools import pairwise

import pandas as pd

from trainers.runs.run import Attempt, Run, Series
from trainers.runs.series import read_series

from ..config.build import flattened
from ..console.format import shown

MOST_POINTS = 300


def table(run: Run, series: Series) -> pd.DataFrame:
    """Return the series with `minutes`, and `dollars` if priced. Nearby steps are averaged."""
    rows = pd.DataFrame(run.history(series))
    if rows.empty:
        return rows
    rows = _thinned(rows)
    rows["minutes"] = rows["seconds"] / 60
    if (config := run.config()).price is not None:
        rows["dollars"] = rows["worker_seconds"].map(config.cost_of)
    return rows


def usage(run: Run) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return each worker's speed, and each GPU's use and memory, over all attempts."""
    speeds = []
    gpus = []
    for number in range(1, run.last_attempt().number + 1):
        attempt = Attempt(run, number)
        plan = attempt.plan()
        for rank in range(plan.workers if plan else 0):
            rows = read_series(attempt.usage(rank))
            worker = f"Worker {rank}"
            rows = rows[:: len(rows) // MOST_POINTS + 1]
            for before, row in pairwise(rows):
                minutes = (row["time"] - run.record.created) / 60
                rate = (row["drawings"] - before["drawings"]) / (row["time"] - before["time"])
                if before["drawings"]:
                    speeds.append({"minutes": minutes, "worker": worker, "speed": rate})
                gpus += [
                    gpu | {"minutes": minutes, "device": f"{worker}, GPU {gpu['index']}"}
                    for gpu in row["gpus"]
                ]
    return pd.DataFrame(speeds), pd.DataFrame(gpus)


def differences(runs: Sequence[Run]) -> pd.DataFrame:
    """Return a row for each config key on which the runs differ."""
    configs = {run.name: flattened(run.config().model_dump(mode="json")) for run in runs}
    keys = dict.fromkeys(key for config in configs.values() for key in config)
    rows = {key: {name: shown(c.get(key)) for name, c in configs.items()} for key in keys}
    differing = {key: row for key, row in rows.items() if len(set(row.values())) > 1}
    return pd.DataFrame.from_dict(differing, orient="index").rename_axis("Key")


def _thinned(table: pd.DataFrame) -> pd.DataFrame:
    groups = table.groupby(table.index * min(len(table), MOST_POINTS) // len(table))
    clocks = ["step", "seconds", "worker_seconds"]
    return groups.mean().assign(**groups[clocks].last())
