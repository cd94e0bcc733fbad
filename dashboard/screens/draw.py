"""Draw: a model guesses your doodle, stroke by stroke."""

from pathlib import Path

import streamlit as st

from dashboard.frame import bars, chips, empty, guarded, heading, pick, quiet, workspace
from trainers.inference.predictor import Predictor, keep_to_the_cpu

HERE = Path(__file__).parent


def page() -> None:
    heading("Draw", "Draw with a mouse or a finger. The model guesses after each stroke.")
    trained = (summary for summary in workspace().summaries() if summary.weights_sha256)
    names = [summary.name for summary in trained if "map3" in (summary.metrics or {})]
    if not names:
        empty("There is no model yet. A run writes one when it finishes or is stopped.")
        return
    name = pick("Model", names, "model")
    predictor = _load(name, workspace().run(name).model_card().file_sha256)
    st.fragment(guarded(_sketch))(predictor)
    st.subheader(f"It knows {len(predictor.classes):,} classes", anchor=False)
    chips(predictor.classes)


@st.cache_resource(max_entries=4, show_spinner="Loading the model")
def _load(name: str, sha256: str) -> Predictor:
    keep_to_the_cpu()
    predictor = Predictor(workspace().run(name))
    predictor.guess([[[0, 1], [0, 1], [0, 1]]])  # The first guess compiles.
    return predictor


def _sketch(predictor: Predictor) -> None:
    html, css, js = ((HERE / f"canvas.{kind}").read_text() for kind in ("html", "css", "js"))
    canvas = st.components.v2.component("canvas", html=html, css=css, js=js)
    left, right = st.columns([1.3, 1], gap="large")
    with left:
        drawn = st.session_state.get("canvas", {}).get("strokes")  # if the canvas is made anew
        strokes = canvas(key="canvas", data=drawn, on_strokes_change=lambda: None).get("strokes")
    with right:
        if not strokes:
            quiet("Its guesses will appear here.")
            return
        bars([(name, f"{p:.0%}", p) for name, p in predictor.guess(strokes, top=5)], "guesses")
        quiet(f"After stroke {len(strokes)}")
