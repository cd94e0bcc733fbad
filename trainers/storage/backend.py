"""What a disk and a bucket both do. They raise OSError, and `Location` retries transient ones."""

from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol


class Entry(NamedTuple):
    uri: str
    size: int
    modified_ns: int


class Backend(Protocol):
    def file(self, uri: str) -> Entry | None:
        """Return the file's size and time, or None if there is no such file."""

    def is_folder(self, uri: str) -> bool: ...

    def names_in(self, uri: str) -> list[str]: ...

    def files_below(self, uri: str) -> list[Entry]: ...

    def open(self, uri: str) -> BinaryIO: ...

    def read(self, uri: str) -> bytes: ...

    def write(self, uri: str, data: bytes) -> None:
        """Create or replace a file in one step."""

    def create(self, uri: str, data: bytes) -> None:
        """Create a file in one step, or raise FileExistsError."""

    def upload(self, uri: str, source: Path) -> None: ...

    def delete(self, uri: str) -> None: ...
