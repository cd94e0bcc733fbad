"""Show nothing to a visitor who must prove who they are and hasn't."""

import threading
import time

import streamlit as st

from app.cli import dashboard_server
from dashboard.frame import heading, notice

_ONE_GUESS_AT_A_TIME = threading.Lock()


def admits() -> bool:
    guard = _guard()
    if guard == "login" and st.user.is_logged_in:
        return _refusal() is None
    return guard == "none" or st.session_state.get("admitted", False)


def ask() -> None:
    with st.columns([1, 1.2, 1])[1].container(border=True):
        heading("Sketchray", "Sign in to launch and watch runs.")
        if _guard() == "password":
            _ask_for_password()
        else:
            _ask_for_login()


def _guard() -> str:
    return dashboard_server.guard(st.get_option("server.address"))


def _ask_for_password() -> None:
    with st.form("password", border=False):
        attempt = st.text_input("Password", type="password")
        if not st.form_submit_button("Sign in", type="primary"):
            return
    with _ONE_GUESS_AT_A_TIME:
        if not dashboard_server.is_password(attempt):
            time.sleep(1)
            notice("That is not the password.", "error")
            return
    st.session_state["admitted"] = True
    st.rerun()


def _refusal() -> str | None:
    """Why the visitor who has signed in may not enter."""
    email = str(st.user.get("email") or "")
    if st.user.get("email_verified") is False:
        return f"{email} is not verified."
    if not dashboard_server.is_user(email):
        return f"{email or 'This account'} isn't listed in {dashboard_server.USERS}."
    return None


def _ask_for_login() -> None:
    if st.user.is_logged_in and (refusal := _refusal()):
        notice(refusal, "error")
        st.button("Sign out", on_click=st.logout)
    else:
        for name in (providers := dashboard_server.login_providers()):
            label = f"Sign in with {name or 'the default'}" if len(providers) > 1 else "Sign in"
            st.button(label, on_click=st.login, args=[name], type="primary")
