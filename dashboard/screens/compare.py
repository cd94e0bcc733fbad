"""Compare: several runs' curves on one chart, and how their configs differ."""

import pandas as pd
import streamlit as st

from app.web import history
from dashboard import charts
from dashboard.frame import empty, heading, live, notice, quiet, workspace
from trainers.errors import SketchrayError
from trainers.runs.run import Run, Series

AXES = {"Steps": "step", "Time": "minutes", "Dollars": "dollars"}
CHARTS: dict[str, tuple[Series, str]] = {
    "Validation MAP@3": ("validations", "map3"),
    "Validation top-1": ("validations", "top1"),
    "Training loss": ("steps", "loss"),
    "Learning rate": ("steps", "learning_rate"),
}


def page() -> None:
    heading("Compare", "Which run got furthest for its steps, its time or its money?")
    summaries = {summary.name: summary for summary in workspace().summaries() if summary.step}
    if len(summaries) < 2:
        empty("Comparing takes two runs. Launch one, or open a run and clone it.")
        return
    left, right = st.columns([3, 1], vertical_alignment="bottom")
    asked = st.query_params.get_all("run")
    axis = st.query_params.get("against")
    for name in (name for name in asked if name not in summaries):
        notice(f"There is no run {name!r} that has taken a step.", "warning")
    first = [name for name in asked if name in summaries][:8] if asked else list(summaries)[:3]
    st.session_state.setdefault("compared", first)
    st.session_state.setdefault("against", axis if axis in AXES else "Steps")
    names = left.multiselect("Runs", list(summaries), max_selections=8, key="compared")
    axis = right.segmented_control("Against", list(AXES), required=True, key="against")
    st.query_params.from_dict({"run": names, "against": str(axis)})
    runs = [workspace().run(name) for name in names]
    live(_overlay, runs, AXES[str(axis)], when=any(summaries[name].is_live for name in names))


def _overlay(runs: list[Run], axis: str) -> None:
    tables: dict[Series, list[pd.DataFrame]] = {"steps": [], "validations": []}
    readable = []
    for run in runs:
        try:
            if run.config().price is None and axis == "dollars":
                notice(f"{run.name} has no price, so it has no curve against dollars.", "warning")
            for series, found in tables.items():
                table = history.table(run, series)
                found += [table.assign(run=run.name)] if axis in table else []
            readable.append(run)
        except SketchrayError as error:
            notice(str(error), "warning")
    places = [*st.columns(2), *st.columns(2)]
    for place, (title, (series, value)) in zip(places, CHARTS.items(), strict=True):
        if having := [table for table in tables[series] if value in table]:
            with place:
                order = [run.name for run in runs]
                charts.lines(pd.concat(having), title, axis, value, "run", height=270, order=order)
    if len(readable) < 2:
        quiet("Choose two or more runs.")
    elif (differences := history.differences(readable)).empty:
        quiet("Their configs are the same.")
    else:
        st.subheader("Where their configs differ", anchor=False)
        st.dataframe(differences)
