"""The launch page's fields for training and hardware. app/web/form.py says what each stands for."""

import streamlit as st

from app.config.build import recipe_names
from app.sweeps.space import EXAMPLE
from app.web import form
from dashboard.fields import KEPT, choice, text_fields, uploads
from dashboard.frame import quiet, workspace


def training() -> None:
    st.subheader("Training", anchor=False)
    state = st.session_state
    kind = form.KINDS[choice("Kind", list(form.KINDS), "kind")].kind()
    left, right = st.columns(2)
    left.text_input("Name", key="name", live=True, **KEPT)
    recipes = list(dict.fromkeys([form.AUTOMATIC, *recipe_names(), state["recipe"]]))
    right.selectbox("Recipe", recipes, key="recipe", accept_new_options=True, **KEPT)
    if kind != "profile":
        left, right = st.columns(2)
        label = "Budget for each trial" if kind == "sweep" else "Budget"
        units = [*form.UNITS, form.FROM_THE_RECIPE]
        unit = left.selectbox(label, units, format_func=str.capitalize, key="unit", **KEPT)
        fixed = unit == form.FROM_THE_RECIPE
        right.number_input(
            "How many", 0.0, step=1.0, format="%g", key="amount", disabled=fixed, **KEPT
        )
    if kind == "sweep":
        st.number_input("Trials", 1, key="trials", **KEPT)
        hint = f"Empty for the usual settings. Or, one on each line:\n{EXAMPLE}"
        st.text_area("Space", placeholder=hint, key="space", **KEPT)
    with st.expander("More settings", expanded=bool(state["about"])):
        text_fields(form.KEYS, 2)
        quiet("Cutting drawings short teaches the model to guess while you still draw.")
        hint = "optimizer.learning_rate=0.002\nseed=1"
        st.text_area(
            "Config keys, one on each line", placeholder=hint, key="sets", height="content", **KEPT
        )
    with st.expander("Your own model or code"):
        uploads(
            "Python, .keras or .h5 files",
            "uploaded_code",
            lambda files: workspace().stage(dict(files)),
        )
        text_fields(form.OWN_CODE, 3)


def hardware() -> None:
    st.subheader("Hardware and cost", anchor=False)
    text_fields(form.HARDWARE, 3)
