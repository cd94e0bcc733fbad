"""A source file as a stream of blocks: unpacked, and as text with a one-byte newline."""

import codecs
import errno
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO, Any, Self

from isal import isal_zlib
from xopen import xopen

from trainers.data.sources import SourceFile, damaged_file
from trainers.errors import InputError, StorageError

BLOCK_BYTES = 4 << 20
HEAD_BYTES = 32 << 10
PIECE_BYTES = 32 << 20
MAX_ROW_BYTES = 4 << 20

_DAMAGE: tuple[Any, ...] = (
    EOFError,
    UnicodeDecodeError,
    gzip.BadGzipFile,
    lzma.LZMAError,
    isal_zlib.error,
    zlib.error,
    zipfile.BadZipFile,
)


def row_too_long(file: SourceFile) -> InputError:
    return InputError(
        f"{file} has a row of more than {MAX_ROW_BYTES >> 20} MiB. Real drawings are far "
        "smaller: check that this is a stroke file, with one drawing in each row."
    )


def unpacked_blocks(file: SourceFile, size: int = BLOCK_BYTES) -> Iterator[bytes]:
    unpacked = 0
    try:
        with ExitStack() as stack:
            stream: Any = stack.enter_context(file.location.open())
            if file.member:
                archive = stack.enter_context(zipfile.ZipFile(stream))
                stream = stack.enter_context(archive.open(file.member))
            stream = stack.enter_context(_unpacked(stream))
            while block := stream.read(size):
                unpacked += len(block)
                file.check_unpacked_size(unpacked)
                yield block
    except _DAMAGE as error:
        raise damaged_file(file, error) from error
    except OSError as error:
        if error.errno == errno.EINVAL:  # A zip's directory points to before the file's start.
            raise damaged_file(file, error) from error
        raise StorageError(f"Can't read {file}: {error}") from error
    except (NotImplementedError, RuntimeError) as error:  # a zip method or a password
        raise InputError(f"Can't unpack {file} ({error}). Unpack it first.") from error


class _Unnamed(io.BufferedReader):
    """xopen would go by the name, but browsers save unpacked files that still end in .gz."""

    name = None


def _unpacked(stream: Any) -> IO[bytes]:
    return xopen(_Unnamed(stream), "rb", threads=0)


@dataclass(frozen=True)
class Text:
    """How to read a text file.

    UTF-8 and Windows-1252 pass through as bytes, since they agree on all the punctuation.
    """

    file: SourceFile
    packed: bool
    codec: str | None  # set for UTF-16 and UTF-32
    bare_returns: bool  # lines end in CR alone

    @classmethod
    def detect(cls, file: SourceFile) -> Self:
        with file.location.open() as stream:
            packed = file.member is not None or not isinstance(_unpacked(stream), _Unnamed)
        head = next(unpacked_blocks(file, HEAD_BYTES), b"")
        codec = None
        if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
            codec = "utf-32"
        elif head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            codec = "utf-16"
        elif head.count(0) > len(head) / 3:
            codec = "utf-16-be" if head[0] == 0 else "utf-16-le"
        return cls(file, packed, codec, b"\r" in head[:-2] and b"\n" not in head)

    def head(self) -> bytes:
        """The first whole lines."""
        head = b""
        for block in self.blocks(size=HEAD_BYTES):
            head += block
            if len(head) >= HEAD_BYTES // 2 and head.count(b"\n") >= 8:
                return head[: head.rindex(b"\n") + 1]
            if len(head) > MAX_ROW_BYTES:
                break
        return head

    def pieces(self) -> list[tuple[int, int | None]]:
        """Byte ranges that can be read side by side."""
        if self.packed or self.codec or self.bare_returns:
            return [(0, None)]
        starts = range(0, self.file.size, PIECE_BYTES)
        return [(start, start + PIECE_BYTES) for start in starts]

    def blocks(
        self, start: int = 0, end: int | None = None, size: int = BLOCK_BYTES
    ) -> Iterator[bytes]:
        """The lines that begin in a range from `pieces`."""
        blocks = unpacked_blocks(self.file, size) if end is None else self._range(start, end)
        for index, block in enumerate(self._as_utf8(blocks) if self.codec else blocks):
            if index == 0 and start == 0:
                block = block.removeprefix(codecs.BOM_UTF8)
            yield block.replace(b"\r", b"\n") if self.bare_returns else block

    def _as_utf8(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        for text in codecs.iterdecode(blocks, str(self.codec), errors="replace"):
            yield text.encode()

    def _range(self, start: int, end: int) -> Iterator[bytes]:
        with self.file.location.open() as stream:
            start, end = self._next_line(stream, start), self._next_line(stream, end)
            stream.seek(start)
            for at in range(start, end, BLOCK_BYTES):
                yield stream.read(min(BLOCK_BYTES, end - at))

    def _next_line(self, stream: IO[bytes], offset: int) -> int:
        """Where the first line at or after `offset` begins."""
        if offset == 0 or offset >= self.file.size:
            return min(offset, self.file.size)
        stream.seek(offset - 1)
        for at in range(offset, offset + MAX_ROW_BYTES, HEAD_BYTES):
            block = stream.read(HEAD_BYTES)
            if b"\n" in block or not block:
                return at + block.index(b"\n") if block else self.file.size
        raise row_too_long(self.file)


def decode(text: bytes) -> str:
    try:
        return text.decode()
    except UnicodeDecodeError:
        return text.decode("cp1252", errors="replace")
