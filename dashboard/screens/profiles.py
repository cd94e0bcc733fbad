"""Profiles: will another worker make it faster, and what will that cost?"""

import pandas as pd
import streamlit as st

from app.console.format import counted
from dashboard import charts
from dashboard.frame import empty, heading, notice, pick, quiet, workspace
from trainers.runs.profile import Setup, saved_profiles


def page() -> None:
    heading("Profiles", "Will another worker make training faster, and what will it cost?")
    profiles = {profile.name: profile for profile in saved_profiles(workspace().storage)}
    if not profiles:
        empty("There are no profiles yet. On the launch page, choose Profile.", "Launch a profile")
        return
    profile = profiles[pick("Profile", list(profiles), "profile")]
    notice(f"{profile.answer} {profile.advice}".strip())
    for note in profile.notes:
        notice(note, "warning")
    best = {"Fastest": profile.fastest, "Cheapest": profile.cheapest}
    for column, (title, setup) in zip(st.columns(2), best.items(), strict=True):
        with column.container(border=True):
            st.subheader(title, anchor=False)
            st.code(setup.flags, "bash", wrap_lines=True)

    table = pd.DataFrame(setup.model_dump() for setup in profile.setups)
    table["Workers"] = table["workers"].astype(str) + table["estimated"].map(
        {True: " (estimate)", False: ""}
    )
    table["batch"] = [_label(setup).capitalize() for setup in profile.setups]
    table.loc[table["estimated"], "batch"] = "Batch grown with the workers"
    priced = table["epoch_dollars"].notna().all()
    cost = (
        ("Dollars for an epoch", "epoch_dollars")
        if priced
        else ("Seconds for an epoch", "epoch_seconds")
    )
    for column, (title, value) in zip(
        st.columns(2), [("Drawings a second", "samples_per_s"), cost], strict=True
    ):
        with column:
            charts.columns(
                table[["Workers", "batch", "estimated", value]], title, "Workers", value, "batch"
            )
    splits = {
        f"{counted(s.workers, 'worker')}, {_label(s)}, scaling {s.efficiency:.0%}": s.split
        for s in profile.setups
        if not s.estimated
    }
    charts.shares(pd.DataFrame(splits).T, "Where a step's time goes")
    quiet(f"Each worker has {profile.worker}. Pale bars are estimates, not measurements.")


def _label(setup: Setup) -> str:
    return f"batch {setup.batch_size}" + ("" if setup.sync == "step" else ", local steps")
