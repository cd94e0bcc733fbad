"""Form fields that keep what was typed or uploaded."""

from collections.abc import Callable, Sequence
from typing import Any

import streamlit as st

from dashboard.frame import chips
from trainers.storage import Location

KEPT: dict[str, Any] = {"persist_state": "session"}  # while a field is out of sight


def choice(label: str, options: Sequence[str], key: str) -> Any:
    return st.segmented_control(
        label, options, key=key, required=True, label_visibility="collapsed", **KEPT
    )


def text_fields(fields: dict[str, tuple[str, str]], across: int, prefix: str = "") -> None:
    for number, (key, (label, hint)) in enumerate(fields.items()):
        if not number % across:
            places = st.columns(across)
        places[number % across].text_input(
            label, placeholder=hint, key=prefix + key, live=True, **KEPT
        )


def uploads(label: str, key: str, stage: Callable[[list[tuple[str, bytes]]], Location]) -> None:
    """Files go to storage at once, and the form keeps only where they are."""
    state = st.session_state
    widget = f"{key}-{state.setdefault('uploads', 0)}"

    def take() -> None:
        earlier = Location(state[key]["folder"]).files() if state[key] else []
        files = [(each.location.name, each.location.read()) for each in earlier]
        folder = stage(files + [(file.name, file.getvalue()) for file in state[widget]])
        state[key] = {
            "folder": folder.uri,
            "names": [each.location.name for each in folder.files()],
        }
        state["uploads"] += 1  # A new widget is an empty one.

    st.file_uploader(label, accept_multiple_files=True, key=widget, on_change=take)
    if names := state[key].get("names"):
        chips(names[:20] + [f"and {len(names) - 20} more"] * (len(names) > 20))
        st.button(
            "Remove them",
            f"remove-{key}",
            on_click=state.update,
            args=[{key: {}}],
            type="tertiary",
            icon=":material/close:",
        )
