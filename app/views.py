"""Runs, scores and data as text and tables."""

import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from app.limits import limit_of
from app.sizing import counted
from trainers.runs.records import PHASES, Summary
from trainers.runs.run import Run

if TYPE_CHECKING:
    from app.profiling import Profile

_STATUS_STYLES = {"finished": "green", "failed": "red", "lost": "red", "running": "cyan"}


def progress_line(summary: Summary) -> str:
    if summary.message or summary.loss is None:
        return summary.message or ""
    parts = [f"{summary.progress:4.0%}", f"loss {summary.loss:.3f}"]
    if summary.samples_per_s:
        parts.append(f"{summary.samples_per_s:,.0f}/s")
    if summary.seconds_left is not None:
        parts.append(f"{duration(summary.seconds_left)} left")
    if summary.metrics:
        parts.append(f"top-1 {summary.metrics['top1']:.3f}")
    if summary.cost is not None:
        parts.append(dollars(summary.cost))
    return "  ".join(parts)


def dollars(amount: float | None) -> str:
    if amount is None:
        return ""
    return f"${amount:,.2f}" if amount >= 0.1 or not amount else f"${amount:.4f}"


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"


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
    return "  ".join(f"{name} {metrics[key]:.3f}" for key, name in names.items())


def weak_spots(report: dict[str, Any], most: int = 4) -> dict[str, str | None]:
    worst = sorted(report["per_class"].items(), key=lambda item: item[1]["top1"])[:most]
    pairs = report["confusions"][:most]
    return {
        "Hardest": ", ".join(f"{name} {row['top1']:.2f}" for name, row in worst if row["top1"] < 1),
        "Confused": ", ".join(f"{p['label']} as {p['guess']} ({p['count']})" for p in pairs),
    }


def status(summary: Summary) -> Text:
    return Text(summary.status, _STATUS_STYLES.get(summary.status, "yellow"))


def run_details(run: Run, summary: Summary, report: dict[str, Any] | None) -> RenderableType:
    restarts = f", {counted(summary.restarts, 'restart')}" if summary.restarts else ""
    title = Text.assemble((run.name, "bold"), " ", status(summary), f" at step {summary.step:,}")
    speed = None
    if summary.samples_per_s:
        speed = (
            f"{summary.samples_per_s:,.0f} drawings/s on {counted(summary.workers, 'worker')}, "
            f"input wait {summary.input_wait:.1%}{restarts}"
        )
    model = run.folder / "model/model.keras"
    rows = {
        "Cause" if summary.status == "failed" else "Now": summary.message,
        "Validation": metrics_line(summary.metrics) if summary.metrics else None,
        **(weak_spots(report) if report else {}),
        "Speed": speed,
        "Limit": limit_of(summary.per_worker).sentence if summary.per_worker else None,
        "Cost": dollars(summary.cost),
        "Model": str(model) if model.exists() else None,
        "Continue": f"sketchray resume {run.name}" if summary.status == "stopped" else None,
    }
    overview = Group(title, facts(rows))
    return Group(overview, "", _time_split(summary)) if summary.per_worker else overview


def _time_split(summary: Summary) -> Table:
    def row(worker: dict[str, Any]) -> list[str]:
        total = sum(worker["seconds"].values())
        shares = (f"{worker['seconds'][phase] / total:.1%}" for phase in PHASES)
        return [str(worker["rank"]), f"{worker['samples_per_s']:,.0f}", *shares]

    headers = ["Worker", ">Drawings/s", *(f">{phase.capitalize()}" for phase in PHASES)]
    return table(headers, map(row, summary.per_worker))


def run_table(runs: Sequence[Summary], sweeps: Sequence[Summary]) -> Table:
    return table(
        ["Run", "Status", ">Step", ">Top-1", ">MAP@3", ">Drawings/s", "Started"],
        (
            [
                summary.name + " (sweep)" * (summary in sweeps),
                status(summary),
                f"{summary.step:,}",
                *(f"{summary.metrics[k]:.3f}" if summary.metrics else "" for k in ("top1", "map3")),
                f"{summary.samples_per_s:,.0f}" if summary.samples_per_s else "",
                time.strftime("%m-%d %H:%M", time.localtime(summary.created)),
            ]
            for summary in sorted([*runs, *sweeps], key=lambda summary: summary.created)
        ),
    )


def data_facts(report: dict[str, Any], **more: str) -> Text:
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


def profile_report(profile: "Profile") -> RenderableType:
    priced = profile.fastest.epoch_dollars is not None
    rows = (
        [
            f"{'~' * setup.estimated}{setup.workers}",
            f"{setup.batch_size:,}",
            f"{setup.samples_per_s:,.0f}",
            f"{setup.efficiency:.0%}",
            *(f"{share:.0%}" for share in setup.split.values()),
            duration(setup.epoch_seconds),
            *[dollars(setup.epoch_dollars)] * priced,
        ]
        for setup in profile.setups
    )
    names = ["Workers", "Batch", "Drawings/s", "Scaling", "Input", "Compute", "Sync", "Epoch"]
    estimates = any(setup.estimated for setup in profile.setups)
    notes = [
        f"Each worker has {profile.worker}.",
        *["~ marks an estimate, which assumes the links that were measured."] * estimates,
        *["--price adds the dollars for an epoch."] * (not priced),
        "A larger batch may need more epochs for the same accuracy.",
        *profile.notes,
    ]
    verdict = {"Fastest": profile.fastest.flags, "Cheapest": profile.cheapest.flags}
    return Group(
        table([f">{name}" for name in names + ["Cost"] * priced], rows),
        Text(" ".join(notes), "dim"),
        "",
        profile.advice,
        facts(dict(verdict)),
    )
