"""From the paths, globs and URIs that users give to a list of files."""

import glob
import os
import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from trainers.data.manifest import MANIFEST
from trainers.errors import InputError
from trainers.storage import FileInfo, Location

SUFFIXES = (".csv", ".tsv", ".ndjson", ".jsonl", ".json", ".bin", ".parquet")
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

    def __str__(self) -> str:
        return f"{self.location}/{self.member}" if self.member else str(self.location)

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
                "files don't. If you trust it, unpack it first."
            )


def damaged_file(file: SourceFile, error: Exception) -> InputError:
    return InputError(f"{file} is truncated or damaged ({error}). Fetch it again.")


def find_files(sources: Sequence[str]) -> list[SourceFile]:
    """Each file once, in the order of the sources, and by name within one."""
    found: dict[str, SourceFile] = {}
    for source in sources:
        files = [file for listed in _expand(source) for file in _unzip(listed)]
        if not files:
            raise InputError(
                f"{source} holds no stroke files. Sketchray reads {', '.join(SUFFIXES)}, "
                "also inside .gz or .zip. `sketchray download` fetches some."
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
            if not match.is_file():
                yield from _files_below(match)
            elif _looks_like_data(match.name):
                yield _file(match.files()[0])
    else:
        raise InputError(f"{source} doesn't exist, or matches no file. Check the path.")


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
    infos = folder.files()
    datasets = tuple(f"{i.location.parent}/" for i in infos if i.location.name == MANIFEST)
    if f"{folder}/" in datasets:
        raise InputError(f"{folder} is a prepared dataset. Give the stroke files themselves.")
    for info in infos:
        path = info.location.uri
        if _looks_like_data(path.removeprefix(folder.uri)) and not path.startswith(datasets):
            yield _file(info)


def _looks_like_data(relative_path: str) -> bool:
    parts = relative_path.lower().strip("/").split("/")
    hidden = any(part.startswith((".", "~$", "__macosx")) for part in parts)
    return not hidden and parts[-1].removesuffix(".gz").endswith((*SUFFIXES, ".zip"))


def _unzip(file: SourceFile) -> list[SourceFile]:
    if file.suffix != ".zip":
        return [file]
    try:
        with file.location.open() as stream, zipfile.ZipFile(stream) as archive:
            members = archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise damaged_file(file, error) from error
    if len(members) > MAX_MEMBERS:
        raise InputError(f"{file} has more than {MAX_MEMBERS:,} members. Unpack it first.")
    file.check_unpacked_size(sum(member.file_size for member in members))
    return [
        SourceFile(file.location, member.compress_size, file.modified_ns, member.filename)
        for member in sorted(members, key=lambda member: member.filename)
        if _looks_like_data(member.filename.removeprefix("./")) and not member.is_dir()
    ]
