"""The pages, in the order of the menu."""

from typing import Any

import streamlit as st

from dashboard.frame import guarded
from dashboard.screens import cluster, compare, data, draw, launch, profiles, runs, sweeps

_PAGES = {
    "launch": (launch.page, "rocket_launch"),
    "runs": (runs.page, "monitoring"),
    "compare": (compare.page, "stacked_line_chart"),
    "sweeps": (sweeps.page, "tune"),
    "profiles": (profiles.page, "speed"),
    "data": (data.page, "dataset"),
    "draw": (draw.page, "draw"),
    "cluster": (cluster.page, "dns"),
}


def pages() -> dict[str, Any]:
    return {
        name: st.Page(
            guarded(page),
            title=name.capitalize(),
            icon=f":material/{icon}:",
            url_path=name,
            default=name == "launch",
        )
        for name, (page, icon) in _PAGES.items()
    }
