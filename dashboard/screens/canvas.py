"""The drawing area. Guessing and teaching share it, so their drawings have the same scale."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import streamlit as st

from app.web.taught import Strokes

HERE = Path(__file__).parent


def for_guessing() -> Strokes:
    """Show the canvas, and return the strokes that are on it."""
    drawn = st.session_state.get("canvas", {}).get("strokes")  # if the canvas is made anew
    state = _component()(key="canvas", data={"strokes": drawn}, on_strokes_change=lambda: None)
    return state.get("strokes") or []


def for_teaching(label: str, add: Callable[[str, Strokes], object]) -> None:
    """Show the canvas with a button that calls `add` with the class and the strokes."""

    def on_added() -> None:
        if added := st.session_state["teaching-canvas"].get("added"):
            add(added["label"], added["strokes"])

    _component()(key="teaching-canvas", data={"label": label}, on_added_change=on_added)


def _component() -> Any:
    html, css, js = ((HERE / f"canvas.{kind}").read_text() for kind in ("html", "css", "js"))
    return st.components.v2.component("canvas", html=html, css=css, js=js)
