"""A local or mounted disk. A file is written beside its place, and then renamed into it."""

import os
import re
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from trainers.errors import InputError
from trainers.storage.backend import Entry

PARTIAL = re.compile(r"\..+\.[0-9a-f]{8}\.partial")  # the name of a file on its way


class Disk:
    def file(self, uri: str) -> Entry | None:
        try:
            status = Path(uri).stat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        return (
            Entry(uri, status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None
        )

    def is_folder(self, uri: str) -> bool:
        return Path(uri).is_dir()

    def names_in(self, uri: str) -> list[str]:
        try:
            return [path.name for path in Path(uri).iterdir()]
        except (FileNotFoundError, NotADirectoryError):
            return []

    def files_below(self, uri: str) -> list[Entry]:
        def refuse(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError | NotADirectoryError):
                raise error

        walk = os.walk(uri, onerror=refuse, followlinks=True)
        paths = (f"{folder.rstrip('/')}/{name}" for folder, _, names in walk for name in names)
        return list(filter(None, map(self.file, paths)))

    def open(self, uri: str) -> BinaryIO:
        return Path(uri).open("rb")

    def read(self, uri: str) -> bytes:
        return Path(uri).read_bytes()

    def write(self, uri: str, data: bytes) -> None:
        with _staged(Path(uri), data) as staged:
            staged.replace(uri)

    def create(self, uri: str, data: bytes) -> None:
        with _staged(Path(uri), data) as staged:
            os.link(staged, uri)

    def upload(self, uri: str, source: Path) -> None:
        self.write(uri, source.read_bytes())

    def delete(self, uri: str) -> None:
        with suppress(FileNotFoundError, NotADirectoryError):
            if (path := Path(uri)).is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()


def beside(path: Path, kind: str = "") -> Path:
    """A new hidden name in the same folder, which is made if need be."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, FileNotFoundError, NotADirectoryError, PermissionError) as error:
        raise InputError(
            f"Can't make the folder {path.parent}: {error.strerror}. Choose another path."
        ) from error
    return path.with_name(f".{path.name}.{kind}{uuid.uuid4().hex[:8]}.partial")


@contextmanager
def _staged(path: Path, data: bytes) -> Iterator[Path]:
    staged = beside(path)
    try:
        with staged.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        yield staged
    finally:
        staged.unlink(missing_ok=True)
