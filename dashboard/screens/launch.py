"""Launch: fill in a command, see it checked, and follow it until its run begins."""

import shlex

import streamlit as st

from app.cluster.sizing import Node
from app.console.format import dollars
from app.data.builtin import QUICKDRAW
from app.web import gallery, launch_check
from dashboard import jobs
from dashboard.frame import go, guarded, heading, live, notice, quiet, workspace
from dashboard.screens import launch_form
from trainers.config import Config
from trainers.errors import SketchrayError
from trainers.runs.profile import saved_profiles
from trainers.runs.run import Run
from trainers.runs.sweep import Sweep
from trainers.strokes.packed import Drawing


def page() -> None:
    # The job's id is in the address before the click, so no click or reload makes a second one.
    id = st.query_params.setdefault("job", jobs.new_id("launch"))
    if _was_launched(id):
        heading("Launching", "You can close this page. The job goes on.")
        live(_follow, id)
        return

    heading("Launch", "Train a model on doodles. The defaults take about two minutes.")
    form, side = st.columns([1.25, 1], gap="medium")
    with form:
        words = launch_form.command()
    with side, st.container(border=True):
        st.subheader("Check and launch", anchor=False)
        is_ready = words is not None and guarded(_review)(words)
        if words is None:
            notice("Choose your data.")
        label = f"Launch {words[0].replace('train', 'run')}" if words else "Launch"
        icon = ":material/rocket_launch:"
        if st.button(label, type="primary", icon=icon, width="stretch", disabled=not is_ready):
            workspace().launch(id, words or [])
            launch_form.renew_name()
            st.rerun()
        if words:
            quiet("The same from a terminal")
            st.code(_command_line(words), "bash", wrap_lines=True)


def _was_launched(id: str) -> bool:
    try:
        return workspace().job(id).status != "unknown"
    except SketchrayError:  # The checks say what is wrong with the cluster.
        return False


def _review(words: list[str]) -> bool:
    checked = launch_check.check(words, workspace(), _nodes())
    config, source = checked.launch.config, words[1]
    if drawings := _sample(source, config.model_dump_json(include={"data"})):
        stand_ins = "Generated examples, until yours are downloaded" if source == QUICKDRAW else ""
        quiet(stand_ins or "From your data")
        st.image(gallery.contact_sheet(drawings[:6], 6), width="stretch")
        quiet(f"What the model will see ({' and '.join(v.name for v in config.encoding.views)})")
        st.image(gallery.model_view((drawings * 6)[:6], config), width="stretch")
    if checked.doubt:
        notice(checked.doubt, "warning")
    else:
        cap = f" It will cost at most {dollars(config.max_cost)}." if config.max_cost else ""
        hardware = f" It gets {checked.hardware}." if words[0] == "train" else ""
        recipe = "" if "--recipe" in words else f" The recipe is {checked.launch.recipe}."
        notice(f"Ready.{recipe}{hardware}{cap}", "good")
    return True


@st.cache_data(ttl=5, show_spinner=False)
def _nodes() -> list[Node]:
    return launch_check.nodes_of(workspace().api())


@st.cache_data(ttl=60, max_entries=16, show_spinner="Looking at the data")
def _sample(source: str, reading: str) -> list[Drawing]:
    return gallery.sample(source, Config.model_validate_json(reading))


def _command_line(words: list[str]) -> str:
    address = workspace().address
    cluster = [] if address.is_this_machine else ["--address", address.text]
    return shlex.join(["sketchray", *words, "--storage", workspace().storage.uri, *cluster])


def _follow(id: str) -> None:
    state, storage = workspace().job(id), workspace().storage
    if state.run and state.status != "failed":
        if Run.named(storage, state.run).last_attempt().number:
            go("runs", run=state.run)
        if Sweep.named(storage, state.run).run.last_attempt().number:
            go("sweeps", sweep=state.run)
        if state.status == "done" and state.run in [p.name for p in saved_profiles(storage)]:
            go("profiles", profile=state.run)
    with st.container(border=True):
        if state.status == "working":
            jobs.progress(state)
        else:
            notice(state.text if state.status == "failed" else "The job has ended.", "error")
        if st.button("Launch another" if state.status == "working" else "Back to the form"):
            go("launch", job=jobs.new_id("launch"))
