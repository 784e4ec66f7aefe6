"""Lines of a text file, however it was saved."""

import codecs
import io
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.options import MAX_LINE_CHARACTERS as MAX_LINE_CHARACTERS
from fairseq_cbsum.io.options import ReadOptions
from fairseq_cbsum.io.streams import DAMAGE, Stream, damaged, open_stream
from fairseq_cbsum.text.characters import normalized

_GUESS = "not UTF-8; the encoding {} is a guess, which --encoding settles"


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
        return self.stream.head.decode(self._encoding(), "ignore").removeprefix("\ufeff")

    def lines(self) -> Iterator[Line]:
        """Its lines, as ``read_lines`` gives them."""
        place, limit = self.place, self.limit
        for number, text in self.pieces(limit + 3):
            text = text.rstrip("\r\n")
            if "\0" in text:
                raise CbsumError(f"{place}, line {number}: holds a NUL byte, so it is no text file")
            if len(text) > limit:
                raise too_large(f"{place}, line {number}", limit)
            yield Line(number, normalized(text))

    def whole(self) -> list[str]:
        """The texts of all its lines, which together are one record."""
        return list(as_one_record(self.lines(), self.place, self.limit))

    def pieces(self, size: int, newline: str = "") -> Iterator[tuple[int, str]]:
        """Its numbered lines with LF as their ends, and long ones in pieces of ``size``."""
        encoding, given, notes = self._encoding(), self.options.encoding, self.options.notes
        if not given and not encoding.startswith("utf-8"):
            notes.add(_GUESS.format(encoding), self.place)
        elif given not in (None, encoding):
            notes.add("read as UTF-8", self.place)
        newline = newline or ("\r" if "\r" in self.head[:-1] and "\n" not in self.head else "\n")
        number, has_cp1252 = 1, False
        try:
            with io.TextIOWrapper(self.stream, encoding, "surrogateescape", newline) as decoded:
                while text := decoded.readline(size):
                    ended = text.endswith(newline)
                    if ended and newline == "\r":
                        text = text[:-1] + "\n"
                    try:
                        text.encode()
                    except UnicodeEncodeError:
                        raw = text.encode(errors="surrogateescape")
                        if given or not (has_cp1252 or _may_be_cp1252(raw)):
                            raise
                        notes.add(_GUESS.format("cp1252"), self.place)
                        text, has_cp1252 = raw.decode("cp1252"), True
                    # Files joined with `cat` have a byte-order mark at the start of each part.
                    yield number, text.removeprefix("\ufeff")
                    number += ended
        except UnicodeError:
            raise CbsumError(
                f"{self.place}, line {number}: the text is not {given or 'UTF-8'}; "
                "name its encoding with --encoding, such as cp1251 or gb18030"
            ) from None
        except DAMAGE as error:
            raise damaged(f"{self.place}, line {number}", error) from error

    def _encoding(self) -> str:
        # One command may read a table in a code page beside summaries in UTF-8.
        if self.options.encoding and not _is_surely_utf8(self.stream.head):
            return self.options.encoding
        # The json module tells UTF-8, UTF-16 and UTF-32 apart, with or without a byte-order mark.
        return json.detect_encoding(self.stream.head)


def read_lines(path: str | Path, options: ReadOptions | None = None) -> Iterator[Line]:
    """Read a text file, which may be compressed.

    LF and CRLF end a line, and so does CR in a file that starts without LF. U+2028, U+0085 and
    form feeds never do, so parallel files stay aligned.

    Args:
        path: The file, or ``-`` for standard input.
        options: Give the encoding and the longest line, and take the note on a guessed encoding.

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


def _is_surely_utf8(head: bytes) -> bool:
    try:
        return not codecs.utf_8_decode(head)[0].isascii()
    except UnicodeError:
        return False


def _may_be_cp1252(raw: bytes) -> bool:
    from charset_normalizer import from_bytes

    # Given a free choice, it takes a quarter of short Western lines for another code page.
    return bool(from_bytes(raw, cp_isolation=["cp1252"], threshold=1.1))
