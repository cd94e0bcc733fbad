"""Runs, sweeps, profiles, scores and data as text and tables."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from trainers.data.manifest import Report
from trainers.runs.profile import Profile
from trainers.runs.records import PHASES, Damaged, Summary, WorkerSpeed
from trainers.runs.run import Run
from trainers.runs.sweep import Sweep, best_of

from ..console.format import counted, dollars, duration, shown
from ..runs.bottleneck import bottleneck_of
from .result import Result

_STATUS_STYLES = {"finished": "green", "failed": "red", "lost": "red", "running": "cyan"}


def table(headers: Sequence[str], rows: Iterable[Sequence[RenderableType]]) -> Table:
    """A header that starts with `>` aligns its column to the right."""
    result = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        right = header.startswith(">")
        result.add_column(header.lstrip(">"), justify="right" if right else "left", overflow="fold")
    for row in rows:
        result.add_row(*row)
    return result


def facts(rows: dict[str, str | None]) -> Text:
    """Plain lines rather than a table, so that a long path can be copied whole."""
    lines = (Text.assemble((f"{name:12}", "bold"), value) for name, value in rows.items() if value)
    return Text("\n", no_wrap=True, overflow="ignore").join(lines)


def metrics_line(metrics: dict[str, float]) -> str:
    names = {"top1": "top-1", "top3": "top-3", "map3": "MAP@3", "loss": "loss"}
    keys = [*(key for key in names if key in metrics), *(k for k in metrics if k not in names)]
    return "  ".join(f"{names.get(key, key)} {metrics[key]:.3f}" for key in keys)


def weak_spots(report: dict[str, Any], most: int = 4) -> dict[str, str | None]:
    worst = sorted(report["per_class"].items(), key=lambda item: item[1]["top1"])[:most]
    pairs = report["confusions"][:most]
    return {
        "Hardest": ", ".join(f"{name} {row['top1']:.2f}" for name, row in worst if row["top1"] < 1),
        "Confused": ", ".join(f"{p['label']} as {p['guess']} ({p['count']})" for p in pairs),
    }


def status(summary: Summary) -> Text:
    return Text(summary.status, _STATUS_STYLES.get(summary.status, "yellow"))


def describe_run(run: Run, ended: Summary | None = None) -> Result:
    """`ended` is from this very command, which fails if the run has. It may be unsaved."""
    summary, found = ended or run.summary(), run.validation_report()
    report = found.model_dump(exclude={"mistakes"}) if found else None
    data = summary.model_dump(mode="json") | {"folder": str(run.folder), "validation": report}
    with suppress(Damaged):
        data |= run.record.model_dump(include={"origin", "sources", "dataset_id"})
    return Result(
        data, _run_details(run, summary, report), int(bool(ended) and summary.status == "failed")
    )


def describe_sweep(sweep: Sweep, judge: bool = False) -> Result:
    summary, ranking, keys = sweep.run.summary(), sweep.ranking(), list(sweep.search().space)
    best = best_of(ranking)
    recipe = str(sweep.best_recipe) if sweep.best_recipe.exists() else None
    data = summary.model_dump(include={"name", "status", "message", "progress", "metrics", "cost"})
    data |= {
        "trials": [standing.as_json() for standing in ranking],
        "best": best.run.name if best else None,
        "recipe": recipe,
    }
    rows: list[list[RenderableType]] = [
        [
            standing.run.name,
            status(standing.summary),
            f"{standing.summary.progress:.0%}",
            _figure(standing.score),
            *(shown(standing.trial.params[key]) for key in keys),
        ]
        for standing in ranking
    ]
    headers = ["Trial", "Status", ">Budget", ">MAP@3", *(f">{k.rpartition('.')[2]}" for k in keys)]
    unfinished = summary.status in ("stopped", "lost")
    notes = {
        "Cause" if summary.status == "failed" else "Note": summary.message,
        "Cost": dollars(summary.cost),
        "Best": data["best"],
        "Next": f"sketchray train DATA --recipe {recipe}" if recipe else None,
        "Continue": f"sketchray resume {summary.name}" if unfinished else None,
    }
    title = Text.assemble((summary.name, "bold"), " ", status(summary))
    view = Group(title, table(headers, rows), "", facts(notes))
    return Result(data, view, int(judge and summary.status == "failed"))


def _run_details(run: Run, summary: Summary, report: dict[str, Any] | None) -> RenderableType:
    restarts = f", {counted(summary.restarts, 'restart')}" if summary.restarts else ""
    title = Text.assemble((run.name, "bold"), " ", status(summary), f" at step {summary.step:,}")
    speed = None
    if summary.samples_per_s:
        speed = (
            f"{summary.samples_per_s:,.0f} drawings/s on {counted(summary.workers, 'worker')}, "
            f"input wait {summary.input_wait:.1%}{restarts}"
        )
    model = run.model.file
    rows = {
        "Cause" if summary.status == "failed" else "Now": summary.message,
        "Validation" if "top1" in (summary.metrics or {}) else "Metrics": metrics_line(
            summary.metrics or {}
        ),
        **(weak_spots(report) if report else {}),
        "Speed": speed,
        "Sync": _sync(summary.sync) if summary.workers > 1 else None,
        "Limit": bottleneck_of(summary.per_worker).sentence if summary.per_worker else None,
        "Cost": dollars(summary.cost),
        "Model": str(model) if model.exists() else None,
        "Out of fold": str(run.out_of_fold) if run.out_of_fold.is_file() else None,
        "Continue": f"sketchray resume {run.name}" if summary.status == "stopped" else None,
    }
    overview = Group(title, facts(rows))
    return Group(overview, "", _time_split(summary)) if summary.per_worker else overview


def _sync(sync: str | int | None) -> str | None:
    return (
        f"weights averaged every {sync} steps" if isinstance(sync, int) else sync and "every step"
    )


def _time_split(summary: Summary) -> Table:
    def row(worker: WorkerSpeed) -> list[str]:
        total = sum(worker.seconds.values())
        shares = (f"{worker.seconds[phase] / total:.1%}" for phase in PHASES)
        return [str(worker.rank), f"{worker.samples_per_s:,.0f}", *shares]

    headers = ["Worker", ">Drawings/s", *(f">{phase.capitalize()}" for phase in PHASES)]
    return table(headers, map(row, summary.per_worker))


def run_table(
    runs: Sequence[Summary], sweeps: Sequence[Summary], profiles: Sequence[Summary]
) -> Table:
    kinds = {
        s.name: f" ({kind})"
        for kind, some in (("sweep", sweeps), ("profile", profiles))
        for s in some
    }
    return table(
        ["Run", "Status", ">Step", ">Top-1", ">MAP@3", ">Drawings/s", "Started"],
        (
            [
                summary.name + kinds.get(summary.name, ""),
                status(summary),
                f"{summary.step:,}",
                *(_figure((summary.metrics or {}).get(key)) for key in ("top1", "map3")),
                f"{summary.samples_per_s:,.0f}" if summary.samples_per_s else "",
                time.strftime("%m-%d %H:%M", time.localtime(summary.created)),
            ]
            for summary in sorted([*runs, *sweeps, *profiles], key=lambda summary: summary.created)
        ),
    )


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:.3f}"


def data_facts(report: Report, **more: str) -> Text:
    counts = report["class_counts"]
    classes = "none: the drawings have no labels"
    if len(counts) > 12:
        low, high = min(counts.values()), max(counts.values())
        classes = f"{len(counts):,}, with {f'{low:,} to ' * (low < high)}{high:,} drawings each"
    elif counts:
        classes = f"{len(counts)}: " + ", ".join(f"{name} ({n:,})" for name, n in counts.items())
    return facts(
        {
            "Files": ", ".join(f"{count:,} {kind}" for kind, count in report["formats"].items()),
            "Drawings": f"{report['drawings']:,}",
            "Classes": classes,
            "Left out": f"{counted(report['rejected'], 'bad row')}, "
            + counted(report["duplicates"], "duplicate"),
            "Digest": report["digest"],
            **more,
        }
    )


def describe_profile(profile: Profile) -> Result:
    priced = profile.fastest.epoch_dollars is not None
    rows = (
        [
            f"{'~' * setup.estimated}{setup.workers}",
            f"{setup.batch_size:,}",
            str(setup.sync) if setup.workers > 1 else "",
            f"{setup.samples_per_s:,.0f}",
            f"{setup.efficiency:.0%}",
            *(f"{share:.0%}" for share in setup.split.values()),
            duration(setup.epoch_seconds),
            *[dollars(setup.epoch_dollars)] * priced,
        ]
        for setup in profile.setups
    )
    names = [
        "Workers",
        "Batch",
        "sync=",
        "Drawings/s",
        "Scaling",
        "Input",
        "Compute",
        "Sync",
        "Epoch",
    ]
    estimates = any(setup.estimated for setup in profile.setups)
    notes = [
        f"Each worker has {profile.worker}.",
        *["~ marks an estimate, in which each doubling gains what the measured ones did."]
        * estimates,
        *["--price adds the dollars for an epoch."] * (not priced),
        "A larger batch may need more epochs for the same accuracy.",
        *profile.notes,
    ]
    verdict = {"Fastest": profile.fastest.flags, "Cheapest": profile.cheapest.flags}
    view = Group(
        table([f">{name}" for name in names + ["Cost"] * priced], rows),
        Text(" ".join(notes), "dim"),
        "",
        Text(profile.answer, "bold"),
        profile.advice,
        facts(dict(verdict)),
    )
    return Result(profile.model_dump(mode="json"), view)
