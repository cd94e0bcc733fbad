"""Visit a page with Streamlit's own test runner, which needs no browser."""

from streamlit.testing.v1 import AppTest

SCRIPT = """
import streamlit as st
from dashboard import frame, navigation
from dashboard.screens import {page}

st.session_state[frame.PAGES] = pages = navigation.pages()
st.navigation(list(pages.values()))
frame.guarded({page}.page)()
"""


def visit(page, state=None, errors=False, **query):
    """Fails on any exception, and on an error notice unless `errors` are expected."""
    app = AppTest.from_string(SCRIPT.format(page=page), default_timeout=120)
    app.query_params.update(query)
    if state and page == "launch":
        app.run()  # The first visit fills in the form.
    for key, value in (state or {}).items():
        app.session_state[key] = value
    assert not app.run().exception, app.exception[0].message
    assert errors or "notice error" not in html(app), html(app)
    return app


def html(app):
    return "\n".join(element.proto.body for element in app.get("html"))


def links(app):
    return [link.proto.label for link in app.get("page_link")]


def enabled(app):
    return [button.label for button in app.button if not button.disabled]
