"""Labels that stand in a file's path, and names for labels that are numbers."""

import json
import re
from collections.abc import Sequence
from typing import Literal
from urllib.parse import unquote

from trainers.data.categories import google_classes, spelled_plainly
from trainers.data.columns import plain
from trainers.data.options import ReadOptions
from trainers.data.sources import SourceFile
from trainers.data.streams import Text
from trainers.errors import InputError, listed
from trainers.storage import Location

Part = Literal["folder", "file"]
_SERIAL = r"(?i).*\d\)?|\d.*|[0-9a-f-]{12,}"  # 17, cat_17, cat (2), 2024-05-01 noon, a UUID
_NO_CLASS = (
    r"(?i)(train(ing)?|val(id(ation)?)?|test(ing)?|dev|raw|simplified|binary|upload)([_-].*)?"
)
_HEADERS = {"class", "classes", "classname", "classnames", "label", "labels", "name", "names"}
_HEADERS |= {"category", "categories", "word", "words"}


def name_in_path(file: SourceFile, part: Part) -> str:
    folder, _, name = (file.location.uri if file.sketch_rnn_part else file.path).rpartition("/")
    if part == "folder":
        return folder.rpartition("/")[2]
    name = re.sub(r"(?i)(\.full(?=\.npz))?\.[^.]*(\.gz)?$", "", name, count=1)
    name = unquote(name).rpartition("/")[2] if "%2f" in name.lower() else name
    return re.sub(r"^(full_(simplified|raw|binary)|sketchrnn)_", "", name)  # as Google saves them


def label_from_path(file: SourceFile, part: Part) -> str:
    if re.search("[\udc80-\udcff]", name := name_in_path(file, part)):
        raise InputError(f"The label of {file} is in its path, which isn't UTF-8. Rename it.")
    return name


def choose_part(files: Sequence[SourceFile], one_drawing_each: bool) -> Part:
    """Which part of their paths names the class, for files with no label column."""
    pairs = [(name_in_path(file, "folder"), name_in_path(file, "file")) for file in files]
    folders, stems = ({pair[side] for pair in pairs} for side in (0, 1))
    known = set(google_classes())
    is_known, folders_are_known = (set(map(spelled_plainly, s)) <= known for s in (stems, folders))
    is_serial, folders_are_serial = (
        all(re.fullmatch(_SERIAL, n) for n in s) for s in (stems, folders)
    )
    if len(folders) < 2 or all(re.fullmatch(_NO_CLASS, name) for name in folders):
        if not (one_drawing_each and is_serial and len(stems) == len(files) > 1):
            return "file"
    elif is_known != folders_are_known:
        return "file" if is_known else "folder"
    elif len(stems) == 1 or (is_serial and not folders_are_serial):
        return "folder"
    elif not is_serial and (folders_are_serial or not one_drawing_each):
        return "file"
    elif one_drawing_each and len(stems) == len(files):
        return "folder"
    raise InputError(
        f"The files have no label column, and the class may be a folder's name "
        f"({listed(sorted(folders), 3)}) or a file's ({listed(sorted(stems), 3)}).",
        remedy="Say which, with --label-from folder or --label-from file.",
        setting="data.label_from",
    )


def read_class_names(options: ReadOptions) -> list[str]:
    """One on each line, or NUMBER,NAME on each, under any header. Or a JSON list or object."""
    if not options.class_names:
        return []
    location = Location.of(options.class_names)
    if not location.is_file():
        raise InputError(f"The class names file {options.class_names} doesn't exist.")
    file = SourceFile(location, location.files()[0].size, 0)
    text = Text.detect(file, options.text_encoding).whole().rstrip()
    if text.lstrip().startswith(("[", "{")) and text.endswith(("]", "}")):
        try:
            return _from_json(json.loads(text))
        except (ValueError, TypeError) as error:
            if len(text.splitlines()[0].strip()) == 1 or "\n" not in text:  # Else it is a name.
                raise InputError(f"{file} must be a JSON list of names: {error}.") from error
    lines = [line.strip() for line in text.splitlines()]
    numbered = [re.fullmatch(r'(\d+)\s*[,;:\t]\s*"?(.*?)"?', line) for line in lines]
    if len(lines) > 1 and all(numbered[1:]):
        return _by_number({int(match[1]): match[2] for match in numbered if match})
    return lines[1:] if lines and plain(lines[0]) in _HEADERS else lines


def _from_json(value: object) -> list[str]:
    if isinstance(value, dict):
        if all(isinstance(each, int) for each in value.values()):
            value = {number: name for name, number in value.items()}
        value = _by_number({int(number): name for number, name in value.items()})
    if not (isinstance(value, list) and all(isinstance(name, str | int) for name in value)):
        raise TypeError("it holds something else")
    return list(map(str, value))


def _by_number(names: dict[int, str]) -> list[str]:
    return [names.get(number, "") for number in range(min(max(names, default=-1), 1 << 16) + 1)]
