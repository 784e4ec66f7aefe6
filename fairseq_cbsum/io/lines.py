"""Lines of a text file, however it was saved."""

import codecs
import io
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.options import MAX_LINE_CHARACTERS as MAX_LINE_CHARACTERS
from fairseq_cbsum.io.options import ReadOptions
from fairseq_cbsum.io.streams import DAMAGE, Stream, damaged, open_stream
from fairseq_cbsum.text.characters import normalized


class Line(NamedTuple):
    """One line without its line end. ``number`` counts from 1."""

    number: int
    text: str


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
    options = options or ReadOptions()
    with open_stream(path) as stream:
        yield from decode_lines(stream, str(path), options.max_record_size, options)


def decode_lines(
    stream: Stream, name: str, limit: int, options: ReadOptions | None = None
) -> Iterator[Line]:
    """``read_lines`` for the open file ``name``, with lines of up to ``limit`` characters."""
    for number, text in decode_pieces(stream, name, limit + 3, options or ReadOptions()):
        text = text.rstrip("\r\n")
        if "\0" in text:
            raise CbsumError(f"{name}, line {number}: holds a NUL byte, so this is not a text file")
        if len(text) > limit:
            raise too_large(f"{name}, line {number}", limit)
        yield Line(number, normalized(text))


def decode_pieces(
    stream: Stream, name: str, size: int, options: ReadOptions, newline: str = ""
) -> Iterator[tuple[int, str]]:
    """The numbered lines with LF as their ends, and long ones in pieces of ``size`` characters."""
    encoding, sample = _encoding(stream, options), head_text(stream, options)
    if not options.encoding and not encoding.startswith("utf-8"):
        _note_guess(encoding, name, options)
    elif options.encoding not in (None, encoding):
        options.notes.add("read as UTF-8", name)
    newline = newline or ("\r" if "\r" in sample[:-1] and "\n" not in sample else "\n")
    number, code_page = 1, None
    try:
        with io.TextIOWrapper(stream, encoding, "surrogateescape", newline) as decoded:
            while text := decoded.readline(size):
                ended = text.endswith(newline)
                if ended and newline == "\r":
                    text = text[:-1] + "\n"
                try:
                    text.encode()
                except UnicodeEncodeError:
                    raw = text.encode(errors="surrogateescape")
                    code_page = code_page or _guess_code_page(raw, name, options)
                    text = raw.decode(code_page)
                # Files joined with `cat` have a byte-order mark at the start of each part.
                yield number, text.removeprefix("\ufeff")
                number += ended
    except UnicodeError:
        raise CbsumError(
            f"{name}, line {number}: the text is not {options.encoding or 'UTF-8'}; "
            "name its encoding with --encoding, such as cp1251 or gb18030"
        ) from None
    except DAMAGE as error:
        raise damaged(f"{name}, line {number}", error) from error


def head_text(stream: Stream, options: ReadOptions) -> str:
    """The start of the text, to recognise its format by."""
    return stream.head.decode(_encoding(stream, options), "ignore").removeprefix("\ufeff")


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


def _encoding(stream: Stream, options: ReadOptions) -> str:
    # One command may read a table in a code page beside summaries in UTF-8.
    if options.encoding and not _is_surely_utf8(stream.head):
        return options.encoding
    # The json module tells UTF-8, UTF-16 and UTF-32 apart, with or without a byte-order mark.
    return json.detect_encoding(stream.head)


def _is_surely_utf8(head: bytes) -> bool:
    try:
        return not codecs.utf_8_decode(head)[0].isascii()
    except UnicodeError:
        return False


def _guess_code_page(raw: bytes, name: str, options: ReadOptions) -> str:
    from charset_normalizer import from_bytes

    # Given a free choice, it takes a quarter of short Western lines for another code page.
    match = from_bytes(raw, cp_isolation=["cp1252"], threshold=1.1).best()
    if match is None or options.encoding:
        raise UnicodeError
    _note_guess(match.encoding, name, options)
    return match.encoding


def _note_guess(encoding: str, name: str, options: ReadOptions) -> None:
    options.notes.add(
        f"not UTF-8; the encoding {encoding} is a guess, which --encoding settles", name
    )
