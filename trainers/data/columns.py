"""Which of a file's columns plays which role."""

import re
from collections.abc import Sequence

from trainers.data.options import ReadOptions
from trainers.data.sources import SourceFile
from trainers.errors import InputError, listed

# `number` is a label given as a line number of the class-names file.
USUAL_NAMES = {
    "drawing": ("drawing", "strokes"),
    "label": ("word", "label", "class", "category"),
    "number": ("y",),
    "key": ("keyid", "key", "drawingid", "sampleid", "id"),
    "recognized": ("recognized", "recognised"),
    "country": ("countrycode",),
    "timestamp": ("timestamp",),
    "writer": (),
    "weight": (),
    "x": ("x",),
    "y": ("y",),
    "stroke": ("stroke", "strokeid", "strokeindex", "strokenumber"),
    "order": ("point", "pointindex", "order", "t", "time"),
}
POINT_ROLES = ("x", "y", "stroke", "order")
ABOUT_A_POINT = {"", "pressure", "force", "p", "z", "color", "colour", "width", "tiltx", "tilty"}


class NotDrawings(InputError):
    """A file of another kind. It is passed over, with a note, if there are other files."""


class UnknownColumns(InputError):
    """The user must say which column is which."""

    def __init__(
        self, cause: str, names: Sequence[str] = (), *, remedy: str = "", setting: str | None = None
    ) -> None:
        super().__init__(cause, remedy=remedy, setting=setting)
        self.names = names


def plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.lower())


def find_roles(names: Sequence[str], options: ReadOptions) -> dict[str, int]:
    """The index of the column for each role that one plays."""
    present = [plain(name) for name in names]
    chosen = {str(role): plain(name) for role, name in options.columns.items()}
    roles = {}
    for role, usual in USUAL_NAMES.items():
        free = [name for name in usual if name not in chosen.values()]
        wanted = [chosen[role]] if role in chosen else free
        if found := [name for name in wanted if name in present]:
            roles[role] = present.index(found[0])

    unused = ["number"] if "drawing" not in roles else list(POINT_ROLES)
    if "label" in roles and "number" in roles and "drawing" in roles:
        by_name = "label" in chosen or present[roles["label"]] == "word"
        unused.append("number" if by_name or not options.class_names else "label")
    return {role: index for role, index in roles.items() if role not in unused}


def has_strokes(roles: dict[str, int]) -> bool:
    return "drawing" in roles or {"x", "y"} <= roles.keys()


def checked_roles(names: Sequence[str], options: ReadOptions, file: SourceFile) -> dict[str, int]:
    """`find_roles`, with a clear error if the columns can't be read as drawings."""
    roles = find_roles(names, options)
    present = [plain(name) for name in names]
    have = f"Its columns are {listed(names, most=12)}."
    if not has_strokes(roles):
        if "word" in present and set(present) <= {"", "keyid", "word", "usage"}:
            raise NotDrawings(f"{file} is a submission or a list of answers, with no drawings.")
        raise UnknownColumns(
            f"{file} has no column {options.columns.get('drawing', 'drawing')!r}. {have}",
            names,
            remedy="Name the column of strokes with --column drawing=NAME.",
            setting="data.columns.drawing",
        )
    # With no key, the file is one drawing, unless a column that we don't know may be the key.
    others = {name for index, name in enumerate(present) if index not in roles.values()}
    needed = {"key", "stroke"} if others - ABOUT_A_POINT else {"stroke"}
    if "drawing" not in roles and (absent := sorted(needed - roles.keys())):
        raise UnknownColumns(
            f"{file} has one row for each point, but no column says which "
            f"{'drawing' if absent[0] == 'key' else 'stroke'} a point is in. {have}",
            names,
            remedy=f"Name it with --column {absent[0]}=NAME.",
            setting=f"data.columns.{absent[0]}",
        )
    for index in roles.values():
        if present.count(present[index]) > 1:
            raise InputError(f"{file} has two columns named {names[index]!r}. Remove one.")
    return roles
