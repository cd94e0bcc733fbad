"""Messages are written for the command line. On a page, they name its fields instead."""

import re

from trainers.config import Config
from trainers.runs.profile import Profile, Setup

from ..config.build import flattened
from ..console.format import counted
from . import form

FIELDS = {
    **{key: label for key, (label, _) in (form.HARDWARE | form.KEYS).items()},
    **form.READING,
    "name": "Name",
    "recipe": "Recipe",
    "trials": "Trials",
    "classes": "Keep these classes",
    "per_class": "Most drawings of each",
    "minutes": "Budget",
    "epochs": "Budget",
    "steps": "Budget",
    "set": "Config keys",
    "space": "Space",
}
PHRASES = {
    r"raise --max-bad-share to pass over them": "tick “Skip bad rows”",
    r"(?:pass )?--gpus none": "set “GPUs for each” to 0",
    r"--set sync=N": "a number in “Steps between syncs”",
    r"--set ([\w.]+=[^\s,]*[^\s,.])": r"`\1` under “Config keys”",
    r"`sketchray (resume|stop) [\w.-]+`": lambda match: f"“{match[1].capitalize()}”",
    r"`sketchray logs [\w.-]+`": "the run's “Logs”",
    r"`sketchray (?:devices|doctor)`": "the Cluster page",
    r" `sketchray (?:inspect|download)` [^.]*\.": "",
    r" See `sketchray \w+ --help`\.": "",
    r"--column (\w+)=[^\s.]+": lambda match: _column(match[1]),
    r"--stroke-layout axes or --stroke-layout points": "“Stroke layout”",
    r"--label-from folder or --label-from file": "“Label from”",
}
_KEYS = {key.rpartition(".")[2]: key for key in flattened(Config().model_dump())}


def in_page_words(message: str) -> str:
    for pattern, replacement in PHRASES.items():
        message = re.sub(pattern, replacement, message)  # type: ignore[call-overload]
    return re.sub(r"(?<![\w/-])('?)--([a-z][a-z-]*[a-z])\1", _field, message)


def steps_in_words(setup: Setup) -> str:
    return f"batch {setup.batch_size}" + ("" if setup.sync == "step" else ", local steps")


def setup_in_words(setup: Setup) -> str:
    return f"{counted(setup.workers, 'worker')}, {steps_in_words(setup)}"


def advice_in_words(profile: Profile) -> str:
    """The longest flags go first, since those of batch 2 begin those of batch 256."""
    advice = profile.advice
    for setup in sorted(profile.setups, key=lambda setup: -len(setup.flags)):
        advice = advice.replace(setup.flags, setup_in_words(setup))
    return advice


def _column(role: str) -> str:
    return (
        f"“{form.COLUMNS[role]}”"
        if role in form.COLUMNS
        else f"the config key `data.columns.{role}`"
    )


def _field(flag: re.Match[str]) -> str:
    name = flag[2].replace("-", "_")
    if name in FIELDS:
        return f"“{FIELDS[name]}”"
    return f"the config key `{_KEYS[name]}`" if name in _KEYS else flag[0]
