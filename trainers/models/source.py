"""Where a model comes from, checked without importing Keras or running the user's code."""

import ast
import hashlib
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from trainers.errors import InputError, did_you_mean
from trainers.models.catalogue import BUILT_IN
from trainers.scratch import cache_folder
from trainers.storage import Location


@dataclass(frozen=True)
class ModelSource:
    file: Path
    function: str | None  # None for a .keras file
    is_built_in: bool = False

    @classmethod
    def parse(cls, model: str, folder: Path | None = None) -> Self:
        """With `folder`, the user's file is its copy in there."""
        if model in BUILT_IN:
            file = Path(__file__).with_name(f"{BUILT_IN[model].family}.py")
            return cls(file, "build", is_built_in=True)
        path, _, function = model.rpartition(":") if ".py:" in model else (model, "", "build")
        if not path.endswith((".py", ".keras")):
            raise InputError(
                f"There is no model {model!r}. {did_you_mean(model.lower(), BUILT_IN)} "
                "Your own is FILE.py:FUNCTION, or FILE.keras."
            )
        file = folder / Path(path).name if folder else _on_this_machine(path)
        return cls(file, function if path.endswith(".py") else None)

    def check(self, options: dict[str, Any]) -> None:
        if not self.file.is_file():
            raise InputError(f"The model file {self.file} doesn't exist. Check the path.")
        if self.function is None:
            if not zipfile.is_zipfile(self.file):
                raise InputError(f"{self.file} is not a Keras model. Save it with `model.save`.")
            return
        tree = _parse(self.file)
        functions = {n.name: n.args for n in tree.body if isinstance(n, ast.FunctionDef)}
        if self.function not in functions:
            bound = [n.id for n in ast.walk(tree) if isinstance(n, ast.Name)]
            bound += [n.asname or n.name for n in ast.walk(tree) if isinstance(n, ast.alias)]
            if self.function in bound:
                return
            raise InputError(
                f"{self.file} has no function {self.function!r}. "
                + did_you_mean(self.function, functions)
            )
        signature = functions[self.function]
        arguments = signature.args[2:] + ([] if self.is_built_in else signature.kwonlyargs)
        known = [argument.arg for argument in arguments]
        for name in options:
            if name not in known and not signature.kwarg:
                raise InputError(
                    f"Unknown key 'model_options.{name}'. "
                    + (did_you_mean(name, known) or "This model takes no options.")
                )

    def files(self) -> dict[str, Path]:
        """The user's file and the modules beside it that it imports, by their relative paths."""
        found = [] if self.is_built_in else self._with_imports() if self.function else [self.file]
        return {file.relative_to(self.file.parent).as_posix(): file for file in found}

    def copy_to(self, folder: Location) -> None:
        for name, file in self.files().items():
            (folder / name).write(file.read_bytes())

    def named_in(self, folder: str) -> str:
        """How a config names the copy in `folder`."""
        return f"{folder}/{self.file.name}" + (f":{self.function}" if self.function else "")

    def _with_imports(self) -> list[Path]:
        files = [self.file]
        for file in files:  # The list grows as imports are found.
            for node in ast.walk(_parse(file)):
                modules = (
                    [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
                )
                if isinstance(node, ast.ImportFrom) and node.module and not node.level:
                    modules = [node.module]
                for module in modules:
                    top = self.file.parent / module.partition(".")[0]
                    is_ours = top.name == __name__.partition(".")[0]
                    found = [] if is_ours else [top.with_suffix(".py"), *top.rglob("*.py")]
                    files += [path for path in found if path.is_file() and path not in files]
        return files


def _on_this_machine(path: str) -> Path:
    """A file in a bucket is fetched, with the Python files beside and below it."""
    file = Location.of(path)
    if file.is_local:
        return Path(path).expanduser().absolute()
    copy = Location.of(cache_folder() / "code" / hashlib.sha256(path.encode()).hexdigest()[:16])
    for found in (info.location for info in file.parent.files()):
        if found == file or (found.name.endswith(".py") and path.endswith(".py")):
            found.copy_to(copy / found.uri.removeprefix(f"{file.parent}/"))
    return copy.path / file.name


def _parse(file: Path) -> ast.Module:
    try:
        return ast.parse(file.read_bytes(), str(file))
    except SyntaxError as error:
        raise InputError(f"{file}, line {error.lineno}: {error.msg}.") from error
