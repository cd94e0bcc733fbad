"""Buttons that start a job, and the progress that follows."""

import uuid
from collections.abc import Sequence
from typing import Any

import streamlit as st

from app.web.workspace import JobState
from dashboard.frame import bars, live, notice, workspace


def new_id(stem: str) -> str:
    return f"{stem}-{uuid.uuid4().hex[:10]}"


def progress(state: JobState) -> None:
    bars([(state.text, "" if state.share is None else f"{state.share:.0%}", state.share)])


def start(slot: str, words: Sequence[str]) -> None:
    """`slot` names the place on the page. While its job works, it takes no other."""
    if not is_working(slot):
        st.session_state[slot] = id = new_id(words[0])
        workspace().launch(id, words)


def is_working(slot: str) -> bool:
    return slot in st.session_state and workspace().job(st.session_state[slot]).status == "working"


def outcome(slot: str) -> dict[str, Any] | None:
    """Show how the slot's job is doing. Once it has succeeded, give its JSON."""
    if slot not in st.session_state:
        return None
    state = workspace().job(st.session_state[slot])
    if state.status == "working":
        live(_watch, st.session_state[slot])
    elif state.status == "failed":
        notice(state.text, "error")
    return state.result


def _watch(id: str) -> None:
    if (state := workspace().job(id)).status != "working":
        st.rerun()
    progress(state)
