"""Draw: a model guesses your doodle, stroke by stroke."""

import streamlit as st

from app.web.taught import DrawingSet
from dashboard.frame import (
    actions,
    bars,
    chips,
    empty,
    guarded,
    heading,
    link,
    pick,
    quiet,
    workspace,
)
from dashboard.screens import canvas, teach
from trainers.inference.predictor import Predictor, keep_to_the_cpu


def page() -> None:
    if name := st.query_params.get("teach"):
        teach.page(name)
        return
    title, buttons = st.columns([1.5, 1], vertical_alignment="center")
    with title:
        heading("Draw", "Draw with a mouse or a finger. The model guesses after each stroke.")
    buttons = actions(buttons)
    names = workspace().classifiers()
    with buttons:
        link("Teach your own", "draw", "gesture", not names, teach=teach.first_name())
    if not names:
        empty("There is no model yet. Teach your own classes, or train on other drawings.")
        return

    run = workspace().run(pick("Model", names, "model"))
    if drawings := DrawingSet.of_run(run):
        size = {"size": "matters"} if run.model_card().encoding.keep_size else {}
        with buttons:
            link("Add drawings", "draw", "add", False, teach=drawings.name, **size)
    predictor = _load(run.name, run.model_card().file_sha256)
    st.fragment(guarded(_sketch))(predictor)
    st.subheader(f"It knows {len(predictor.classes):,} classes", anchor=False)
    chips(predictor.classes)
    if not predictor.can_reject:
        quiet("An earlier release trained it, so it can't say “None of these”. A clone of it can.")


@st.cache_resource(max_entries=4, show_spinner="Loading the model")
def _load(name: str, sha256: str) -> Predictor:
    keep_to_the_cpu()
    predictor = Predictor(workspace().run(name))
    predictor.guess([[[0, 1], [0, 1], [0, 1]]])  # The first guess compiles.
    return predictor


def _sketch(predictor: Predictor) -> None:
    left, right = st.columns([1.3, 1], gap="medium")
    with left:
        strokes = canvas.for_guessing()
    with right:
        reject = predictor.can_reject and st.toggle("It may say “None of these”", True)
        if not strokes:
            quiet("Its guesses will appear here.")
            return
        if guesses := predictor.guess(strokes, top=5, reject=reject):
            bars([(name, f"{p:.0%}", p) for name, p in guesses], "guesses")
        else:
            bars([("None of these", "", 0)], "guesses")
            ((nearest, _),) = predictor.guess(strokes, top=1)
            quiet(f"The nearest class is {nearest}.")
        quiet(f"After stroke {len(strokes)}")
