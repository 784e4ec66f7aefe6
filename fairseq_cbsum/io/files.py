"""The files that a path stands for: itself, or those in a folder or an archive."""

import io
import os
import re
import tarfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple, TypeVar

from fairseq_cbsum.errors import CbsumError, file_errors
from fairseq_cbsum.io.lines import (
    DAMAGE,
    STANDARD_INPUT,
    ReadOptions,
    TextFile,
    damaged,
    decompressed,
    open_stream,
)
from fairseq_cbsum.io.lines import MAX_LINE_CHARACTERS as MAX_LINE_CHARACTERS
from fairseq_cbsum.io.lines import Line as Line
from fairseq_cbsum.io.lines import Lists as Lists
from fairseq_cbsum.io.lines import read_lines as read_lines
from fairseq_cbsum.io.lines import read_text as read_text
from fairseq_cbsum.io.lines import too_large as too_large

LEFT_BY_THE_DESKTOP = re.compile(r"\..*|.*~|~\$.*|thumbs\.db|desktop\.ini|__macosx", re.IGNORECASE)
COMPRESSION_SUFFIXES = (".gz", ".xz", ".bz2", ".zst")
_DEEPEST_ARCHIVE = 3
_MOST_HELD = 500_000_000
_OFFICE_SUFFIXES = (".xlsx", ".xlsm", ".docx", ".pptx", ".ods", ".odt", ".odp", ".epub")
_OFFICE_MEMBERS = (b"[Content_Types].xml", b"_rels/", b"docProps/", b"xl/")


@dataclass(frozen=True)
class File(TextFile):
    """An open file. It can be read once, and only until the next one is asked for.

    Attributes:
        within: Its path inside the folder or archive that was given; empty if it was itself.
        path: Where it is on disk, if it is.
    """

    within: tuple[str, ...]
    path: Path | None = None

    @property
    def name(self) -> str:
        """Its own name, without the ending of a compression."""
        return without_compression_suffix(self.within[-1] if self.within else Path(self.place).name)

    @property
    def id(self) -> str:
        """Its path as text, even if its name is in another encoding than the system's."""
        return file_id(self.place, self.within)

    @property
    def suffix(self) -> str:
        """The ending of that name, in lower case."""
        return os.path.splitext(self.name)[1].lower()

    def seekable(self) -> IO[bytes]:
        """Its bytes in any order. A compressed, packed or piped file has to be held in memory."""
        try:
            if self.path:
                with open(self.path, "rb") as raw:
                    is_plain = raw.read(len(self.stream.head)) == self.stream.head
                if is_plain:
                    return open(self.path, "rb")
            content = io.BytesIO()
            while block := self.stream.read(1 << 20):
                content.write(block)
                if content.tell() > _MOST_HELD:
                    raise CbsumError(
                        f"{self.place}: over the limit of {_MOST_HELD:,} bytes for a compressed, "
                        "packed or piped table or document; unpack it"
                    )
        except DAMAGE as error:
            raise damaged(self.place, error) from error
        content.seek(0)
        return content


class Unreadable(NamedTuple):
    """A file that cannot be opened, or the rest of an archive that is damaged."""

    place: str
    within: tuple[str, ...]
    error: CbsumError


def file_id(place: str, within: tuple[str, ...]) -> str:
    """A file's path ``within`` its folder or archive, or else its ``place``."""
    return os.fsencode("/".join(within) or place).decode(errors="replace")


def without_compression_suffix(name: str) -> str:
    """``a.csv`` for the ``name`` ``a.csv.gz``."""
    return name.rpartition(".")[0] if name.lower().endswith(COMPRESSION_SUFFIXES) else name


def walk(path: str, options: ReadOptions) -> Iterator[File | Unreadable]:
    """A folder's files come in the order of their names, and an archive's as they are stored."""
    return _walk(path, (), options, frozenset())


def _walk(
    path: str, within: tuple[str, ...], options: ReadOptions, above: frozenset[str]
) -> Iterator[File | Unreadable]:
    try:
        if path == STANDARD_INPUT or not os.path.isdir(path):
            on_disk = Path(path) if path != STANDARD_INPUT and os.path.isfile(path) else None
            if within and not on_disk and os.path.exists(path):
                options.notes.add("skipped, since it is a pipe, a socket or a device", path)
                return
            with open_stream(path) as stream:
                yield from _unpacked(File(path, stream, options, within, on_disk), 0)
        # A link may lead back to a folder above.
        elif (real := os.path.realpath(path)) not in above:
            with file_errors(path):
                names = sorted(os.listdir(path))
            for name in names:
                if not LEFT_BY_THE_DESKTOP.fullmatch(name):
                    inner = os.path.join(path, name)
                    yield from _walk(inner, (*within, name), options, above | {real})
    except CbsumError as error:
        yield Unreadable(path, within, error)


def _unpacked(file: File, depth: int) -> Iterator[File | Unreadable]:
    head = file.stream.head
    is_tar, is_zip = head[257:263] in (b"ustar\0", b"ustar "), head.startswith(b"PK\3\4")
    # A zip archive has the name of its first member at byte 30.
    is_office = is_zip and (file.suffix in _OFFICE_SUFFIXES or head.startswith(_OFFICE_MEMBERS, 30))
    if is_office or not (is_tar or is_zip):
        yield file
        return
    if depth == _DEEPEST_ARCHIVE:
        raise CbsumError(f"{file.place}: archives are read at most {depth} deep; unpack it")
    for name, source in _tar_members(file) if is_tar else _zip_members(file):
        parts = PurePosixPath(name).parts
        if not any(part != ".." and LEFT_BY_THE_DESKTOP.fullmatch(part) for part in parts):
            place, within = f"{file.place}: {name}", file.within + parts
            try:
                stream = decompressed(source, place)
                yield from _unpacked(File(place, stream, file.options, within), depth + 1)
            except CbsumError as error:
                yield Unreadable(place, within, error)


class _StrictHeader(tarfile.TarInfo):
    """tarfile takes a missing or broken header for the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if isinstance(error, tarfile.EOFHeaderError):  # type: ignore[attr-defined]
                raise
            raise tarfile.ReadError(error) from None


def _tar_members(file: File) -> Iterator[tuple[str, Any]]:
    place = f"{file.place}, at its start"
    try:
        with tarfile.open(fileobj=file.stream, mode="r|", tarinfo=_StrictHeader) as archive:
            while member := archive.next():
                # tarfile would keep every header.
                archive.members.clear()  # type: ignore[attr-defined]
                place = f"{file.place}, in or after {member.name}"
                if member.islnk() or member.issym():
                    raise CbsumError(f"{file.place}: {member.name} is a link; unpack the archive")
                if member.isfile():
                    yield member.name, archive.extractfile(member)
        # The compression's checksum comes last.
        while rest := file.stream.read(1 << 20):
            if rest.strip(b"\0"):
                raise tarfile.ReadError("there is data after the archive's end")
    except DAMAGE as error:
        raise damaged(place, error) from error


def _zip_members(file: File) -> Iterator[tuple[str, Any]]:
    if file.path is None:
        raise CbsumError(f"{file.place}: a zip archive cannot be read from a pipe or an archive")
    place = f"{file.place}, at its end"
    try:
        with zipfile.ZipFile(file.path) as archive:
            for member in sorted(archive.infolist(), key=lambda x: x.filename.split("/")):
                place = f"{file.place}: {member.filename}"
                if not member.is_dir():
                    with archive.open(member) as source:
                        yield member.filename, source
    # zipfile raises RuntimeError for a password or a compression that it lacks.
    except (*DAMAGE, RuntimeError, ValueError) as error:
        raise damaged(place, error) from error


# The order of a folder's or an archive's files. Every command has the same, so outputs align.


# A path's position among those given, and a file's path within it.
Order = tuple[int, tuple[str, ...]]

_Item = TypeVar("_Item")
_NUMBER = re.compile(r"\d+")


def in_order(items: Iterable[tuple[Order, _Item]]) -> Iterator[_Item]:
    """Sort the ``items`` from a folder or an archive by their files. The rest is not held up."""
    for (_, is_within), some in groupby(items, lambda x: (x[0][0], bool(x[0][1]))):
        if not is_within:
            yield from (item for _, item in some)
            continue
        by_file: dict[str, list[_Item]] = {}
        for (_, within), item in sorted(some, key=lambda x: x[0]):
            by_file.setdefault("/".join(within), []).append(item)
        for name in by_number(list(by_file)):
            yield from by_file[name]


def by_number(names: list[str]) -> list[str]:
    """``names`` with 9 before 10 if they differ in one number alone, and else as they are."""
    if numbers := file_numbers(names):
        return [name for _, name in sorted(zip(map(int, numbers), names, strict=True))]
    return names


def file_numbers(names: Sequence[str]) -> list[str] | None:
    """The number in each of ``names``, if they differ in that one number alone."""
    if not all(_NUMBER.split(name) == _NUMBER.split(names[0]) for name in names):
        return None
    columns = zip(*map(_NUMBER.findall, names), strict=True)
    differing = [list(numbers) for numbers in columns if len(set(numbers)) > 1]
    return differing[0] if len(differing) == 1 and max(map(len, differing[0])) < 256 else None
