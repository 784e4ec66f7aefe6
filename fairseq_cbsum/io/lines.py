"""Lines of a text file, however it was saved."""

import codecs
import io
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.options import MAX_LINE_CHARACTERS as MAX_LINE_CHARACTERS
from fairseq_cbsum.io.options import ReadOptions
from fairseq_cbsum.io.streams import DAMAGE, Stream, damaged, open_stream

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class Line(NamedTuple):
    """One line without its line end. ``number`` counts from 1."""

    number: int
    text: str


def read_lines(path: str | Path, options: ReadOptions | None = None) -> Iterator[Line]:
    """Yield the lines of a file, or of standard input for ``-``, in Unicode form NFC.

    Compression and encoding (UTF-8, UTF-16, UTF-32, Windows-1252) are found from the content.
    LF and CRLF end a line, and so does CR in a file that starts without LF. U+2028, U+0085 and
    form feeds never do, so parallel files stay aligned.
    """
    with open_stream(path) as stream:
        limit = options.max_record_size if options else MAX_LINE_CHARACTERS
        yield from decode_lines(stream, str(path), limit, options=options)


def decode_lines(
    stream: Stream, name: str, limit: int, newline: str = "", options: ReadOptions | None = None
) -> Iterator[Line]:
    for number, text in decode_pieces(stream, name, limit + 3, newline, options):
        text = text.rstrip("\r\n")
        if len(text) > limit:
            raise too_large(f"{name}, line {number}", limit)
        yield Line(number, text if text.isascii() else unicodedata.normalize("NFC", text))


def decode_pieces(
    stream: Stream, name: str, size: int, newline: str = "", options: ReadOptions | None = None
) -> Iterator[Line]:
    """Yield the lines with LF as their ends, and long ones in pieces of ``size`` characters."""
    encoding, sample = (options and options.encoding) or _encoding(stream.head), head_text(stream)
    newline = newline or ("\r" if "\r" in sample[:-1] and "\n" not in sample else "\n")
    errors = "surrogateescape" if encoding == "utf-8" else "strict"
    number = 1
    try:
        with io.TextIOWrapper(stream, encoding, errors, newline) as decoded:
            while text := decoded.readline(size):
                ended = text.endswith(newline)
                if ended and newline == "\r":
                    text = text[:-1] + "\n"
                if not text.isascii() or "\0" in text:
                    text = _clean(text, f"{name}, line {number}")
                yield Line(number, text)
                number += ended
    except DAMAGE as error:
        raise damaged(f"{name}, line {number}", error) from error


def head_text(stream: Stream) -> str:
    """The start of the text, to recognise its format by."""
    return stream.head.decode(_encoding(stream.head), "ignore").removeprefix("\ufeff")


def as_one_record(lines: Iterable[Line], place: str, limit: int) -> Iterator[str]:
    """The texts of ``lines``, which together have to stay within ``limit``."""
    size = -1
    for _, text in lines:
        if (size := size + len(text) + 1) > limit:
            raise too_large(place, limit)
        yield text


def too_large(place: str, limit: int) -> CbsumError:
    return CbsumError(f"{place}: longer than the limit of {limit:,} characters for one record")


def _encoding(head: bytes) -> str:
    for mark, name in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return name
    if b"\0" in head[:2] and head[:2] != b"\0\0":
        return "utf-16-be" if head[0] == 0 else "utf-16-le"
    return "utf-8"


def _clean(text: str, place: str) -> str:
    if "\0" in text:
        raise CbsumError(f"{place}: holds a NUL byte, so this is not a text file")
    try:
        text.encode()
    except UnicodeEncodeError:
        text = _as_windows_1252(text, place)
    # Files joined with `cat` have a byte-order mark at the start of each part.
    return text.removeprefix("\ufeff")


def _as_windows_1252(text: str, place: str) -> str:
    """Decode a line again whose bytes are not UTF-8, unless it looks like another script."""
    raw = text.encode("utf-8", "surrogateescape")
    stray = sum("\udc80" <= character <= "\udcff" for character in text)
    # Western text is mostly ASCII; Cyrillic, Greek or Chinese code pages give hardly any.
    western = stray <= max(8, len(raw) // 3)
    partly_utf8 = stray < sum(byte > 127 for byte in raw) // 2
    if western and not partly_utf8:
        try:
            return raw.decode("cp1252")
        except UnicodeDecodeError:
            pass
    raise CbsumError(f"{place}: the text is neither UTF-8 nor Windows-1252; save the file as UTF-8")
