"""What travels with a job: our code, and the user's small files."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from trainers.errors import InputError
from trainers.models.source import FILE_KEYS, user_file
from trainers.storage import Location

from ..cluster import own_code
from ..config.build import parse_assignments, places_of_files, read_recipe, recipe_names
from ..sweeps.space import Space

MOST_BYTES = 100 << 20  # Ray's limit
CODE_KEYS = (*FILE_KEYS, "encoding")


class WorkingDir:
    """Each `add` takes how the command names a file here, and returns how the job must name it."""

    def __init__(self) -> None:
        self._files: dict[str, bytes] = {}
        self.originals: list[Location] = []  # of `add_file`
        self.not_sent: list[str] = []  # data that a recipe or an assignment names

    def add_file(self, path: str) -> str:
        location = Location.of(path)
        if not (location.is_local and location.is_file()):
            return path  # It may be on the cluster, and if not the job says so.
        self.originals.append(location)
        return self._put(location.name, location.read())

    def add_code(self, value: Any) -> Any:
        """A model, a drawing function, callbacks or weights."""
        folder = f"inputs/{len(self._files)}"
        if "://" in str(value) or not (source := user_file("model", value)):
            return value
        replace(source, function=source.function if ".py:" in value else None).signature()
        self._files |= {f"{folder}/{name}": f.read_bytes() for name, f in source.files().items()}
        return f"{folder}/{value.rpartition('/')[2]}"

    def add_assignment(self, assignment: str) -> str:
        key = assignment.partition("=")[0].strip()
        if key not in (*CODE_KEYS, "data", "data.class_names", "data.validation"):
            return assignment
        ((_, value),) = parse_assignments([assignment])
        name = key.removeprefix("data.")
        if key in CODE_KEYS:
            value = self.add_code(value)
        else:
            value = self._add_data(value) if key == "data" else self._add_data({name: value})[name]
        is_plain = isinstance(value, str) and re.fullmatch(r"inputs/[\w./:-]+", value)
        return f"{key}={value if is_plain else json.dumps(value, ensure_ascii=False)}"

    def add_recipe(self, recipe: str) -> str:
        if recipe in recipe_names() or not Location.of(recipe).is_local:
            return recipe
        values = read_recipe(recipe)
        for group, name in places_of_files(values):
            group[name] = self.add_code(group[name])
        if "data" in values:
            values["data"] = self._add_data(values["data"])
        return self._put("recipe.yaml", yaml.safe_dump(values).encode())

    def add_space(self, file: str) -> str:
        if not Location.of(file).is_local:
            return file
        keys = Space.read(file).keys
        for key in keys.keys() & CODE_KEYS:
            for values in keys[key].values():
                values[:] = map(self.add_code, values)
        return self._put("space.yaml", yaml.safe_dump(keys, sort_keys=False).encode())

    def archive(self) -> bytes:
        archive = own_code.archive(self._files)
        if len(archive) > MOST_BYTES:
            raise InputError(
                f"The job's files take {len(archive) >> 20} MiB, and Ray takes up to "
                f"{MOST_BYTES >> 20}. Put the model's file in a bucket, and give its URI."
            )
        return archive

    def _add_data(self, options: Any) -> Any:
        if isinstance(options, dict) and options.get("class_names"):
            options["class_names"] = self.add_file(str(options["class_names"]))
        if isinstance(options, dict) and (given := options.get("validation")):
            sources = given if isinstance(given, list) else [given]
            options["validation"] = [absolute(str(source)) for source in sources]
            self.not_sent += options["validation"]
        return options

    def _put(self, name: str, data: bytes) -> str:
        path = Path("inputs", str(len(self._files)), name).as_posix()
        self._files[path] = data
        return path


def absolute(source: str) -> str:
    if source.startswith("@") or ("://" in source and not source.startswith("file://")):
        return source
    return str(Path(source.removeprefix("file://")).expanduser().absolute())
