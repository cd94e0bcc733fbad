"""Groups of flags. Apart from `Common`, each flag is a short way to set one config key."""

import functools
import os
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from trainers.errors import InputError

from ..cluster.address import Address
from ..console.terminal import Terminal

if TYPE_CHECKING:
    from trainers.config import Resources
    from trainers.data.options import ReadOptions
    from trainers.storage import Location

    from ..cluster.session import Cluster
    from ..data.outputs import Output

Changes = list[tuple[str, Any]]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Set a config key. May be repeated."),
]


def _flag(panel: str, metavar: str | None, help: str, *names: str) -> Any:
    return typer.Option(
        *names, metavar=metavar, help=help, rich_help_panel=panel, show_default=False
    )


def _given(group: Any, prefix: str) -> Changes:
    values = asdict(group).items()
    return [
        (prefix + key, value) for key, value in values if value is not None and value is not False
    ]


@dataclass
class Common:
    storage: Annotated[
        str | None,
        typer.Option(
            metavar="PATH|URI",
            help="Where runs and cached datasets go. Else SKETCHRAY_STORAGE, else ~/.sketchray.",
        ),
    ] = None
    address: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT|URL",
            help="Join this Ray cluster, or send the command to this Jobs API. Else RAY_ADDRESS.",
        ),
    ] = None
    json: Annotated[
        bool, typer.Option("--json", help="Print one JSON object. All else goes to standard error.")
    ] = False

    @functools.cached_property
    def terminal(self) -> Terminal:
        return Terminal(results_to_stderr=self.json)

    @property
    def location(self) -> "Location":
        from trainers.storage import default_storage

        from ..cluster.shared_paths import lasting

        return lasting(self.storage or default_storage())

    @property
    def chosen_storage(self) -> str | None:
        return self.storage or os.environ.get("SKETCHRAY_STORAGE") or None

    @property
    def cluster_address(self) -> Address:
        return Address.resolve(self.address)

    def output(self, text: str) -> "Output":
        """If it is standard output, the report makes way."""
        from ..data.outputs import Output

        output = Output(text)
        if output.is_standard:
            if self.json:
                raise InputError("--json needs standard output for itself. Give --out a file.")
            self.terminal.leave_standard_output()
        return output

    def cluster(self, fewest_cpus: int = 1) -> "Cluster":
        from ..cluster.session import Cluster

        return Cluster(self.cluster_address, self.terminal, fewest_cpus)


@dataclass
class Reading:
    column: Annotated[
        list[str] | None,
        _flag(
            "Reading",
            "ROLE=NAME",
            "Of drawing, label, key, recognized, writer, weight, x, y, stroke or order.",
        ),
    ] = None
    stroke_layout: Annotated[
        str | None, _flag("Reading", "axes|points", "Strokes are (xs, ys), or lists of (x, y).")
    ] = None
    text_encoding: Annotated[
        str | None, _flag("Reading", "NAME", "Of text files, if it isn't Unicode or Windows-1252.")
    ] = None

    def changes(self, prefix: str = "data.") -> Changes:
        changes = [change for change in _given(self, prefix) if change[0] != f"{prefix}column"]
        for assignment in self.column or []:
            role, _, name = assignment.partition("=")
            if not name:
                raise InputError(f"--column takes ROLE=NAME, as in label=kind, not {assignment!r}.")
            changes.append((f"{prefix}columns.{role}", name))
        return changes

    def options(self) -> "ReadOptions":
        from trainers.data.options import ReadOptions

        from ..config.build import apply_changes, checked

        return checked(ReadOptions, apply_changes({}, self.changes("")))


@dataclass
class Selecting(Reading):
    label_from: Annotated[
        str | None, _flag("Reading", "folder|file|column", "By default, whichever is plain.")
    ] = None
    class_names: Annotated[
        str | None, _flag("Reading", "FILE", "Names for numeric labels, one on each line.")
    ] = None
    classes: Annotated[
        str | None,
        _flag("Reading", "A,B", "Keep these. Quote one with a comma. `kaggle` is Kaggle's 340."),
    ] = None
    per_class: Annotated[
        int | None, _flag("Reading", "N", "Keep the first N drawings of each class.")
    ] = None
    recognized_only: Annotated[
        bool, _flag("Reading", None, "Keep drawings that the game recognized.", "--recognized-only")
    ] = False
    max_bad_share: Annotated[
        float | None,
        _flag("Reading", "SHARE", "Fail above this share of bad rows in a file (0.01)."),
    ] = None


@dataclass
class Splitting(Selecting):
    validation: Annotated[
        list[str] | None, _flag("Reading", "SOURCE", "Validate on these files. May be repeated.")
    ] = None
    validation_share: Annotated[
        float | None, _flag("Reading", "SHARE", "Else hold out this share (0.05).")
    ] = None
    validation_cap: Annotated[
        int | None, _flag("Reading", "N", "But no more drawings than this (50,000).")
    ] = None
    fold: Annotated[
        str | None, _flag("Reading", "K/N", "Or hold out fold K of N, and save its probabilities.")
    ] = None
    unrecognized_weight: Annotated[
        float | None, _flag("Reading", "WEIGHT", "Of drawings that the game didn't recognize.")
    ] = None


@dataclass
class Budgeting:
    epochs: Annotated[float | None, _flag("Budget", "N", "Train for N epochs.")] = None
    steps: Annotated[int | None, _flag("Budget", "N", "Train for N steps.")] = None
    minutes: Annotated[
        float | None, _flag("Budget", "M", "Train for M minutes, from the first step to the last.")
    ] = None
    checkpoint_every: Annotated[
        str | None, _flag("Budget", "STEPS|DURATION", "As in 500, or 90s. The default is 60s.")
    ] = None
    price: Annotated[
        float | None, _flag("Budget", "DOLLARS", "What one worker costs for one hour.")
    ] = None
    max_cost: Annotated[
        float | None, _flag("Budget", "DOLLARS", "Shorten the schedule to end within this cost.")
    ] = None

    def changes(self) -> Changes:
        lengths, given = ("epochs", "steps", "minutes"), _given(self, "")
        if sum(key in lengths for key, _ in given) > 1:
            raise InputError("Give only one of --epochs, --steps and --minutes.")
        return [(f"budget.{key}" if key in lengths else key, value) for key, value in given]


@dataclass
class Hardware:
    workers: Annotated[
        str | None,
        _flag("Hardware", "N|MIN:MAX", "By default one for each GPU, or else for each node."),
    ] = None
    cpus_per_worker: Annotated[
        float | None, _flag("Hardware", "N", "By default an even share.")
    ] = None
    gpus_per_worker: Annotated[
        float | None, _flag("Hardware", "X", "A fraction shares a card. Several make replicas.")
    ] = None
    gpus: Annotated[
        str | None, _flag("Hardware", "0,2|none", "Cards, as nvidia-smi numbers them.")
    ] = None
    gpu_memory: Annotated[
        str | None, _flag("Hardware", "growth|FRACTION|SIZE", "Grow on demand, or cap: 0.5, 6GB.")
    ] = None
    accelerator_type: Annotated[
        str | None, _flag("Hardware", "NAME", "On a joined cluster, the kind of GPU, as in L4.")
    ] = None

    def changes(self) -> Changes:
        # `--gpus none` also undoes what a recipe or an earlier attempt said about GPUs.
        undone = ("gpus_per_worker", "accelerator_type") if self.gpus == "none" else ()
        return [(f"resources.{key}", None) for key in undone] + _given(self, "resources.")

    def resources(self, assignments: list[str] | None) -> "Resources":
        """For commands that take no recipe."""
        from ..config.build import build_config, parse_assignments

        changes = parse_assignments(assignments or [])
        if others := [key for key, _ in changes if not key.startswith("resources.")]:
            raise InputError(f"This command takes only `resources.` keys, not {others[0]!r}.")
        return build_config({}, changes + self.changes()).resources
