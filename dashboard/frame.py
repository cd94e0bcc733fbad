"""What every page shares.

Streamlit reads most strings as Markdown. Names, paths and log lines go through the functions here,
or through `st.code` and tables, and so stay text.
"""

import functools
import os
from collections.abc import Callable, Sequence
from html import escape
from typing import Any, Literal, ParamSpec, TypeVar

import streamlit as st

from app.cli.dashboard_server import ADDRESS
from app.cluster.address import Address
from app.web.workspace import Workspace
from trainers.errors import SketchrayError
from trainers.storage import default_storage

P = ParamSpec("P")
T = TypeVar("T")
Tone = Literal["info", "good", "warning", "error"]
REFRESH_SECONDS = 2
PAGES = "pages"  # where main.py leaves them in the session's state
_TONES = {"finished": "good", "running": "info", "failed": "error", "lost": "error"}


@st.cache_resource(show_spinner=False)
def workspace() -> Workspace:
    return Workspace(default_storage(), Address.resolve(os.environ.get(ADDRESS)))


def guarded(function: Callable[P, T]) -> Callable[P, T | None]:
    """Bad input or a bad file becomes a notice in its place, and the rest of the page goes on.

    A fault of ours is not caught, so that it fails the page's test.
    """

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> T | None:
        try:
            return function(*args, **kwargs)
        except SketchrayError as error:
            notice(str(error), "error")
        except OSError as error:
            notice(f"This part can't be shown. A file may be missing or damaged: {error}", "error")
        return None

    return run


def live(function: Callable[..., Any], *arguments: Any, when: bool = True) -> None:
    """Show a part of the page, and refresh it by itself."""
    st.fragment(guarded(function), run_every=REFRESH_SECONDS if when else None)(*arguments)


def heading(title: str, about: str = "", status: str = "") -> None:
    badge = f'<span class="badge {_TONES.get(status, "warning")}">{escape(status)}</span>'
    st.html(
        f'<div class="heading"><h1>{escape(title)}</h1>{badge if status else ""}</div>'
        f'<div class="quiet">{escape(about)}</div>'
    )


def notice(text: str, tone: Tone = "info") -> None:
    st.html(f'<div class="notice {tone}" role="status">{escape(text)}</div>')


def quiet(text: str) -> None:
    st.html(f'<div class="quiet">{escape(text)}</div>')


def chips(names: Sequence[str]) -> None:
    st.html(f'<div class="chips">{"".join(f"<span>{escape(name)}</span>" for name in names)}</div>')


def bars(rows: Sequence[tuple[str, str, float | None]], kind: str = "progress") -> None:
    """Each is a label, a value and a share. With no share, the bar just shows that it is busy."""

    def bar(label: str, value: str, share: float | None) -> str:
        fill = 'class="fill busy"' if share is None else f'class="fill" style="width:{share:.1%}"'
        return (
            f'<div class="bar"><div><span>{escape(label)}</span><span>{escape(value)}</span></div>'
            f'<div class="track"><div {fill}></div></div></div>'
        )

    st.html(f'<div class="{kind}">{"".join(bar(*row) for row in rows)}</div>')


def figures(values: dict[str, str | None]) -> None:
    for column, (label, value) in zip(st.columns(len(values)), values.items(), strict=True):
        column.metric(label, value.replace("$", r"\$") if value else None, border=True)


def go(page: str, **query: str) -> None:
    st.switch_page(st.session_state[PAGES][page], query_params=query)


def empty(text: str, action: str = "Launch a run") -> None:
    """For a page with nothing to show yet."""
    with st.container(border=True, horizontal_alignment="center"):
        st.space("small")
        st.html(f'<div style="text-align:center">{escape(text)}</div>')
        if st.button(action, type="primary", icon=":material/rocket_launch:"):
            go("launch")
        st.space("small")


def pick(label: str, names: Sequence[str], parameter: str) -> str:
    """A choice that the page's address remembers."""
    wanted = st.query_params.get(parameter)
    key = f"pick-{parameter}"
    if st.session_state.get(key) not in names:
        st.session_state[key] = wanted if wanted in names else names[0]
    st.query_params[parameter] = chosen = str(st.selectbox(label, names, key=key, width=420))
    return chosen
