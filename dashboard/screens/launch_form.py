"""The launch page's fields. Each stands for a flag of the command line."""

from typing import Any

import streamlit as st

from app.config.build import recipe_names
from app.data.builtin import DOODLES, QUICKDRAW
from app.data.download import CREDIT
from app.runs.launch import new_name
from app.sweeps.space import EXAMPLE
from dashboard.frame import quiet, workspace
from trainers.data.categories import google_classes

DOWNLOAD, BUILT_IN, PATH, UPLOAD = "Download real", "Built-in", "Path or URI", "Upload"
KINDS = {"Run": "train", "Sweep": "sweep", "Profile": "profile"}
FIRST_CLASSES = [
    *("apple", "bicycle", "cat", "cloud", "fish", "flower"),
    *("house", "lightning", "smiley face", "star", "sun", "tree"),
]
AUTOMATIC = "By data and budget"
FROM_THE_RECIPE = "The recipe's"
_KEPT: dict[str, Any] = {"persist_state": "session"}  # while the form is out of sight


def command() -> list[str] | None:
    """None until there is data."""
    state = st.session_state
    if prefill := state.pop("prefill", None):
        state.update(prefill, source=PATH, kind="Run", unit=FROM_THE_RECIPE, sets="")
        state["other_recipe"] = prefill["recipe"]
    if state.pop("needs_name", "name" not in state):
        state["name"] = new_name("run")
    for key, value in {"source": DOWNLOAD, "kind": "Run", "recipe": AUTOMATIC}.items():
        state.setdefault(key, value)

    with st.container(border=True):
        data = _data()
    with st.container(border=True):
        kind, training = _training()
    with st.container(border=True):
        hardware = _hardware()
    return [kind, *data, *training, *hardware] if data else None


def renew_name() -> None:
    st.session_state["needs_name"] = True


def _flags(**values: Any) -> list[str]:
    given = {name: value for name, value in values.items() if value not in (None, "")}
    return [
        word
        for name, value in given.items()
        for word in (
            f"--{name.replace('_', '-')}",
            f"{value:.10g}" if isinstance(value, float) else str(value),
        )
    ]


def _choice(label: str, options: list[str], key: str) -> Any:
    return st.segmented_control(
        label, options, key=key, required=True, label_visibility="collapsed", **_KEPT
    )


def _data() -> list[str]:
    st.subheader("Data", anchor=False)
    source = _choice("Data", [DOWNLOAD, BUILT_IN, PATH, UPLOAD], "source")
    if source == DOWNLOAD:
        classes = st.multiselect("Classes", google_classes(), FIRST_CLASSES, key="classes", **_KEPT)
        each = st.number_input("Drawings of each", 20, None, 3000, 1000, key="each", **_KEPT)
        quiet(CREDIT)
        return [QUICKDRAW, *_flags(classes=",".join(classes), per_class=each)] if classes else []
    if source == BUILT_IN:
        quiet("16 classes of generated doodles. They need no network.")
        return [DOODLES]
    if source == PATH:
        example = "/data/train_simplified or gs://bucket/strokes"
        path = st.text_input("Stroke files or a dataset", placeholder=example, key="path", **_KEPT)
        return [path.strip()] if path.strip() else []
    uploads = st.file_uploader(
        "CSV, ndjson, .bin, Parquet, .gz or .zip", accept_multiple_files=True
    )
    return [_staged(tuple(file.file_id for file in uploads), uploads)] if uploads else []


@st.cache_data(ttl=600, show_spinner="Copying to storage")
def _staged(ids: tuple[str, ...], _uploads: list[Any]) -> str:
    return workspace().stage({file.name: file.getvalue() for file in _uploads}).uri


def _training() -> tuple[str, list[str]]:
    st.subheader("Training", anchor=False)
    kind = KINDS[_choice("Kind", list(KINDS), "kind")]
    left, right = st.columns(2)
    name = left.text_input("Name", key="name", live=True, **_KEPT)
    other = [st.session_state["other_recipe"]] if "other_recipe" in st.session_state else []
    recipe = right.selectbox(
        "Recipe",
        [AUTOMATIC, *recipe_names(), *other],
        key="recipe",
        accept_new_options=True,
        **_KEPT,
    )
    words = ["--name", name, *_flags(recipe=None if recipe == AUTOMATIC else recipe)]
    if kind != "profile":
        left, right = st.columns(2)
        units = ["minutes", "epochs", "steps", FROM_THE_RECIPE]
        label = "Budget for each trial" if kind == "sweep" else "Budget"
        unit = left.selectbox(label, units, format_func=str.capitalize, key="unit", **_KEPT)
        fixed = unit == FROM_THE_RECIPE
        amount = right.number_input(
            "How many", 0.0, None, 1.0, 1.0, "%g", key="amount", disabled=fixed, **_KEPT
        )
        words += [] if fixed else _flags(**{unit: amount})
    if kind == "sweep":
        words += _flags(trials=st.number_input("Trials", 1, None, 8, key="trials", **_KEPT))
        hint = f"Empty for the usual settings. Or, one on each line:\n{EXAMPLE}"
        if space := st.text_area("Space", placeholder=hint, key="space", **_KEPT).strip():
            words += _flags(space=workspace().stage({"space.yaml": space.encode()}) / "space.yaml")
    with st.expander("More settings"):
        hint = "optimizer.learning_rate=0.002\nmodel=mobilenet"
        lines = st.text_area("Config keys, one on each line", placeholder=hint, key="sets", **_KEPT)
    return kind, words + [word for line in lines.splitlines() for word in _flags(set=line.strip())]


def _hardware() -> list[str]:
    st.subheader("Hardware and cost", anchor=False)
    fields = {
        "workers": ("Workers", "Auto, 2 or 1:4"),
        "gpus_per_worker": ("GPUs for each", "Auto, 0 or 0.5"),
        "gpu_memory": ("GPU memory", "Growth, 0.5 or 6GB"),
        "cpus_per_worker": ("CPUs for each", "Auto"),
        "price": ("Dollars a worker-hour", "None"),
        "max_cost": ("Most dollars in all", "No limit"),
    }
    places = [*st.columns(3), *st.columns(3)]
    values = {
        key: place.text_input(label, placeholder=hint, key=key, live=True, **_KEPT).strip()
        for place, (key, (label, hint)) in zip(places, fields.items(), strict=True)
    }
    return _flags(**values)
