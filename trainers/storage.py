"""Files on a local disk, in S3 or in Google Cloud Storage, behind one small interface."""

import functools
import json
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, ParamSpec, TextIO, TypeVar

from pyarrow import fs
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential
from xopen import xopen

from trainers import scratch
from trainers.errors import InputError, StorageError

SCHEMES = ("s3://", "gs://")
TRIES, FIRST_PAUSE = 6, 0.5  # The pauses double, to 15 s in all.
ABANDONED_SECONDS = 3

P = ParamSpec("P")
T = TypeVar("T")


_ANSWERS = (FileNotFoundError, FileExistsError)
_BAD_PATHS = (PermissionError, NotADirectoryError, IsADirectoryError)


def _may_pass(error: BaseException) -> bool:
    return isinstance(error, OSError) and not isinstance(error, _ANSWERS + _BAD_PATHS)


def retried(operation: Callable[P, T]) -> Callable[P, T]:
    """Ride out a full disk or a short outage, then give up with a clear error."""

    @functools.wraps(operation)
    def retry(*args: P.args, **kwargs: P.kwargs) -> T:
        retrying = Retrying(
            retry=retry_if_exception(_may_pass),
            wait=wait_exponential(multiplier=FIRST_PAUSE),
            stop=stop_after_attempt(TRIES),
            reraise=True,
        )
        try:
            return retrying(operation, *args, **kwargs)
        except _ANSWERS:
            raise
        except _BAD_PATHS as error:
            raise InputError(
                f"Can't use {args[0]}: {error.strerror}. Choose another path."
            ) from error
        except OSError as error:
            raise StorageError(
                f"Storage failed {TRIES} times at {args[0]}: {error.strerror or error}. Check its "
                "free space and your access to it."
            ) from error

    return retry


@functools.cache
def _filesystem(bucket: str) -> fs.FileSystem:
    # With a region in hand, Arrow skips asking AWS for it, which S3-like servers need.
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    if region and bucket.startswith("s3://"):
        return fs.S3FileSystem(region=region, endpoint_override=os.getenv("AWS_ENDPOINT_URL"))
    return fs.FileSystem.from_uri(bucket)[0]


@dataclass(frozen=True)
class FileInfo:
    location: "Location"
    size: int
    modified_ns: int


@dataclass(frozen=True, order=True)
class Location:
    """An absolute path or a URI. Readers never see a half-written file."""

    uri: str

    @classmethod
    def of(cls, text: "str | os.PathLike[str] | Location") -> "Location":
        text = str(text)
        if text.startswith(SCHEMES):
            return cls(text.rstrip("/"))
        text = text.removeprefix("file://")
        if "://" in text:
            raise InputError(f"Can't open {text}. Give a local path, or an s3:// or gs:// URI.")
        return cls(str(Path(text).expanduser().resolve()))

    def __str__(self) -> str:
        return self.uri

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.uri.rstrip('/')}/{name}")

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        return Location(self.uri.rpartition("/")[0] or "/")

    @property
    def is_local(self) -> bool:
        return not self.uri.startswith(SCHEMES)

    @property
    def path(self) -> Path:
        if not self.is_local:
            raise ValueError(f"{self} is not on a local disk")
        return Path(self.uri)

    @property
    def is_link(self) -> bool:
        return self.is_local and self.path.is_symlink()

    @property
    def _bucket(self) -> str:
        return "/".join(self.uri.split("/")[:3])

    @property
    def arrow(self) -> tuple[fs.FileSystem, str]:
        """The Arrow filesystem, and the path inside it."""
        if self.is_local:
            return fs.LocalFileSystem(), self.uri
        return _filesystem(self._bucket), self.uri.partition("://")[2]

    @retried
    def _info(self) -> fs.FileInfo:
        filesystem, path = self.arrow
        return filesystem.get_file_info(path)

    def exists(self) -> bool:
        return self._info().type != fs.FileType.NotFound

    def is_file(self) -> bool:
        return self._info().type == fs.FileType.File

    @retried
    def _list(self, recursive: bool) -> list[fs.FileInfo]:
        filesystem, path = self.arrow
        selector = fs.FileSelector(path, recursive=recursive, allow_not_found=True)
        return sorted(filesystem.get_file_info(selector), key=lambda info: info.path)

    def children(self, hidden: bool = False) -> list["Location"]:
        """What is directly in this folder, by name."""
        names = (info.base_name for info in self._list(recursive=False))
        return [self / name for name in names if hidden or not name.startswith(".")]

    def files(self) -> list[FileInfo]:
        """This file, or every file below this folder, by path."""
        infos = [self._info()] if self.is_file() else self._list(recursive=True)
        scheme = "" if self.is_local else self.uri[: len("s3://")]
        return [
            FileInfo(Location(scheme + info.path), info.size, info.mtime_ns or 0)
            for info in infos
            if info.type == fs.FileType.File
        ]

    @retried
    def open(self) -> BinaryIO:
        """A seekable stream of the file's bytes."""
        if self.is_local:
            return self.path.open("rb")
        filesystem, path = self.arrow
        return filesystem.open_input_file(path)

    @retried
    def read(self) -> bytes:
        with self.open() as file:
            return file.read()

    def read_json(self) -> Any:
        return json.loads(self.read())

    @retried
    def write(self, data: bytes) -> None:
        if self.is_local:
            with self._staged(data) as staged:
                staged.replace(self.path)
        else:
            filesystem, path = self.arrow
            with filesystem.open_output_stream(path, compression=None) as file:
                file.write(data)

    def write_json(self, value: Any) -> None:
        self.write(json.dumps(value, allow_nan=False).encode())

    @retried
    def create(self, data: bytes) -> None:
        """Write a new file. Of those who race for it, all but one get FileExistsError."""
        if self.is_local:
            with self._staged(data) as staged:
                os.link(staged, self.path)
            return
        import obstore  # Arrow has no conditional create.

        key = self.uri.removeprefix(self._bucket + "/")
        plain_http = os.environ.get("AWS_ENDPOINT_URL", "").startswith("http://")
        store = obstore.store.from_url(self._bucket, client_options={"allow_http": plain_http})
        try:
            obstore.put(store, key, data, mode="create")
        except obstore.exceptions.AlreadyExistsError:
            raise FileExistsError(self.uri) from None
        except obstore.exceptions.BaseError as error:
            raise OSError(str(error).splitlines()[0]) from error

    @retried
    def append(self, data: bytes) -> None:
        """For one writer only. Object stores can't append, so there the file is written anew."""
        if self.is_local and self.path.exists():
            with self.path.open("ab") as file:
                file.write(data)
        else:
            self.write((self.read() if self.exists() else b"") + data)

    @retried
    def upload(self, source: Path) -> None:
        filesystem, path = self.arrow
        with source.open("rb") as file, filesystem.open_output_stream(path, compression=None) as to:
            shutil.copyfileobj(file, to, length=1 << 23)

    @retried
    def download(self, target: Path) -> None:
        with self.open() as file, target.open("wb") as to:
            shutil.copyfileobj(file, to, length=1 << 23)

    def copy_to(self, target: "Location") -> None:
        """Copy this file, or every file below this folder. Each passes through memory."""
        for file in self.files():
            Location(target.uri + file.location.uri.removeprefix(self.uri)).write(
                file.location.read()
            )

    @contextmanager
    def writing(self) -> Iterator[TextIO]:
        """Stream text, packed if the name ends in .gz. After an error, no file appears."""
        beside = self if self.is_local else Location.of(scratch.cache_folder()) / "upload"
        with scratch.claimed(beside._stage("writing")) as staged:
            packing = "gz" if self.name.lower().endswith(".gz") else None
            with xopen(staged, "wt", threads=0, newline="", format=packing) as file:
                yield file
            if self.is_local:
                staged.replace(self.path)
            else:
                self.upload(staged)

    @contextmanager
    def scratch_folder(self, kind: str) -> Iterator["Location"]:
        """A hidden folder in this one, for as long as the block lasts."""
        folder = self / f".{kind}-{uuid.uuid4().hex[:8]}"
        with ExitStack() as stack:
            if folder.is_local:
                stack.enter_context(scratch.claimed(folder.path))
            else:
                stack.callback(folder.delete)
            yield folder

    def remove_partial_files(self) -> None:
        """Below this folder, those of a `write` or a `create` whose process was killed."""
        for file in self.files() if self.is_local else ():
            abandoned = time.time() - file.modified_ns / 1e9 > ABANDONED_SECONDS
            if abandoned and re.fullmatch(r"\..+\.[0-9a-f]{8}\.partial", file.location.name):
                file.location.delete()

    @retried
    def delete(self) -> None:
        """Remove this file or folder, if it is there."""
        filesystem, path = self.arrow
        with suppress(FileNotFoundError):
            if self.is_link:
                self.path.unlink()
            else:
                (filesystem.delete_file if self.is_file() else filesystem.delete_dir)(path)

    def delete_if_empty(self) -> None:
        if not self.is_local:
            if not self.files():
                self.delete()
        elif not any(self.path.iterdir()):
            self.path.rmdir()

    def _stage(self, kind: str = "") -> Path:
        """A new hidden file beside this one."""
        staged = self.path.with_name(f".{self.name}.{kind}{uuid.uuid4().hex[:8]}.partial")
        try:
            staged.parent.mkdir(parents=True, exist_ok=True)
        except (FileExistsError, FileNotFoundError, NotADirectoryError, PermissionError) as error:
            raise InputError(
                f"Can't make the folder {staged.parent}: {error.strerror}. Choose another path."
            ) from error
        return staged

    @contextmanager
    def _staged(self, data: bytes) -> Iterator[Path]:
        staged = self._stage()
        try:
            with staged.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            yield staged
        finally:
            staged.unlink(missing_ok=True)


def default_storage() -> Location:
    return Location.of(os.environ.get("SKETCHRAY_STORAGE") or "~/.sketchray")


def check_version(record: dict[str, Any], newest: int, what: str) -> None:
    if record["version"] > newest:
        raise InputError(
            f"{what} has format version {record['version']}, and this Sketchray reads up to "
            f"version {newest}. Upgrade Sketchray."
        )
