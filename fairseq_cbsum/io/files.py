"""Reading files: users', however they were packed, compressed and encoded, and our own."""

import codecs
import io
import logging
import os
import re
import sys
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import filterfalse, groupby
from pathlib import Path, PurePosixPath
from typing import IO, Any, Literal, NamedTuple, TypeVar

import msgspec
import webencodings

from fairseq_cbsum import limits
from fairseq_cbsum.errors import CbsumError, check_limit, file_errors
from fairseq_cbsum.options import check_options, option
from fairseq_cbsum.text import normalized

logger = logging.getLogger(__name__)

STANDARD_INPUT = "-"
COMPRESSION_SUFFIXES = (".gz", ".xz", ".bz2", ".zst")
BLOCK = 1 << 16

_HIDDEN = re.compile(r"\.(?!\.$).*|.*~|~\$.*|thumbs\.db|desktop\.ini|__macosx", re.IGNORECASE)
_OFFICE_SUFFIXES = (".xlsx", ".xlsm", ".docx", ".pptx", ".ods", ".odt", ".odp", ".epub")
_OFFICE_MEMBERS = (b"[Content_Types].xml", b"_rels/", b"docProps/", b"xl/")
_NUMBER = re.compile(r"\d+")
# Bytes that are not text become half a surrogate pair, so that their line can be named.
_UNDECODED, _MARK_UNDECODED = "\udc80", "cbsum-mark-undecoded"
codecs.register_error(_MARK_UNDECODED, lambda error: (_UNDECODED, error.end))

Lists = Literal["references", "sentences"]
Unit = Literal["line", "file"]
# A path's position among those given, and a file's path within it.
Order = tuple[int, tuple[str, ...]]
_Item = TypeVar("_Item")
Schema = TypeVar("Schema")


@dataclass(frozen=True)
class ReadOptions:
    """How to read a user's files."""

    encoding: str | None = option(
        "of the files that are not UTF-8 and lack a byte-order mark, such as cp1252",
        metavar="NAME",
    )
    delimiter: str | None = option(
        "between a table's cells, such as ';' or tab (default: by the header)", metavar="CHAR"
    )
    max_record_size: int = option(
        f"refuse a record of more characters (default: {limits.MAX_LINE_CHARACTERS:,})",
        limits.MAX_LINE_CHARACTERS,
        bounds=(1, 2_000_000_000),
    )
    article_field: str | None = option(
        "the field with the article: its name, a path such as meta.text, or a column's number "
        "(default: the one with a usual name)",
        metavar="NAME",
    )
    summary_field: str | None = option("the same for the summary", metavar="NAME")
    summary_lists: Lists | None = option("what a list in that field holds (default: by its name)")
    one_per: Unit | None = option(
        "whether plain text has one article a line, or is one article (default: by its shape)"
    )

    def __post_init__(self) -> None:
        check_options(self)
        try:
            b"a".decode(self.text_encoding.codec_info.name, "ignore")
        except (LookupError, ValueError):
            raise CbsumError(f"--encoding: there is no text encoding {self.encoding!r}") from None
        if self.delimiter and self.delimiter.lower() in ("tab", r"\t"):
            object.__setattr__(self, "delimiter", "\t")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise CbsumError(f"--delimiter must be one character or tab, but is {self.delimiter!r}")

    @property
    def text_encoding(self) -> webencodings.Encoding:
        """``encoding``, which is a browser's name or else Python's."""
        name = self.encoding or "utf-8"
        return webencodings.lookup(name) or webencodings.Encoding(name, codecs.lookup(name))


class Line(NamedTuple):
    """One line without its line end. ``number`` counts from 1."""

    number: int
    text: str


def buffered(read: Callable[[int], bytes]) -> io.BufferedReader:
    """A stream of the bytes that ``read`` gives. Closing it leaves their source open."""
    return io.BufferedReader(_Source(read), BLOCK)


class _Source(io.RawIOBase):
    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            block = self._read(len(buffer))
        # Each decompressor has an error class of its own.
        except Exception as error:
            raise OSError(error) from error
        buffer[: len(block)] = block
        return len(block)


@dataclass
class File:
    """An open file. It can be read once, and only until the next one is asked for.

    Attributes:
        place: Its name in messages.
        stream: Its decompressed bytes, of which ``start`` has the first block.
        within: Its path inside the folder or archive that was given; empty if it was itself.
        path: Where it is on disk, if it is.
        source: What the user gave for it. Notes name that, so that many files share one line.
        error: Why it, or the rest of an archive, cannot be opened.
    """

    place: str
    stream: io.BufferedReader
    options: ReadOptions
    within: tuple[str, ...] = ()
    path: Path | None = None
    source: str = ""
    error: CbsumError | None = None

    def __post_init__(self) -> None:
        self.start = self.stream.peek()
        self.limit = self.options.max_record_size
        self.name = without_compression_suffix(os.path.basename(self.id))
        self.suffix = os.path.splitext(self.name)[1].lower()

    @cached_property
    def id(self) -> str:
        """Its path as text, whatever the encoding of its name."""
        return os.fsencode("/".join(self.within) or self.place).decode(errors="replace")

    @cached_property
    def head(self) -> str:
        """The start of its text."""
        return self.start.decode(self._codec, "replace").removeprefix("\ufeff")

    @cached_property
    def _codec(self) -> str:
        """A byte-order mark overrules ``--encoding``, and so does text that is clearly UTF-8."""
        if self.start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
            return "utf-32"
        if self.options.encoding:
            with _open(self.path) if self.path else io.BytesIO(self.start) as again:
                blocks = iter(lambda: again.read(BLOCK), b"")
                sample = next((block for block in blocks if not block.isascii()), b"")
            text, _ = codecs.utf_8_decode(sample, _MARK_UNDECODED)
            if not text.isascii() and _UNDECODED not in text:
                return "utf-8"
        _, encoding = webencodings.decode(self.start[:4], self.options.text_encoding)
        return str(encoding.codec_info.name)

    def note(self, message: str) -> None:
        """Tell the user of a choice that reading makes."""
        logger.info("note: %s: %s", self.source or self.place, message)

    def lines(self, newline: str = "", exact: bool = False) -> Iterator[Line]:
        """Its lines up to the first bad one, whose error is raised."""
        for line in self.lines_or_errors(newline, exact):
            if isinstance(line, CbsumError):
                raise line
            yield line

    def lines_or_errors(
        self, newline: str = "", exact: bool = False
    ) -> Iterator[Line | CbsumError]:
        """Each line as soon as it has come, or what is wrong with it.

        An ``exact`` line is not normalised, and may hold a NUL unless it is the first.
        """
        if not newline:
            newline = "\r" if "\r" in self.head[:-1] and "\n" not in self.head else "\n"
        longest = self.limit + len("\ufeff\r\n")
        with self._text(newline) as text:
            for number, piece in enumerate(iter(lambda: text.readline(longest), ""), 1):
                # Files joined with `cat` have a byte-order mark at the start of each part.
                line = piece.removeprefix("\ufeff").rstrip("\r\n")
                if _UNDECODED in line:
                    yield self._not_text(number)
                elif "\0" in line and (number == 1 or not exact):
                    yield self._not_text(number, "holds a NUL byte, so it")
                elif len(line) > self.limit:
                    yield too_large(f"{self.place}, line {number}", self.limit)
                elif piece != "\ufeff":
                    yield Line(number, line if exact else normalized(line))
                rest = piece
                while len(rest) == longest and not rest.endswith(newline):
                    rest = text.readline(longest)

    def whole(self) -> list[str]:
        """The texts of all its lines, which together are one record."""
        return list(as_one_record(self.lines(), self.place, self.limit))

    def blocks(self) -> Iterator[str]:
        """Its text in pieces, however long its lines are."""
        number = 1
        with self._text("\n") as text:
            for block in iter(lambda: text.read(BLOCK), ""):
                if _UNDECODED in block:
                    raise self._not_text(number + block.count("\n", 0, block.find(_UNDECODED)))
                number += block.count("\n")
                yield block

    def seekable(self) -> IO[bytes]:
        """Its bytes in any order. They are held in memory unless they are on disk as they are."""
        if self.path:
            with open(self.path, "rb") as raw:
                if raw.read(len(self.start)) == self.start:
                    return open(self.path, "rb")
        content = io.BytesIO()
        while content.write(self.stream.read(BLOCK)):
            unit = "compressed, packed or piped bytes"
            check_limit(self.place, content.tell(), limits.MAX_HELD_BYTES, unit, "unpack the file")
        content.seek(0)
        return content

    @contextmanager
    def _text(self, newline: str) -> Iterator[IO[str]]:
        try:
            with io.TextIOWrapper(self.stream, self._codec, _MARK_UNDECODED, newline) as text:
                yield text
        except (OSError, UnicodeError) as error:
            raise damaged(self.place, error) from error

    def _not_text(self, number: int, subject: str = "the text") -> CbsumError:
        name = self._codec.upper() if self._codec.startswith("utf") else self.options.encoding
        return CbsumError(
            f"{self.place}, line {number}: {subject} is not {name}; save it as UTF-8, or name its "
            "encoding with --encoding, such as cp1252, cp1250, gb18030 or utf-16"
        )


def read_lines(path: str | Path, options: ReadOptions | None = None) -> Iterator[Line]:
    """The lines, in Unicode form NFC, of a text file that may be compressed, or of ``-``.

    LF and CRLF end a line, and so does CR in a file that starts without LF. U+2028, U+0085 and
    form feeds never do, so parallel files stay aligned.

    Raises:
        CbsumError: If the file is missing, damaged or not text, or a line is too long.
    """
    with _open(path) as stream:
        yield from File(str(path), stream, options or ReadOptions()).lines()


def read_text(path: str | Path, limit: int, options: ReadOptions | None = None) -> str:
    """All that ``read_lines`` gives, if that is at most ``limit`` characters."""
    options = ReadOptions(options.encoding if options else None, max_record_size=limit)
    return "\n".join(as_one_record(read_lines(path, options), str(path), limit))


class _Versioned(msgspec.Struct):
    format_version: int


def read_versioned(path: Path, schema: type[Schema], newest: int) -> Schema:
    """A JSON file of this package's at ``path`` as a ``schema``; see ``parse_versioned``."""
    with file_errors(path):
        return parse_versioned(path.read_bytes(), schema, newest, str(path))


def parse_versioned(content: bytes | str, schema: type[Schema], newest: int, place: str) -> Schema:
    """``content`` as a ``schema``, unless its ``format_version`` is later than ``newest``.

    The version is read first, since a later one need not fit the schema. Errors name ``place``.
    """
    try:
        version = msgspec.json.decode(content, type=_Versioned).format_version
        if version > newest:
            raise CbsumError(
                f"{place}: format version {version} needs a newer fairseq-cbsum; "
                f"this one reads up to {newest}"
            )
        return msgspec.json.decode(content, type=schema)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise CbsumError(f"{place}: damaged ({error})") from None


def as_one_record(lines: Iterable[Line], place: str, limit: int) -> Iterator[str]:
    """The texts of the ``lines`` at ``place``, which together have to stay within ``limit``."""
    size, most_lines = -1, max(limits.MAX_RECORD_LINES, limit // 10)
    for number, line in enumerate(lines, 1):
        size += len(line.text) + 1
        if size > limit:
            raise too_large(place, limit)
        if number > most_lines:
            raise too_large(place, most_lines, "lines")
        yield line.text


def too_large(place: str, limit: int, unit: str = "characters") -> CbsumError:
    """The error for a record at ``place`` that has more than ``limit`` of a ``unit``."""
    return CbsumError(f"{place}: longer than the limit of {limit:,} {unit} for one record")


def damaged(place: str, error: Exception) -> CbsumError:
    """The message for a library's ``error`` that came from reading ``place``."""
    if isinstance(error, OSError) and error.strerror:
        return CbsumError(f"{place}: {error.strerror}")
    cause = str(error).partition("\n")[0][:200]
    return CbsumError(f"{place}: the file is cut short or damaged ({cause})")


def without_compression_suffix(name: str) -> str:
    """``a.csv`` for the ``name`` ``a.csv.gz``."""
    return name.rpartition(".")[0] if name.lower().endswith(COMPRESSION_SUFFIXES) else name


def walk(path: str, options: ReadOptions, source: str = "") -> Iterator[File]:
    """The files at ``path``: a folder's by their names, and an archive's as they are stored."""

    def failure(place: str, within: tuple[str, ...], error: CbsumError) -> File:
        return File(place, io.BufferedReader(io.BytesIO()), options, within, error=error)

    def visit(path: str, within: tuple[str, ...], above: set[str]) -> Iterator[File]:
        on_disk = Path(path) if os.path.isfile(path) and path != STANDARD_INPUT else None
        try:
            if os.path.isdir(path) and path != STANDARD_INPUT:
                real = os.path.realpath(path)
                with file_errors(path):
                    # A link may lead back to a folder above.
                    names = [] if real in above else sorted(os.listdir(path))
                for name in filterfalse(_HIDDEN.fullmatch, names):
                    yield from visit(os.path.join(path, name), (*within, name), above | {real})
            elif within and not on_disk and os.path.exists(path):
                logger.info("note: %s: skipped, since it is a pipe, a socket or a device", path)
            else:
                with _open(path) as stream:
                    yield from unpack(File(path, stream, options, within, on_disk, source), 1)
        except CbsumError as error:
            yield failure(path, within, error)

    def unpack(file: File, depth: int) -> Iterator[File]:
        is_tar = file.start[257:263] in (b"ustar\0", b"ustar ")
        # A zip archive has the name of its first member at byte 30.
        is_office = file.suffix in _OFFICE_SUFFIXES or file.start.startswith(_OFFICE_MEMBERS, 30)
        if not is_tar and (is_office or not file.start.startswith(b"PK\3\4")):
            yield file
            return
        check_limit(file.place, depth, limits.MAX_ARCHIVE_DEPTH, "nested archives", "unpack them")
        position = file.place
        try:
            for name, content in _tar_members(file) if is_tar else _zip_members(file):
                position, parts = f"{file.place}, in or after {name}", PurePosixPath(name).parts
                if any(map(_HIDDEN.fullmatch, parts)):
                    continue
                place, within = f"{file.place}: {name}", file.within + parts
                try:
                    stream = _decompressed(content, place)
                    yield from unpack(File(place, stream, options, within, None, source), depth + 1)
                except CbsumError as error:
                    yield failure(place, within, error)
        # zipfile raises RuntimeError for a password or a compression that it lacks.
        except (OSError, ValueError, RuntimeError, tarfile.TarError, zipfile.BadZipFile) as error:
            raise damaged(position, error) from error

    return visit(path, (), set())


@contextmanager
def _open(path: str | Path) -> Iterator[io.BufferedReader]:
    with file_errors(path):
        raw = nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else open(path, "rb")  # noqa: SIM115
    with raw as source:
        yield _decompressed(source, str(path))


def _decompressed(source: Any, place: str) -> io.BufferedReader:
    """A stream whose ``peek`` gives a whole block, also of a slow pipe."""
    from xopen import xopen

    stream = buffered(source.read)
    try:
        content = xopen(stream, "rb", threads=0)
        if content is not stream:
            stream = buffered(content.read)
        stream.peek()
    except Exception as error:
        raise damaged(place, error) from error
    return stream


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
    with tarfile.open(fileobj=file.stream, mode="r|", tarinfo=_StrictHeader) as archive:
        for member in iter(archive.next, None):
            # tarfile would keep every header.
            archive.members.clear()  # type: ignore[attr-defined]
            if member.islnk() or member.issym():
                raise CbsumError(f"{file.place}: {member.name} is a link; unpack the archive")
            if member.isfile():
                yield member.name, archive.extractfile(member)
    # The compression's checksum comes last.
    for rest in iter(lambda: file.stream.read(BLOCK), b""):
        if rest.strip(b"\0"):
            raise tarfile.ReadError("there is data after the archive's end")


def _zip_members(file: File) -> Iterator[tuple[str, Any]]:
    with file.seekable() as source, zipfile.ZipFile(source) as archive:
        for member in sorted(archive.infolist(), key=lambda x: x.filename.split("/")):
            if not member.is_dir():
                with archive.open(member) as content:
                    yield member.filename, content


def in_order(items: Iterable[tuple[Order, _Item]]) -> Iterator[_Item]:
    """Sort the ``items`` from a folder or an archive by their files. The rest is not held up.

    Every command has this order, so that their outputs align.
    """
    for (_, is_within), some in groupby(items, lambda x: (x[0][0], bool(x[0][1]))):
        if not is_within:
            yield from (item for _, item in some)
            continue
        by_file: dict[str, list[_Item]] = {}
        for (_, within), item in sorted(some, key=lambda x: x[0]):
            by_file.setdefault("/".join(within), []).append(item)
        names = by_number(list(by_file))
        if names != list(by_file):
            logger.info("note: a folder is read by its files' numbers (9 before 10)")
        for name in names:
            yield from by_file[name]


def by_number(names: list[str]) -> list[str]:
    """``names`` with 9 before 10 if they differ in one number alone. Hashes stay as they are."""
    if not file_numbers(names):
        return names
    from natsort import natsorted

    return natsorted(sorted(names))


def file_numbers(names: Sequence[str]) -> list[str] | None:
    """The number in each of ``names``, if they differ in that one number alone."""
    if not all(_NUMBER.split(name) == _NUMBER.split(names[0]) for name in names):
        return None
    columns = zip(*map(_NUMBER.findall, names), strict=True)
    differing = [list(numbers) for numbers in columns if len(set(numbers)) > 1]
    return differing[0] if len(differing) == 1 and len(max(names, key=len)) < 4096 else None
