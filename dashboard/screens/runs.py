"""Runs: the table of all of them, or one in full."""

from typing import Any

import pandas as pd
import streamlit as st

from dashboard.frame import empty, go, heading, live, quiet, workspace
from dashboard.screens import run
from trainers.runs.records import Summary

COLUMNS: dict[str, Any] = {
    "Progress": st.column_config.ProgressColumn(min_value=0, max_value=1, format="percent"),
    "Top-1": st.column_config.NumberColumn(format="%.3f"),
    "MAP@3": st.column_config.NumberColumn(format="%.3f"),
    "Drawings/s": st.column_config.NumberColumn(format="%,d"),
    "Cost": st.column_config.NumberColumn(format="dollar"),
    "Started": st.column_config.DatetimeColumn(format="distance"),
}
MARKS = {"finished": "✓", "running": "▶", "queued": "…", "stopped": "■", "failed": "✕", "lost": "✕"}


def page() -> None:
    if name := st.query_params.get("run"):
        run.page(name)
        return
    heading("Runs", "Every run in this storage, however it was started.")
    live(_listing)


def _listing() -> None:
    summaries = workspace().summaries()
    if not summaries:
        empty("There are no runs yet. The first takes about two minutes.")
        return
    left, right = st.columns(2)
    text = left.text_input("Filter by name", live=True, icon=":material/search:").lower()
    statuses = right.multiselect("Status", list(MARKS), placeholder="Any")
    shown = [s for s in summaries if text in s.name.lower() and s.status in (statuses or MARKS)]
    if shown:
        table(pd.DataFrame(map(row, shown)))
    quiet(f"{len(shown)} of {len(summaries)} runs. Click a name to open it, or a heading to sort.")


def row(summary: Summary) -> dict[str, object]:
    metrics = summary.metrics or {}
    return {
        "Run": summary.name,
        "Status": f"{MARKS[summary.status]} {summary.status}",
        "Progress": round(summary.progress, 2),
        "Top-1": metrics.get("top1"),
        "MAP@3": metrics.get("map3"),
        "Workers": summary.workers,
        "Drawings/s": summary.samples_per_s and round(summary.samples_per_s),
        "Cost": summary.cost,
        "Started": pd.Timestamp(summary.created, unit="s", tz="UTC") if summary.created else None,
    }


def table(rows: pd.DataFrame) -> None:
    """Show a table in which a click on a name opens its run."""
    width = 40 + 8 * int(rows["Run"].str.len().max())  # Long names differ at their ends.
    name = st.column_config.ButtonColumn(
        width=width, type="tertiary", alignment="left", pinned=width < 260, key="opened"
    )
    st.dataframe(
        rows,
        hide_index=True,
        column_config=COLUMNS | {"Run": name},
        height="content" if len(rows) < 18 else 640,
        placeholder="",
        key="run-table",
    )
    if click := st.session_state.get("opened"):
        go("runs", run=click["label"])
