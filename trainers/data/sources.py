"""From the paths, globs and URIs that users give to a list of files."""

import glob
import os
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path

from trainers.data.manifest import MANIFEST
from trainers.errors import InputError, listed
from trainers.storage import FileInfo, Location

SUFFIXES = (".csv", ".tsv", ".ndjson", ".jsonl", ".json", ".bin", ".parquet")
# A folder's logo is no class. So these count only in a folder that has no drawings of the others.
LESSER_SUFFIXES = (".npz", ".svg", ".inkml")
SKETCH_RNN_PARTS = ("train", "valid", "test")
DANGLING = -1  # as a file's size
MAX_MEMBERS = 100_000
# Real stroke files unpack to under ten times their size.
MAX_UNPACKED_RATIO = 200
ALWAYS_UNPACKED_BYTES = 256 << 20


@dataclass(frozen=True)
class SourceFile:
    """A file, or one member of a zip file."""

    location: Location
    size: int
    modified_ns: int
    member: str | None = None
    is_stray: bool = False  # It has one of LESSER_SUFFIXES, and the user didn't name it.
    is_chosen: bool = False  # The user named this part of an .npz, as in FILE.npz:test.

    def __str__(self) -> str:
        return os.fsencode(self.path).decode(errors="backslashreplace")

    @property
    def path(self) -> str:
        """The full path. Unlike `str(self)`, it can't be printed if a name isn't UTF-8."""
        member = self.member
        if not member:
            return str(self.location)
        with suppress(UnicodeError):  # macOS zips names in UTF-8, and doesn't say so.
            member = member.encode("cp437").decode()
        return f"{self.location}/{member}"

    @property
    def sketch_rnn_part(self) -> str | None:
        return self.stem if self.member and self.location.name.lower().endswith(".npz") else None

    @property
    def name(self) -> str:
        """The file's name without .gz."""
        return re.sub(r"(?i)\.gz$", "", str(self).rpartition("/")[2])

    @property
    def suffix(self) -> str:
        return Path(self.name).suffix.lower()

    @property
    def stem(self) -> str:
        return Path(self.name).stem

    def check_unpacked_size(self, size: int) -> None:
        if size > max(ALWAYS_UNPACKED_BYTES, MAX_UNPACKED_RATIO * self.size):
            raise InputError(
                f"{self} unpacks to more than {MAX_UNPACKED_RATIO} times its size, which stroke "
                "files don't. If you trust it, unpack it first.",
                code="too_large",
            )


def damaged_file(file: SourceFile, error: Exception) -> InputError:
    return InputError(f"{file} is truncated or damaged ({error}). Fetch it again.", code="damaged")


def find_files(sources: Sequence[str]) -> list[SourceFile]:
    """Return each file once, in the order of the sources, and by name within one."""
    found: dict[str, SourceFile] = {}
    for source in sources:
        path, part = source.rsplit(":", 1) if ".npz:" in source else (source, None)
        files = [file for each in _expand(path) for file in _unzip(each, part)]
        if not files:
            endings = {Path(each.location.name).suffix for each in Location.of(source).files()}
            others = f", only {listed(sorted(endings - {''}))}" if endings - {"", ".zip"} else ""
            raise InputError(
                f"{source} holds no stroke files{others}. Sketchray reads "
                f"{', '.join(SUFFIXES + LESSER_SUFFIXES)}, also inside .gz or .zip. "
                "`sketchray download` fetches some.",
                code="not_found",
            )
        for file in files:
            found.setdefault(str(file), file)
    return list(found.values())


def _expand(source: str) -> Iterator[SourceFile]:
    if not source.strip():
        raise InputError("A source is empty. Give a file, folder, glob or URI.")
    location = Location.of(source)
    if location.is_file():
        # Keep a link's own name, which may be the label.
        named = Location.of(Path(source).parent) / Path(source).name
        yield _file(location.files()[0], named if Path(source).is_symlink() else None)
    elif location.exists():
        yield from _files_below(location)
    elif matches := _glob(source):
        for match in matches:
            if match.is_link and not match.exists():
                yield SourceFile(match, DANGLING, 0)
            elif not match.is_file():
                yield from _files_below(match)
            elif _looks_like_data(match.name):
                yield _stray(_file(match.files()[0]))
    else:
        raise InputError(
            f"{source} doesn't exist, or matches no file. Check the path.", code="not_found"
        )


def _file(info: FileInfo, location: Location | None = None) -> SourceFile:
    return SourceFile(location or info.location, info.size, info.modified_ns)


def _glob(pattern: str) -> list[Location]:
    if not glob.has_magic(pattern):
        return []
    if Location.of(pattern).is_local:
        paths = glob.glob(os.path.expanduser(pattern), recursive=True)  # noqa: PTH111, PTH207
        return [Location(str(Path(path).absolute())) for path in sorted(paths)]
    folder = Location(re.split(r"[*?\[]", pattern)[0].rpartition("/")[0])
    return [info.location for info in folder.files() if fnmatchcase(info.location.uri, pattern)]


def _files_below(folder: Location) -> Iterator[SourceFile]:
    """Yield the files that may hold drawings, but none of a prepared dataset."""
    infos = folder.files()
    datasets = tuple(f"{i.location.parent}/" for i in infos if i.location.name == MANIFEST)
    if f"{folder}/" in datasets:
        raise InputError(f"{folder} is a prepared dataset. Give the stroke files themselves.")
    for info in infos:
        path = info.location.uri
        if _looks_like_data(path.removeprefix(folder.uri)) and not path.startswith(datasets):
            yield _stray(_file(info))
    if folder.is_local:
        yield from _dangling_links(folder)


def _dangling_links(folder: Location) -> Iterator[SourceFile]:
    """Yield the links that lead nowhere, so that a missing class is reported."""
    for parent, _, names in os.walk(folder.path):
        for link in (Path(parent, name) for name in names):
            if _looks_like_data(str(link.relative_to(folder.path))) and not link.exists():
                yield SourceFile(Location(str(link)), DANGLING, 0)


def _stray(file: SourceFile) -> SourceFile:
    return replace(file, is_stray=file.suffix in LESSER_SUFFIXES)


def _looks_like_data(relative_path: str) -> bool:
    parts = relative_path.lower().strip("/").split("/")
    hidden = any(part.startswith((".", "~$", "__macosx")) for part in parts)
    return not hidden and parts[-1].removesuffix(".gz").endswith(
        (*SUFFIXES, *LESSER_SUFFIXES, ".zip")
    )


@lru_cache(maxsize=8)
def opened_zip(location: Location, modified_ns: int) -> zipfile.ZipFile:
    """Return the zip file, kept open because its directory is as slow to read as its members."""
    return zipfile.ZipFile(location.open())


def _unzip(file: SourceFile, part: str | None) -> list[SourceFile]:
    """Return a zip file's members, or any other file as it is. An .npz has one for each part."""
    if file.suffix not in (".zip", ".npz") or file.size == DANGLING:
        return [file]
    try:
        members = opened_zip(file.location, file.modified_ns).infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        if file.is_stray:
            return [file]
        raise damaged_file(file, error) from error
    if len(members) > MAX_MEMBERS:
        raise InputError(
            f"{file} has more than {MAX_MEMBERS:,} members. Unpack it first.", code="too_large"
        )
    found = [
        replace(file, size=member.compress_size, member=member.filename)
        for member in sorted(members, key=lambda member: member.filename)
        if not member.is_dir()
    ]
    if file.suffix == ".npz":
        if part and part not in SKETCH_RNN_PARTS:
            raise InputError(f"An .npz has the parts {listed(SKETCH_RNN_PARTS)}, and no {part!r}.")
        parts = [each for each in found if each.stem in ([part] if part else SKETCH_RNN_PARTS)]
        return [replace(each, is_chosen=bool(part)) for each in parts] or [file]
    file.check_unpacked_size(sum(member.file_size for member in members))
    return [_stray(each) for each in found if _looks_like_data(str(each.member).removeprefix("./"))]
