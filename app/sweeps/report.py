"""A sweep's ranking, as JSON and as a table."""

import json
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from app import views
from app.sweeps.driver import best_of
from trainers.runs.sweep import Sweep


def describe(sweep: Sweep) -> tuple[dict[str, Any], RenderableType]:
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
            views.status(standing.summary),
            f"{standing.summary.progress:.0%}",
            "" if standing.score is None else f"{standing.score:.3f}",
            *(shown(standing.trial.params[key]) for key in keys),
        ]
        for standing in ranking
    ]
    headers = ["Trial", "Status", ">Budget", ">MAP@3", *(f">{k.rpartition('.')[2]}" for k in keys)]
    unfinished = summary.status in ("stopped", "lost")
    facts = {
        "Cause" if summary.status == "failed" else "Note": summary.message,
        "Cost": views.dollars(summary.cost),
        "Best": data["best"],
        "Next": f"sketchray train DATA --recipe {recipe}" if recipe else None,
        "Continue": f"sketchray resume {summary.name}" if unfinished else None,
    }
    title = Text.assemble((summary.name, "bold"), " ", views.status(summary))
    return data, Group(title, views.table(headers, rows), "", views.facts(facts))


def shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
