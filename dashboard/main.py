"""The script that Streamlit runs for every page view."""

from pathlib import Path

import streamlit as st

from dashboard import gate, navigation
from dashboard.frame import guarded

HERE = Path(__file__).parent

st.set_page_config("Sketchray", str(HERE / "icon.svg"), layout="wide")
st.html(HERE / "style.css")
if guarded(gate.admits)():
    st.logo(str(HERE / "logo.svg"), size="large")
    st.navigation(list(navigation.pages().values()), position="top").run()
