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
from typing import IO, Any, NamedTuple, Self

from charset_normalizer import from_bytes
from isal import isal_zlib
from xopen import xopen

from trainers.data.sources import SourceFile, damaged_file, opened_zip
from trainers.errors import InputError, StorageError

BLOCK_BYTES = 4 << 20
HEAD_BYTES = 32 << 10
PIECE_BYTES = 32 << 20
MAX_ROW_BYTES = 4 << 20
WIDE_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]

_DAMAGE: tuple[Any, ...] = (
    EOFError,
    gzip.BadGzipFile,
    lzma.LZMAError,
    isal_zlib.error,
    zlib.error,
    zipfile.BadZipFile,
)


class Range(NamedTuple):
    """A piece of a file, in bytes or, for Parquet, in row groups."""

    start: int
    end: int | None


WHOLE_FILE = Range(0, None)


def row_too_long(file: SourceFile) -> InputError:
    return InputError(
        f"{file} has a row of more than {MAX_ROW_BYTES >> 20} MiB. Real drawings are far "
        "smaller: check that this is a stroke file, with one drawing in each row.",
        code="too_large",
    )


def unpacked_blocks(file: SourceFile, size: int = BLOCK_BYTES) -> Iterator[bytes]:
    """Yield the file's bytes, out of any zip or gzip."""
    unpacked = 0
    try:
        with ExitStack() as stack:
            stream: Any = stack.enter_context(
                opened_zip(file.location, file.modified_ns).open(file.member)
                if file.member
                else file.location.open()
            )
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
    """A text file, read as blocks of UTF-8 with a line feed at the end of each line.

    UTF-8 passes through as it is. Only the cells that are used as text are decoded, later.
    """

    file: SourceFile
    packed: bool
    codec: str | None  # set for UTF-16, UTF-32 and what the user names
    bare_returns: bool  # lines end in CR alone

    @classmethod
    def detect(cls, file: SourceFile, codec: str | None = None) -> Self:
        packed = file.member is not None
        if not packed:
            with file.location.open() as stream:
                packed = not isinstance(_unpacked(stream), _Unnamed)
        head = next(unpacked_blocks(file, HEAD_BYTES), b"")
        if not codec and b"\0" in head:
            match = from_bytes(head, cp_isolation=WIDE_ENCODINGS, preemptive_behaviour=False).best()
            codec = match.encoding if match else None
        bare_returns = b"\r" in head[:-4] and b"\n" not in head
        return cls(file, packed, codec, bare_returns)

    def whole(self) -> str:
        return decode(b"".join(self.blocks()), self.file)

    def head(self) -> bytes:
        """Return the first whole lines."""
        head = b""
        for block in self.blocks(size=HEAD_BYTES):
            head += block
            if len(head) >= HEAD_BYTES // 2 and head.count(b"\n") >= 8:
                return head[: head.rindex(b"\n") + 1]
            if len(head) > MAX_ROW_BYTES:
                break
        return head

    def pieces(self) -> list[Range]:
        """Return byte ranges that can be read side by side."""
        if self.packed or self.codec or self.bare_returns:
            return [WHOLE_FILE]
        starts = range(0, self.file.size, PIECE_BYTES)
        return [Range(start, start + PIECE_BYTES) for start in starts]

    def blocks(self, piece: Range = WHOLE_FILE, size: int = BLOCK_BYTES) -> Iterator[bytes]:
        """Yield the bytes of the lines that begin in a range from `pieces`."""
        if piece.end is None:
            blocks = unpacked_blocks(self.file, size)
        else:
            blocks = self._range(piece.start, piece.end)
        for index, block in enumerate(self._as_utf8(blocks) if self.codec else blocks):
            if index == 0 and piece.start == 0:
                block = block.removeprefix(codecs.BOM_UTF8)
            yield block.replace(b"\r", b"\n") if self.bare_returns else block

    def _as_utf8(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        try:
            for text in codecs.iterdecode(blocks, str(self.codec)):
                yield text.encode()
        except UnicodeError as error:
            raise InputError(
                f"{self.file} isn't all {self.codec} ({getattr(error, 'reason', error)}).",
                remedy="Name its encoding with --text-encoding, or fetch it again.",
                setting="data.text_encoding",
            ) from error

    def _range(self, start: int, end: int) -> Iterator[bytes]:
        with self.file.location.open() as stream:
            start = self._next_line(stream, start)
            end = self._next_line(stream, end)
            stream.seek(start)
            for at in range(start, end, BLOCK_BYTES):
                yield stream.read(min(BLOCK_BYTES, end - at))

    def _next_line(self, stream: IO[bytes], offset: int) -> int:
        """Return where the first line at or after `offset` begins."""
        if offset == 0 or offset >= self.file.size:
            return min(offset, self.file.size)
        stream.seek(offset - 1)
        for at in range(offset, offset + MAX_ROW_BYTES, HEAD_BYTES):
            block = stream.read(HEAD_BYTES)
            if b"\n" in block or not block:
                return at + block.index(b"\n") if block else self.file.size
        raise row_too_long(self.file)


def decode(data: bytes, file: SourceFile) -> str:
    """Decode UTF-8. Nothing else is guessed, since a few labels look alike in many encodings."""
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        around = data[max(0, error.start - 12) : error.end + 12]
        raise InputError(
            f"{file} has text that isn't UTF-8, as in {around!r}.",
            remedy="Save it as UTF-8, or name its encoding with --text-encoding. Excel's plain "
            "CSV is cp1252 in Western Europe and the Americas.",
            setting="data.text_encoding",
            code="ambiguous",
        ) from error
