"""Lines of a text file, however it was saved."""

import codecs
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import webencodings

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.options import MAX_LINE_CHARACTERS as MAX_LINE_CHARACTERS
from fairseq_cbsum.io.options import ReadOptions
from fairseq_cbsum.io.streams import DAMAGE, Stream, damaged, open_stream
from fairseq_cbsum.text.characters import normalized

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
