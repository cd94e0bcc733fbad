"""Stop, resume and delete, which runs and sweeps have alike."""

import streamlit as st

from app.runs import manage
from dashboard import jobs
from dashboard.frame import go, quiet, workspace
from trainers.runs.records import Summary
from trainers.runs.run import Run
from trainers.storage import Location


def stop_or_resume(run: Run, summary: Summary) -> None:
    if summary.is_live:
        asked = run.last_attempt().requested_ending() == "stopped"
        if st.button("Stopping" if asked else "Stop", icon=":material/stop:", disabled=asked):
            run.last_attempt().request_stop()
            st.rerun()
    elif summary.status != "finished" and st.button(
        "Resume", icon=":material/play_arrow:", type="primary"
    ):
        jobs.start(_resuming(run, summary), ["resume", run.name])


def resuming(run: Run, summary: Summary) -> None:
    """Progress from the click until the run is live again."""
    jobs.outcome(_resuming(run, summary))


def delete(run: Run, summary: Summary, page: str, what: str) -> None:
    with st.popover("Delete", icon=":material/delete:", disabled=summary.is_live):
        quiet(f"This removes {run.name}, with {what}. It can't be undone.")
        if st.button("Delete for good", type="primary"):
            manage.delete_folders(manage.with_trials(run))
            go(page)


def launch_like(run: Run, recipe: Location) -> None:
    st.session_state["prefill"] = {
        "path": str(run.find_dataset() or run.dataset),
        "recipe": recipe.uri,
    }
    go("launch")


def rerun_on_change(run: Run, shown: Summary) -> Summary:
    """The latest summary. The whole page is drawn again if its buttons no longer fit."""
    (now,) = workspace().summaries([run])
    if (now.status, now.attempt) != (shown.status, shown.attempt):
        st.rerun()
    return now


def _resuming(run: Run, summary: Summary) -> str:
    return f"resume/{run.name}/{summary.attempt}"
