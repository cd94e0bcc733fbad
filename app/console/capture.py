"""Keep Ray's and TensorFlow's output off the terminal."""

import os
import re
import sys
import tempfile
from contextlib import suppress
from typing import Self


class Capture:
    """Diverts this process's standard output and error, and its children's, to a file.

    It works on file descriptors, because most of the noise comes from C++.
    """

    def __enter__(self) -> Self:
        self._file = tempfile.TemporaryFile("a+b")
        self._taken = 0
        self._originals = {fd: os.dup(fd) for fd in (1, 2)}
        self._point(dict.fromkeys(self._originals, self._file.fileno()))
        return self

    def __exit__(self, *_: object) -> None:
        self._point(self._originals)
        for copy in self._originals.values():
            os.close(copy)
        self._file.close()

    def note(self, text: object) -> None:
        """Add a line of our own. It is lost if the disk is full, as Ray's are."""
        with suppress(OSError):
            os.write(self._file.fileno(), f"{text}\n".encode(errors="replace"))

    def take(self) -> bytes:
        """Return what has been written since the last call, without colour codes."""
        _flush()
        new = os.pread(self._file.fileno(), 1 << 24, self._taken)
        self._taken += len(new)
        return re.sub(rb"\x1b\[[0-9;]*m", b"", new)

    def _point(self, targets: dict[int, int]) -> None:
        _flush()
        for fd, target in targets.items():
            os.dup2(target, fd)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
