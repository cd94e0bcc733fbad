"""A run's log. On a disk it is one growing file, and in a bucket a series of segments."""

import time
from dataclasses import dataclass
from functools import lru_cache

from trainers.storage import FileInfo, Location


@dataclass(frozen=True)
class Log:
    folder: Location  # the run's

    def append(self, text: bytes) -> None:
        if self.folder.is_local:
            (self.folder / "log.txt").append(text)
        else:
            (self.folder / f"log/{time.time_ns():020}.txt").write(text)

    def read(self) -> bytes:
        whole = self.folder / "log.txt"  # A run may have been copied, or resumed, from a disk.
        segments = map(_segment, (self.folder / "log").files())
        return b"".join([whole.read() if whole.is_file() else b"", *segments])


@lru_cache(maxsize=4096)
def _segment(file: FileInfo) -> bytes:
    return file.location.read()
