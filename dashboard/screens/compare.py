"""Compare: several runs' curves on one chart, their scores, and where their settings differ."""

from contextlib import suppress

import pandas as pd
import streamlit as st

from app.web import history, metrics
from app.web.metrics import Metric
from app.web.settings import differences
from dashboard import charts
from dashboard.frame import empty, grid, heading, live, notice, quiet, workspace
from trainers.errors import SketchrayError
from trainers.runs.run import Run

AXES = {"Epochs": "epoch", "Steps": "step", "Time": "minutes", "Dollars": "dollars"}
MOST_RUNS = len(charts.COLOURS)


def page() -> None:
    heading("Compare", "Which run got furthest for its steps, its time or its money?")
    summaries = {summary.name: summary for summary in workspace().summaries() if summary.step}
    if len(summaries) < 2:
        empty("Comparing takes two runs. Launch one, or open a run and clone it.")
        return
    left, right = st.columns([2.2, 1], vertical_alignment="bottom")
    asked = st.query_params.get_all("run")
    for name in (name for name in asked if name not in summaries):
        notice(f"There is no run {name!r} that has taken a step.", "warning")
    first = [name for name in asked if name in summaries] if asked else list(summaries)[:3]
    st.session_state.setdefault("compared", first[:MOST_RUNS])
    names = left.multiselect("Runs", list(summaries), max_selections=MOST_RUNS, key="compared")
    runs = [workspace().run(name) for name in names]

    axes = _axes_for(runs)
    wanted = st.session_state.get("against", st.query_params.get("against"))
    st.session_state["against"] = wanted if wanted in axes else axes[0]
    axis = str(right.segmented_control("Against", axes, required=True, key="against"))
    st.query_params.from_dict({"run": names, "against": axis})
    live(_compare, runs, AXES[axis], when=any(summaries[name].is_live for name in names))


def _axes_for(runs: list[Run]) -> list[str]:
    """Epochs are offered if all of the runs count them, and dollars if any has a price."""
    configs = []
    for run in runs:
        with suppress(SketchrayError):
            configs.append(run.config())
    applies = {
        "Epochs": bool(configs) and all(config.kind == "fit" for config in configs),
        "Dollars": any(config.price is not None for config in configs),
    }
    return [axis for axis in AXES if applies.get(axis, True)]


def _compare(runs: list[Run], axis: str) -> None:
    curves = {}
    for run in runs:
        try:
            if run.config().price is None and axis == "dollars":
                notice(f"{run.name} has no price, so it has no curve against dollars.", "warning")
            curves[run] = history.curves(run)
        except SketchrayError as error:
            notice(str(error), "warning")
    readable = list(curves)
    if len(readable) > 1:
        _scores(readable)
    _overlay(curves, axis)
    if len(readable) < 2:
        quiet("Choose two or more runs.")
    elif (differing := differences(readable)).empty:
        quiet("Their settings are the same.")
    else:
        st.subheader("Where their settings differ", anchor=False)
        st.dataframe(differing, height="content")


def _scores(runs: list[Run]) -> None:
    """Show a row for each metric, and mark the best of the runs that have it."""
    scores: dict[Metric, dict[str, float]] = {}
    for run in runs:
        found = metrics.scores(run, run.summary())
        for metric, score in found.items():
            scores.setdefault(metric, {})[run.name] = score
        if not found:
            quiet(f"{run.name} has no score, since it has validated on nothing.")
    rows = {}
    for metric, by_run in scores.items():
        best = metric.best_of(by_run) if len(set(by_run.values())) > 1 else []
        cells = {name: metrics.as_text(score) for name, score in by_run.items()}
        cells |= {name: f"{cells[name]} ★" for name in best}
        rows[metric.title] = [cells.get(run.name, "") for run in runs]
    if rows:
        table = pd.DataFrame.from_dict(rows, orient="index", columns=[run.name for run in runs])
        st.dataframe(table.rename_axis("Latest (★ best)"), height="content")


def _overlay(curves: dict[Run, history.Curves], axis: str) -> None:
    """Draw a chart for each metric, with a line for each run that has it."""
    lines: dict[Metric, list[pd.DataFrame]] = {}
    by_importance = [(run, each.validations) for run, each in curves.items()]
    by_importance += [(run, each.steps) for run, each in curves.items()]
    for run, tables in by_importance:
        for metric, rows in tables.items():
            if axis in rows:
                lines.setdefault(metric, []).append(rows.assign(run=run.name))
    order = [run.name for run in curves]
    for (metric, each), place in zip(lines.items(), grid(), strict=False):
        with place:
            rows = pd.concat(each)
            charts.lines(rows, metric.title, axis, "value", "run", height=270, order=order)
