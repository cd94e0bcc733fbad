"""The model of a `fit`: its layers, its optimizers and its arguments, and how to get it."""

import pandas as pd
import streamlit as st

from app.web.settings import fit_arguments
from dashboard.frame import facts, quiet
from dashboard.screens.run_model import download
from trainers.runs.program import ProgramDescription
from trainers.runs.run import Run


def show(run: Run) -> None:
    program = run.program()
    left, right = st.columns([1.3, 1])
    if program:
        with left.container(border=True):
            _layers(program)
    with left.container(border=True):
        _how_to_get_it(run)
    if program and program.sharing:
        with right.container(border=True):
            st.subheader("How the step is shared", anchor=False)
            st.text(program.sharing)
    with right.container(border=True):
        st.subheader("Arguments of fit", anchor=False)
        facts(fit_arguments(run))
    for optimizer in program.optimizers if program else []:
        with right.container(border=True):
            st.subheader("Optimizer", anchor=False)
            facts(optimizer)


def _layers(program: ProgramDescription) -> None:
    st.subheader("Summary", anchor=False)
    sizes = f"{program.parameters:,}, of which {program.trainable_parameters:,} are trainable"
    loss = {"loss": program.loss} if program.loss else {}
    facts({"model": program.model, "parameters": sizes} | loss)
    rows = [(each.name, each.type, each.output_shape, each.parameters) for each in program.layers]
    if rows:
        st.dataframe(
            pd.DataFrame(rows, columns=["Layer", "Type", "Output shape", "Parameters"]),
            hide_index=True,
            column_config={"Parameters": st.column_config.NumberColumn(format="%,d")},
            height="content" if len(rows) < 14 else 500,
        )


def _how_to_get_it(run: Run) -> None:
    st.subheader("Use it", anchor=False)
    if not (card := run.model.card()):
        quiet("The model is written when the run finishes or is stopped.")
        return
    opened = f"sketchray.open({run.name!r}, storage={run.storage.uri!r})"
    st.code(f"model = {opened}.model", "python", wrap_lines=True)
    if run.model.file.exists():  # Keras can't save every model.
        quiet(f"Or take the Keras model of step {card.step:,}, with any classes of your own.")
        download("Download the model", run.name, [run.model.folder, run.code])
