"""Lines of a text file, however it was saved."""

import argparse
import codecs
import io
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import webencodings

from fairseq_cbsum.errors import CbsumError, file_errors
from fairseq_cbsum.text.characters import normalized

# What the user says about their files, and what they are told about how those were read.


# The default limit of one line, and so of one record in any format.
MAX_LINE_CHARACTERS = 10_000_000

Lists = Literal["references", "sentences"]
Unit = Literal["line", "file"]


class Notes:
    """Messages for the user. One that is about many files is listed once, with their number."""

    def __init__(self) -> None:
        self._places: dict[str, dict[str, None]] = {}

    def add(self, message: str, place: str = "") -> None:
        """Keep ``message``, which is about the file ``place`` if one is given."""
        self._places.setdefault(message, {})[place] = None

    def __iter__(self) -> Iterator[str]:
        for message, places in self._places.items():
            first, *others = places
            more = f" and {len(others):,} others" if len(others) > 2 else ""
            names = first + more if more else ", ".join(places)
            yield f"{names}: {message}" if names else message


@dataclass(frozen=True)
class ReadOptions:
    """How to read a user's files. What is None is found from each file.

    Attributes:
        encoding: A browser's or Python's name for the encoding of the files that have no
            byte-order mark. None is UTF-8.
        delimiter: The character between the cells of a table, or ``tab``.
        max_record_size: The most characters that one record may have.
        article_field: The field, dotted path or column number of the article.
        summary_field: The same for the summary.
        summary_lists: What a list in the summary's field holds.
        one_per: What one article is in plain text.
        notes: Collects each choice that reading makes, such as a field.
        keep_going: Whether a file or record that cannot be read is passed on with its error,
            and not raised. ``read_inputs`` sets it.
    """

    encoding: str | None = None
    delimiter: str | None = None
    max_record_size: int = MAX_LINE_CHARACTERS
    article_field: str | None = None
    summary_field: str | None = None
    summary_lists: Lists | None = None
    one_per: Unit | None = None
    notes: Notes = field(default_factory=Notes, compare=False, repr=False)
    keep_going: bool = False

    def __post_init__(self) -> None:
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
        """``encoding`` as webencodings takes it."""
        name = self.encoding or "utf-8"
        return webencodings.lookup(name) or webencodings.Encoding(name, codecs.lookup(name))


def whole_number(least: int, most: int | None = None) -> Callable[[str], int]:
    """An argparse type."""

    def parse(text: str) -> int:
        digits = text.replace("_", "")
        if digits.isdecimal() and least <= int(digits) <= (most or int(digits)):
            return int(digits)
        span = f"from {least} to {most}" if most else f"of at least {least}"
        raise argparse.ArgumentTypeError(f"must be a whole number {span}, but is {text!r}")

    return parse


def add_text_flags(add: Callable[..., argparse.Action]) -> None:
    """Add ``--encoding`` and ``--delimiter`` by the ``add_argument`` of a parser or a group."""
    add("--encoding", metavar="NAME", help="of the files, such as cp1252 (default: UTF-8)")
    add("--delimiter", metavar="CHAR", help="between a table's cells, such as ';' or tab")


# The bytes of a file, however it was compressed.


STANDARD_INPUT = "-"
DAMAGE = (OSError, EOFError, UnicodeError, tarfile.TarError, zipfile.BadZipFile, zlib.error)

_HEAD_BYTES = 1 << 16


class Stream(io.BufferedReader):
    """A stream whose ``head``, its first 64 KiB, can be looked at before it is read."""

    def __init__(self, source: Any) -> None:
        super().__init__(_WholeReads(source), _HEAD_BYTES)
        self.head = self.peek()
        self.is_all_head = len(self.head) < _HEAD_BYTES


class _WholeReads(io.RawIOBase):
    """Fills the buffer even from a pipe, and fails only after it has given all sound bytes."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self._error: OSError | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = 0
        try:
            while size < len(buffer) and not self._error:
                if not (part := self._source.read1(len(buffer) - size)):
                    break
                buffer[size : size + len(part)] = part
                size += len(part)
        # Each decompressor has an error class of its own.
        except Exception as error:
            self._error = error if isinstance(error, OSError) else OSError(error)
        if self._error and not size:
            raise self._error
        return size


@contextmanager
def open_stream(path: str | Path) -> Iterator[Stream]:
    """Open and decompress the file at ``path``, or standard input for ``-``."""
    with ExitStack() as stack:
        with file_errors(path):
            is_piped = path == STANDARD_INPUT
            raw = sys.stdin.buffer if is_piped else stack.enter_context(open(path, "rb"))
        yield decompressed(raw, str(path))


def decompressed(source: Any, place: str) -> Stream:
    """The content of the binary file ``source``, which errors call ``place``."""
    from xopen import xopen

    try:
        content = xopen(Stream(source), "rb", threads=0)
        return content if isinstance(content, Stream) else Stream(content)
    except DAMAGE as error:
        raise damaged(place, error) from error


def damaged(place: str, error: Exception) -> CbsumError:
    """The message for an ``error`` that came from reading ``place``."""
    if isinstance(error, OSError) and error.strerror:
        return CbsumError(f"{place}: {error.strerror}")
    cause = str(error).partition("\n")[0][:200]
    return CbsumError(f"{place}: the file is cut short or damaged ({cause})")


# Bytes that are not text become half a surrogate pair, so that their line can be named.
_UNDECODED, _MARK_UNDECODED = "\udc80", "cbsum-mark-undecoded"
codecs.register_error(_MARK_UNDECODED, lambda error: (_UNDECODED, error.end))


class Line(NamedTuple):
    """One line without its line end. ``number`` counts from 1."""

    number: int
    text: str


@dataclass(frozen=True)
class TextFile:
    """An open file, which messages call ``place``. It can be read once."""

    place: str
    stream: Stream
    options: ReadOptions

    @property
    def limit(self) -> int:
        """The most characters that one of its records may have."""
        return self.options.max_record_size

    @cached_property
    def head(self) -> str:
        """The start of its text, to recognise its format by."""
        decoder = webencodings.IncrementalDecoder(self.options.text_encoding, "replace")
        try:
            return str(decoder.decode(self.stream.head, self.stream.is_all_head))
        except UnicodeError:
            raise _not_text(f"{self.place}, line 1", self.options) from None

    def lines(self) -> Iterator[Line]:
        """Its lines, as ``read_lines`` gives them."""
        for line in self.lines_or_errors():
            if isinstance(line, CbsumError):
                raise line
            yield line

    def lines_or_errors(self) -> Iterator[Line | CbsumError]:
        """Each of its lines, or what is wrong with that line."""
        return lines_or_errors(self.stream, self.place, self.options, self._newline())

    def whole(self) -> list[str]:
        """The texts of all its lines, which together are one record."""
        return list(as_one_record(self.lines(), self.place, self.limit))

    def pieces(self, size: int, newline: str = "") -> Iterator[Line]:
        """Its lines with LF as their ends. One that is over ``size`` may come in pieces."""
        newline = newline or self._newline()
        for piece in _pieces(self.stream, self.place, self.options, size, newline):
            # A cell may hold a NUL, but a header with one is UTF-16.
            if _UNDECODED in piece.text or (piece.number == 1 and "\0" in piece.text):
                raise _not_text(f"{self.place}, line {piece.number}", self.options)
            yield piece

    def _newline(self) -> str:
        return "\r" if "\r" in self.head[:-1] and "\n" not in self.head else "\n"


def lines_or_errors(
    stream: Any, place: str, options: ReadOptions, newline: str = "\n"
) -> Iterator[Line | CbsumError]:
    """Each line of a binary ``stream`` as soon as it has come, or what is wrong with that line."""
    limit, last = options.max_record_size, 0
    for number, text in _pieces(stream, place, options, limit + 3, newline):
        if number == last:
            continue  # the rest of a line that is too long
        text, last = text.rstrip("\r\n"), number
        if "\0" in text:
            yield _not_text(f"{place}, line {number}", options, "holds a NUL byte, so it")
        elif _UNDECODED in text:
            yield _not_text(f"{place}, line {number}", options)
        elif len(text) > limit:
            yield too_large(f"{place}, line {number}", limit)
        else:
            yield Line(number, normalized(text))


def _pieces(
    stream: Any, place: str, options: ReadOptions, size: int, newline: str
) -> Iterator[Line]:
    decoder = webencodings.IncrementalDecoder(options.text_encoding, _MARK_UNDECODED)
    start: list[str] = []
    number, length = 1, 0
    try:
        while True:
            chunk = stream.read1(1 << 16)
            # The decoder waits for three bytes of a byte-order mark, which a blank line is not.
            is_blank = decoder.encoding is None and chunk in (b"\n", b"\r\n")
            *ends, rest = decoder.decode(chunk, is_blank or not chunk).split(newline)
            for end in ends:
                # Files joined with `cat` have a byte-order mark at the start of each part.
                yield Line(number, "".join([*start, end, "\n"]).removeprefix("\ufeff"))
                number, start, length = number + 1, [], 0
            start.append(rest)
            length += len(rest)
            if length >= size or (length and not chunk):
                yield Line(number, "".join(start).removeprefix("\ufeff"))
                start, length = [], 0
            if not chunk:
                return
    except UnicodeError:
        raise _not_text(f"{place}, line {number}", options) from None
    except DAMAGE as error:
        raise damaged(f"{place}, line {number}", error) from error


def _not_text(place: str, options: ReadOptions, subject: str = "the text") -> CbsumError:
    return CbsumError(
        f"{place}: {subject} is not {options.encoding or 'UTF-8'}; save it as UTF-8, or name its "
        "encoding with --encoding, such as cp1252, cp1250, gb18030 or utf-16"
    )


def read_lines(path: str | Path, options: ReadOptions | None = None) -> Iterator[Line]:
    """Read a text file, which may be compressed.

    LF and CRLF end a line, and so does CR in a file that starts without LF. U+2028, U+0085 and
    form feeds never do, so parallel files stay aligned.

    Args:
        path: The file, or ``-`` for standard input.
        options: Give the longest line, and the encoding if no byte-order mark does.

    Yields:
        Its lines, in Unicode form NFC.

    Raises:
        CbsumError: If the file is missing, damaged or not text, or a line is too long.
    """
    with open_stream(path) as stream:
        yield from TextFile(str(path), stream, options or ReadOptions()).lines()


def read_text(path: str | Path, limit: int, options: ReadOptions | None = None) -> str:
    """All that ``read_lines`` gives, if that is at most ``limit`` characters."""
    options = replace(options or ReadOptions(), max_record_size=limit)
    return "\n".join(as_one_record(read_lines(path, options), str(path), limit))


def as_one_record(lines: Iterable[Line], place: str, limit: int) -> Iterator[str]:
    """The texts of the ``lines`` at ``place``, which together have to stay within ``limit``."""
    size, most = -1, most_parts(limit)
    for count, (_, text) in enumerate(lines, 1):
        if (size := size + len(text) + 1) > limit:
            raise too_large(place, limit)
        if count > most:
            raise too_large(place, most, "lines")
        yield text


def most_parts(limit: int) -> int:
    """How many lines or values a record of ``limit`` characters may have. Each one takes time."""
    return max(limit, MAX_LINE_CHARACTERS) // 10


def too_large(place: str, limit: int, unit: str = "characters") -> CbsumError:
    """The error for a record at ``place`` that has more than ``limit`` of a ``unit``."""
    return CbsumError(f"{place}: longer than the limit of {limit:,} {unit} for one record")
