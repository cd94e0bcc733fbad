"""One run: how it is doing, and what can be done with it."""

import re
import time
from contextlib import suppress

import pandas as pd
import streamlit as st
import yaml

from app.console.format import counted, dollars, duration
from app.data.prepare import how_little_a_score_means
from app.runs.bottleneck import bottleneck_of
from app.runs.inputs import FEW_FOR_VALIDATION
from app.web import history
from app.web.wording import bottleneck_on_a_page, failure_on_a_page
from dashboard import charts, controls
from dashboard.frame import bars, figures, guarded, heading, link, live, notice, quiet, workspace
from dashboard.screens import run_mistakes, run_model
from trainers.data.manifest import read_manifest
from trainers.errors import SketchrayError
from trainers.runs.records import Summary
from trainers.runs.run import Run

LOG_BYTES = 100_000


def page(name: str) -> None:
    link("All runs", "runs", "arrow_back")
    run = workspace().run(name)
    (summary,) = workspace().summaries([run])
    title, buttons = st.columns([1, 1.15], vertical_alignment="center")
    with title:
        started = time.strftime("Started %Y-%m-%d %H:%M", time.localtime(summary.created))
        facts = [started, counted(summary.workers, "worker"), counted(summary.restarts, "restart")]
        heading(run.name, " · ".join(facts) if summary.created else "", summary.status)
    with buttons, st.container(horizontal=True, horizontal_alignment="right"):
        guarded(_buttons)(run, summary)
    guarded(controls.resuming)(run, summary)
    live(_overview, run, summary)
    with suppress(SketchrayError):  # The rest of the page doesn't need the dataset.
        _about_the_data(run)

    parts = {
        "Curves": _curves,
        "Speed": _speed,
        "Mistakes": run_mistakes.show,
        "Model": run_model.show,
        "Logs": logs,
        "Config": _config,
    }
    for tab, part in zip(
        st.tabs(list(parts), key="tab", on_change="rerun"), parts.values(), strict=True
    ):
        if tab.open:
            with tab:
                live(part, run, when=summary.is_live and part in (_curves, _speed, logs))


def _buttons(run: Run, summary: Summary) -> None:
    try:
        is_fit = run.record.is_fit
        guarded(controls.stop_or_resume)(run, summary, can_go_on=not is_fit)
        if not is_fit and run.model.card_file.exists():
            link("Try it", "draw", "draw", summary.status == "finished", model=run.name)
        if not is_fit:
            link("Clone", "launch", "content_copy", summary.has_diverged, like=run.name)
    finally:
        controls.delete(run, summary, "runs", "its checkpoints and its model")


def _about_the_data(run: Run) -> None:
    manifest = read_manifest(run.find_dataset() or run.dataset)
    left_out = {"bad row": manifest["rejected"], "skipped file": len(manifest["skipped"])}
    if any(left_out.values()):
        parts = " and ".join(counted(count, what) for what, count in left_out.items() if count)
        notice(f"It trains without {parts}, which the Data page lists.", "warning")
    if (held_out := manifest["splits"]["validation"]) < FEW_FOR_VALIDATION:
        notice(how_little_a_score_means(held_out), "warning")


def _overview(run: Run, shown: Summary) -> None:
    summary = controls.rerun_on_change(run, shown)
    if summary.failure:
        notice(failure_on_a_page(summary.failure) or "It failed. See its logs.", "error")
    elif summary.message:
        bars([(summary.message, "", None)])
    elif summary.is_live:
        left = "" if summary.seconds_left is None else f" · {duration(summary.seconds_left)} left"
        bars([(f"Step {summary.step:,}", f"{summary.progress:.0%}{left}", summary.progress)])
    metrics = {key: f"{value:.3f}" for key, value in (summary.metrics or {}).items()}
    scores = {"Validation top-1": metrics.get("top1"), "Validation MAP@3": metrics.get("map3")}
    if metrics and "top1" not in metrics:  # of `fit`
        names = sorted(metrics, key=lambda name: not name.startswith("val_"))[:2]
        scores = {re.sub(r"[\W_]+", " ", name).capitalize(): metrics[name] for name in names}
    figures(
        {
            **scores,
            "Recent training loss": None if summary.loss is None else f"{summary.loss:.3f}",
            "Steps": f"{summary.step:,}",
            "Drawings/s": f"{summary.samples_per_s:,.0f}" if summary.samples_per_s else None,
            "Cost so far" if summary.is_live else "Cost": dollars(summary.cost),
        }
    )
    if summary.per_worker:
        notice(bottleneck_on_a_page(bottleneck_of(summary.per_worker)))


def _curves(run: Run) -> None:
    steps = history.table(run, "steps")
    checks = history.table(run, "validations")
    if steps.empty:
        quiet("The curves appear a few seconds after the first step.")
        return
    if run.record.is_fit:
        _curves_by_epoch(steps[["step", "loss"]] if checks.empty else checks)
        return
    both = pd.concat([steps.assign(line="Training"), checks.assign(line="Validation")])
    both = both if "top1" in both else both.assign(top1=None)  # A compiled loss has none a step.
    accuracy = [both.assign(line=both["line"] + " top-1")]
    if not checks.empty:
        accuracy.append(checks.assign(top1=checks["map3"], line="Validation MAP@3"))
    left, right = st.columns(2)
    with left:
        charts.lines(both, "Loss", "step", "loss", "line")
    with right:
        charts.lines(pd.concat(accuracy), "Accuracy", "step", "top1", "line")
    quiet(f"Up to step {steps['step'].max():,}. Training loss includes any label smoothing.")


def _curves_by_epoch(checks: pd.DataFrame) -> None:
    """Draw the curves of a `fit`, whose metrics are its own."""
    clocks = ("step", "stage", "drawings", "seconds", "worker_seconds", "minutes", "dollars")
    names = [name for name in checks if name not in clocks and not name.startswith("val_")]
    for number, name in enumerate(names):
        if not number % 2:
            places = st.columns(2)
        lines = {"Training": name, "Validation": f"val_{name}"}
        rows = [
            checks.assign(value=checks[key], line=line)
            for line, key in lines.items()
            if key in checks
        ]
        with places[number % 2]:
            charts.lines(
                pd.concat(rows), re.sub(r"[\W_]+", " ", name).capitalize(), "step", "value", "line"
            )


def _speed(run: Run) -> None:
    summary = run.summary()
    speeds, gpus = history.usage(run)
    if not summary.per_worker:
        quiet("Speeds appear after the first steps.")
        return
    split = {f"Worker {worker.rank}": worker.seconds for worker in summary.per_worker}
    charts.shares(pd.DataFrame(split).T, "Where each worker's time goes")
    if not speeds.empty:
        charts.lines(
            speeds, "Drawings a second", "minutes", "speed", "worker", zero=True, height=240
        )
    if gpus.empty:
        quiet("This run has recorded no GPU.")
        return
    left, right = st.columns(2)
    with left:
        charts.lines(
            gpus.assign(use=gpus["use"] * 100), "GPU use, %", "minutes", "use", "device", zero=True
        )
    with right:
        charts.lines(gpus, "GPU memory, MiB", "minutes", "used_mib", "device", zero=True)


def logs(run: Run) -> None:
    summary = run.summary()
    for note in summary.notes:
        notice(note)
    for event in summary.events:
        notice(event, "warning")
    log = run.log.read()
    if len(log) > LOG_BYTES:
        quiet("This is the end of the log.")
        st.download_button("Download all of it", log, f"{run.name}.log", on_click="ignore")
    st.code(log[-LOG_BYTES:].decode(errors="replace") or "Nothing yet.", None, height=460)


def _config(run: Run) -> None:
    quiet(f"Dataset: {run.dataset}")
    if origin := run.record.origin:
        if origin.command:
            st.code(origin.command, "bash", wrap_lines=True)
        quiet(", ".join(f"{name} {version}" for name, version in origin.versions.items()))
    config = run.config().model_dump(mode="json", exclude_none=True)
    st.code(yaml.safe_dump(config, sort_keys=False, default_flow_style=None, width=120), "yaml")
