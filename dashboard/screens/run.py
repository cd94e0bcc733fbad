"""One run: how it is doing, and what can be done with it."""

import time

import pandas as pd
import streamlit as st
import yaml

from app.console.format import counted, dollars, duration
from app.runs.bottleneck import bottleneck_of
from app.web import history
from dashboard import charts, controls
from dashboard.frame import bars, figures, go, guarded, heading, live, notice, quiet, workspace
from dashboard.screens import run_mistakes, run_model
from trainers.runs.records import Summary
from trainers.runs.run import Run

LOG_BYTES = 100_000


def page(name: str) -> None:
    if st.button("All runs", type="tertiary", icon=":material/arrow_back:"):
        go("runs")
    run = workspace().run(name)
    (summary,) = workspace().summaries([run])
    title, buttons = st.columns([1, 1], vertical_alignment="center")
    with title:
        started = time.strftime("Started %Y-%m-%d %H:%M", time.localtime(summary.created))
        facts = [started, counted(summary.workers, "worker"), counted(summary.restarts, "restart")]
        heading(run.name, " · ".join(facts) if summary.created else "", summary.status)
    with buttons, st.container(horizontal=True, horizontal_alignment="right"):
        guarded(_buttons)(run, summary)
    guarded(controls.resuming)(run, summary)
    live(_overview, run, summary)

    parts = {
        "Curves": _curves,
        "Speed": _speed,
        "Mistakes": run_mistakes.show,
        "Model": run_model.show,
        "Logs": _logs,
        "Config": _config,
    }
    for tab, part in zip(
        st.tabs(list(parts), key="tab", on_change="rerun"), parts.values(), strict=True
    ):
        if tab.open:
            with tab:
                live(part, run, when=summary.is_live and part in (_curves, _speed, _logs))


def _buttons(run: Run, summary: Summary) -> None:
    controls.stop_or_resume(run, summary)
    has_model = run.model.card_file.exists()
    if has_model and st.button(
        "Try it",
        icon=":material/draw:",
        type="primary" if summary.status == "finished" else "secondary",
    ):
        go("draw", model=run.name)
    if st.button("Clone", icon=":material/content_copy:"):
        controls.launch_like(run, workspace().recipe_of(run))
    controls.delete(run, summary, "runs", "its checkpoints and its model")


def _overview(run: Run, shown: Summary) -> None:
    summary = controls.rerun_on_change(run, shown)
    if summary.status in ("failed", "lost"):
        notice(summary.message or "It failed. See its logs.", "error")
    elif summary.message:
        bars([(summary.message, "", None)])
    elif summary.is_live:
        left = "" if summary.seconds_left is None else f" · {duration(summary.seconds_left)} left"
        bars([(f"Step {summary.step:,}", f"{summary.progress:.0%}{left}", summary.progress)])
    metrics = {key: f"{value:.3f}" for key, value in (summary.metrics or {}).items()}
    figures(
        {
            "Top-1": metrics.get("top1"),
            "MAP@3": metrics.get("map3"),
            "Training loss": None if summary.loss is None else f"{summary.loss:.3f}",
            "Steps": f"{summary.step:,}",
            "Drawings/s": f"{summary.samples_per_s:,.0f}" if summary.samples_per_s else None,
            "Cost so far" if summary.is_live else "Cost": dollars(summary.cost),
        }
    )
    if summary.per_worker:
        notice(bottleneck_of(summary.per_worker).sentence)


def _curves(run: Run) -> None:
    steps, checks = history.table(run, "steps"), history.table(run, "validations")
    if steps.empty:
        quiet("The curves appear a few seconds after the first step.")
        return
    both = pd.concat([steps.assign(line="Training"), checks.assign(line="Validation")])
    accuracy = [both.assign(line=both["line"] + " top-1")]
    if not checks.empty:
        accuracy.append(checks.assign(top1=checks["map3"], line="Validation MAP@3"))
    left, right = st.columns(2)
    with left:
        charts.lines(both, "Loss", "step", "loss", "line")
    with right:
        charts.lines(pd.concat(accuracy), "Accuracy", "step", "top1", "line")
    quiet(f"Up to step {steps['step'].max():,}. Training loss includes any label smoothing.")


def _speed(run: Run) -> None:
    summary, (speeds, cards) = run.summary(), history.usage(run)
    if not summary.per_worker:
        quiet("Speeds appear after the first steps.")
        return
    split = {f"Worker {worker.rank}": worker.seconds for worker in summary.per_worker}
    charts.shares(pd.DataFrame(split).T, "Where each worker's time goes")
    if not speeds.empty:
        charts.lines(
            speeds, "Drawings a second", "minutes", "speed", "worker", zero=True, height=240
        )
    if cards.empty:
        quiet("This run has recorded no GPU.")
        return
    left, right = st.columns(2)
    with left:
        charts.lines(
            cards.assign(use=cards["use"] * 100), "GPU use, %", "minutes", "use", "card", zero=True
        )
    with right:
        charts.lines(cards, "GPU memory, MiB", "minutes", "used_mib", "card", zero=True)


def _logs(run: Run) -> None:
    summary = run.summary()
    for note in summary.notes:
        notice(note)
    for event in summary.events:
        notice(event, "warning")
    log = run.log.read()
    if len(log) > LOG_BYTES:
        quiet(f"This is the end of the log. `sketchray logs {run.name}` prints all of it.")
    st.code(log[-LOG_BYTES:].decode(errors="replace") or "Nothing yet.", None, height=460)


def _config(run: Run) -> None:
    quiet(f"Dataset: {run.dataset}")
    if origin := run.record.origin:
        st.code(origin.command, "bash", wrap_lines=True)
        quiet(", ".join(f"{name} {version}" for name, version in origin.versions.items()))
    config = run.config().model_dump(mode="json", exclude_none=True)
    st.code(yaml.safe_dump(config, sort_keys=False, default_flow_style=None, width=120), "yaml")
