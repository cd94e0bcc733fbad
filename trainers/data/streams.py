"""A source file as a stream of blocks: unpacked, and as text with a one-byte newline."""

import codecs
import errno
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import IO, Any, Self

from charset_normalizer import from_bytes
from isal import isal_zlib
from xopen import xopen

from trainers.data.sources import SourceFile, damaged_file, opened_zip
from trainers.errors import InputError, StorageError

BLOCK_BYTES = 4 << 20
HEAD_BYTES = 32 << 10
PIECE_BYTES = 32 << 20
MAX_ROW_BYTES = 4 << 20
ENCODINGS = ["utf_8", "cp1252", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]

_DAMAGE: tuple[Any, ...] = (
    EOFError,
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
    """How to read a text file.

    UTF-8 and Windows-1252 pass through as bytes, since they agree on all the punctuation.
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
            codec = _encoding_of(head, ENCODINGS)
            codec = None if codec in ENCODINGS[:2] else codec
        return cls(file, packed, codec, b"\r" in head[:-4] and b"\n" not in head)

    def whole(self) -> str:
        return decode([b"".join(self.blocks())], self.file)[0]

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


def decode(cells: Sequence[bytes], file: SourceFile) -> list[str]:
    """Strictly, so that no label is ever changed in silence."""
    texts: dict[bytes, str] = {}
    for cell in cells:
        with suppress(UnicodeDecodeError):
            texts[cell] = cell.decode()
    if others := [cell for cell in cells if cell not in texts]:
        # Only the words that matter are judged: among digits, any would pass for Western.
        words = [
            word
            for word in re.findall(rb"[A-Za-z\x80-\xff]+", b" ".join(others))
            if not word.isascii()
        ]
        if not _encoding_of(b" ".join(words), ["cp1252"]):
            raise InputError(
                f"{file} has text that doesn't read as Unicode or Windows-1252, as in "
                f"{words[0][:20]!r}.",
                remedy="Name its encoding with --text-encoding, such as cp1251 or shift_jis.",
                setting="data.text_encoding",
            )
        texts |= {cell: cell.decode("cp1252") for cell in others}
    return [texts[cell] for cell in cells]


def _encoding_of(sample: bytes, candidates: list[str]) -> str | None:
    best = from_bytes(sample, cp_isolation=candidates, preemptive_behaviour=False).best()
    return best.encoding if best else None


def head_lines(head: bytes, file: SourceFile) -> list[str]:
    """To find the columns by. The cells that are used are decoded later, and strictly."""
    try:
        return decode([head], file)[0].split("\n")
    except InputError:
        return head.decode(errors="replace").split("\n")
