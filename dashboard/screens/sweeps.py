"""Sweeps: the trials as they run, what mattered, and the winner."""

import re

import pandas as pd
import streamlit as st

from app.console.format import dollars, shown
from app.web.wording import failure_on_a_page
from dashboard import charts, controls
from dashboard.frame import (
    bars,
    empty,
    figures,
    guarded,
    heading,
    link,
    live,
    notice,
    pick,
    workspace,
)
from dashboard.screens import run, runs
from trainers.runs.records import Summary
from trainers.runs.sweep import Standing, Sweep


def page() -> None:
    sweeps = {sweep.run.name: sweep for sweep in Sweep.all(workspace().storage)}
    summaries = {s.name: s for s in workspace().summaries([sweep.run for sweep in sweeps.values()])}
    heading("Sweeps", "Many short runs that look for the best settings. Weak ones stop early.")
    if not sweeps:
        empty("There are no sweeps yet.", "Sweep")
        return
    left, right = st.columns(2, vertical_alignment="bottom")
    with left:
        name = pick("Sweep", list(summaries), "sweep")
    sweep = sweeps[name]
    summary = summaries[name]
    with right, st.container(horizontal=True, horizontal_alignment="right"):
        guarded(_buttons)(sweep, summary)
    guarded(controls.resuming)(sweep.run, summary)
    live(_trials, sweep, summary)
    log = st.expander("Log", key="log", on_change="rerun")
    if log.open:
        with log:
            live(run.logs, sweep.run, when=summary.is_live)


def _buttons(sweep: Sweep, summary: Summary) -> None:
    controls.stop_or_resume(sweep.run, summary, can_go_on=False)
    best = sweep.best()
    if best and sweep.run.record.is_fit:
        link(f"Open the best ({best.trial.index:03})", "runs", "trophy", True, run=best.run.name)
    elif best:
        number = f"{best.trial.index:03}"
        query = {"best": sweep.run.name, "trial": best.run.name}
        link(f"Train the best ({number})", "launch", "trophy", True, **query)
    controls.delete(sweep.run, summary, "sweeps", "all its trials")


def _trials(sweep: Sweep, before: Summary) -> None:
    summary = controls.rerun_on_change(sweep.run, before)
    if summary.metrics != before.metrics:
        st.rerun()  # Another trial may be the best.
    if summary.failure:
        notice(failure_on_a_page(summary.failure), "error")
    elif summary.message:
        notice(summary.message)
    if summary.is_live:
        bars([("Sweeping", f"{summary.progress:.0%}", summary.progress)])
    ranking = sweep.ranking()
    goal = sweep.goal()
    best = goal.score(summary.metrics)
    name = re.sub(r"[^\w@]+|_", " ", goal.label)  # A figure's label is read as Markdown.
    figures(
        {
            "Status": summary.status.capitalize(),
            "Trials over": f"{sum(s.is_over for s in ranking)} of {sweep.search().trials}",
            "Stopped early": str(sum(s.stopped_early for s in ranking)),
            f"Best {name}": None if best is None else f"{best:.3f}",
            "Cost": dollars(summary.cost),
        }
    )
    scored = {
        s.run.name: _params(s) | {goal.label: s.score} for s in ranking if s.score is not None
    }
    if scored:
        charts.parallel_coordinates(
            pd.DataFrame.from_dict(scored, orient="index"), "Settings and scores"
        )
    if ranking:
        st.subheader("Ranking", anchor=False)
        kept = ("Run", "Status", "Progress")
        rows = (
            {key: runs.row(s.summary)[key] for key in kept}
            | _status(s, summary)
            | {goal.label: s.score}
            | _params(s)
            for s in ranking
        )
        runs.table(pd.DataFrame(rows))


def _status(standing: Standing, sweep: Summary) -> dict[str, object]:
    if standing.stopped_early:
        return {"Status": "■ stopped early, behind the others"}
    is_gone = not (sweep.is_live or standing.trial.error or standing.run.is_created())
    return {"Status": "deleted, or never begun"} if is_gone else {}


def _params(standing: Standing) -> dict[str, object]:
    params = standing.trial.params.items()
    return {key: v if type(v) in (int, float) else shown(v) for key, v in params}
