"""The launch form's fields, and the words of the command that they stand for."""

import csv
import io
import re
from collections.abc import Mapping
from typing import Any

from trainers.config import Config
from trainers.runs.run import Run
from trainers.storage import Location

from ..data.builtin import DOODLES, QUICKDRAW
from ..runs.launch import new_name

Fields = dict[str, Any]
DOWNLOAD, BUILT_IN, PATH, UPLOAD = SOURCES = "Download real", "Built-in", "Path or URI", "Upload"
KINDS = {"Run": "train", "Sweep": "sweep", "Profile": "profile"}
AUTOMATIC, FROM_THE_RECIPE = "By data and budget", "The recipe's"
UNITS = ["minutes", "epochs", "steps"]
FIRST_CLASSES = [
    *("apple", "bicycle", "cat", "cloud", "fish", "flower"),
    *("house", "lightning", "smiley face", "star", "sun", "tree"),
]
# By flag or config key: the label and the hint. Typing the hint's first word leaves it unset.
HARDWARE = {
    "workers": ("Workers", "Auto, 2 or 1:4"),
    "gpus_per_worker": ("GPUs for each", "Auto, 0 or 0.5"),
    "gpu_memory": ("GPU memory", "Growth, 0.5 or 6GB"),
    "cpus_per_worker": ("CPUs for each", "Auto"),
    "price": ("Dollars a worker-hour", "None"),
    "max_cost": ("Most dollars in all", "No limit"),
}
KEYS = {
    "batch_size": ("Batch size", "Auto"),
    "sync": ("Steps between syncs", "Auto, step or 16"),
    "early_stopping.patience": ("Early stopping, after", "Never, or 3 validations"),
    "augment.partial": ("Share cut short", "None, or 0.4"),
}
OWN_CODE = {
    "model": ("Model", "mobilenet or net.py:build"),
    "encoding": ("Encoding", "grey or net.py:draw"),
    "callbacks": ("Callbacks", "net.py:make"),
}
COLUMNS = {
    "drawing": "Strokes column",
    "label": "Label column",
    "key": "Key column",
    "writer": "Writer column",
}
READING = {
    "label_from": "Label from",
    "stroke_layout": "Stroke layout",
    "text_encoding": "Text encoding",
}
_UNSET = ("", "auto", "growth", "none", "no limit", "never")


def first_fields() -> Fields:
    return {
        **dict.fromkeys([*HARDWARE, *KEYS, *OWN_CODE, "path", "sets", "space"], ""),
        **dict.fromkeys([*(f"column_{role}" for role in COLUMNS), *READING, "per_class"], None),
        "source": DOWNLOAD,
        "classes": FIRST_CLASSES,
        "each": 3000,
        "kind": "Run",
        "name": new_name("run"),
        "recipe": AUTOMATIC,
        "unit": "minutes",
        "amount": 1.0,
        "trials": 8,
        "kept_classes": [],
        "skip_bad_rows": False,
        "about": "",
        "uploaded": {},
        "uploaded_code": {},
        "augment.partial": "0.4",
    }


def source_of(fields: Mapping[str, Any]) -> str | None:
    named = {
        DOWNLOAD: fields["classes"] and QUICKDRAW,
        BUILT_IN: DOODLES,
        PATH: fields["path"].strip(),
    }
    return named.get(fields["source"], fields["uploaded"].get("folder")) or None


def reading_words(fields: Mapping[str, Any]) -> list[str]:
    if fields["source"] == DOWNLOAD:
        return flags(classes=",".join(fields["classes"]), per_class=fields["each"])
    if fields["source"] == BUILT_IN:
        return []
    columns = [f"--column={role}={name}" for role in COLUMNS if (name := fields[f"column_{role}"])]
    csv.writer(classes := io.StringIO(), lineterminator="").writerow(fields["kept_classes"])
    return columns + flags(
        **{key: fields[key] for key in (*READING, "per_class")},
        classes=classes.getvalue(),
        max_bad_share=1 if fields["skip_bad_rows"] else None,
    )


def words_of(fields: Mapping[str, Any], space: Location | None = None) -> list[str] | None:
    """None until there is data."""
    if not (source := source_of(fields)):
        return None
    kind, recipe = KINDS[fields["kind"]], fields["recipe"]
    words = [kind, source, *reading_words(fields), "--name", fields["name"]]
    words += flags(recipe=None if recipe == AUTOMATIC else recipe)
    if kind != "profile" and fields["unit"] != FROM_THE_RECIPE:
        words += flags(**{fields["unit"]: fields["amount"]})
    if kind == "sweep":
        words += flags(trials=fields["trials"], space=space)
    code, uploads = {key: fields[key].strip() for key in OWN_CODE}, fields["uploaded_code"]
    for key, text in code.items():
        if text.partition(":")[0] in uploads.get("names", ()):
            code[key] = f"{uploads['folder']}/{text}"
    keys = code | {key: typed(fields[key]).removesuffix(" validations") for key in KEYS}
    lines = [
        *(f"{key}={value}" for key, value in keys.items() if value),
        *fields["sets"].splitlines(),
    ]
    words += hardware_words(fields)
    return words + [word for line in lines for word in flags(set=line.strip())]


def hardware_words(fields: Mapping[str, Any]) -> list[str]:
    return flags(**{key: typed(fields[key]) for key in HARDWARE})


def resume_words(run: Run, fields: Mapping[str, Any]) -> list[str]:
    """A field that has been emptied undoes the run's setting."""
    before = hardware_of(run.config())
    emptied = [key for key in HARDWARE if before[key] and not typed(fields[key])]
    keys = [key if key in ("price", "max_cost") else f"resources.{key}" for key in emptied]
    undone = [f"--set={key}={'growth' if key.endswith('memory') else 'null'}" for key in keys]
    budget = flags(**{fields["unit"]: fields["amount"]})
    return ["resume", run.name, *budget, *hardware_words(fields), *undone]


def typed(text: str) -> str:
    """As people type it: a hint for no value, dollars with their sign, a decimal comma."""
    text = re.sub(r"^(\d+),(\d\d?)$", r"\1.\2", text.replace("$", "").strip())
    return "" if text.lower() in _UNSET else text.lower()


def flags(**values: Any) -> list[str]:
    return [
        word
        for name, value in values.items()
        if value not in (None, "")
        for word in (f"--{name.replace('_', '-')}", as_text(value))
    ]


def budget_of(config: Config) -> Fields:
    ((unit, amount),) = config.budget.model_dump(exclude_none=True).items()
    return {"unit": unit, "amount": float(amount)}


def hardware_of(config: Config) -> Fields:
    values = config.resources.model_dump() | config.model_dump(include={"price", "max_cost"})
    workers = ":".join(map(str, dict.fromkeys(values["workers"] or ())))
    memory = values["gpu_memory"].removeprefix("growth")
    return {key: as_text(values[key]) for key in HARDWARE} | {
        "workers": workers,
        "gpu_memory": memory,
    }


def as_text(value: Any) -> str:
    return "" if value is None else f"{value:.10g}" if isinstance(value, float) else str(value)
