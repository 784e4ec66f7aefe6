"""Lines of a text file, however it was saved or compressed."""

import bz2
import codecs
import gzip
import io
import lzma
import sys
import unicodedata
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

from fairseq_cbsum.errors import CbsumError

MAX_LINE_CHARACTERS = 10_000_000
STANDARD_INPUT = "-"

_DECOMPRESSORS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ\x00": lzma.open,
    **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
}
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


def read_lines(path: str | Path) -> Iterator[Line]:
    """Yield the lines of a file, or of standard input for ``-``, in Unicode form NFC.

    Compression (gzip, xz, bzip2) and encoding (UTF-8, UTF-16, UTF-32, Windows-1252) are found
    from the content. LF and CRLF end a line, and so does CR in a file that starts without LF.
    U+2028, U+0085 and form feeds never do, so parallel files stay aligned.
    """
    number = 0
    try:
        with ExitStack() as stack:
            stream = _decoded(_decompressed(path, stack))
            stack.callback(stream.detach)
            while text := stream.readline(MAX_LINE_CHARACTERS + 2):
                text = _clean(text.rstrip("\r\n"), f"{path}, line {number + 1}")
                number += 1
                yield Line(number, text)
    except (OSError, EOFError, lzma.LZMAError, zlib.error, UnicodeError) as error:
        if isinstance(error, OSError) and error.strerror:
            raise CbsumError(f"{path}: {error.strerror}") from error
        raise CbsumError(
            f"{path}, after line {number}: the file is cut short or damaged ({error})"
        ) from error


def _decompressed(path: str | Path, stack: ExitStack) -> IO[bytes]:
    raw = sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(open(path, "rb"))  # noqa: SIM115
    head = _peek(raw)
    for magic, decompressor in _DECOMPRESSORS.items():
        if head.startswith(magic):
            return cast(IO[bytes], stack.enter_context(decompressor(raw)))
    return raw


def _peek(stream: IO[bytes]) -> bytes:
    return cast(io.BufferedReader, stream).peek(4096)


def _decoded(stream: IO[bytes]) -> io.TextIOWrapper:
    head = _peek(stream)
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS.items() if head.startswith(mark)), "")
    if not encoding and b"\0" in head[:2] and head[:2] != b"\0\0":
        encoding = "utf-16-be" if head[0] == 0 else "utf-16-le"
    sample = head.decode(encoding or "utf-8", "ignore")
    newline = "\r" if "\r" in sample[:-1] and "\n" not in sample else "\n"
    errors = "strict" if encoding else "surrogateescape"
    return io.TextIOWrapper(stream, encoding or "utf-8", errors, newline)


def _clean(text: str, place: str) -> str:
    if len(text) > MAX_LINE_CHARACTERS:
        raise CbsumError(f"{place}: longer than the limit of {MAX_LINE_CHARACTERS:,} characters")
    if "\0" in text:
        raise CbsumError(f"{place}: holds a NUL byte, so this is not a text file")
    if text.isascii():
        return text
    try:
        text.encode()
    except UnicodeEncodeError:
        text = _as_windows_1252(text, place)
    # Files joined with `cat` have a byte-order mark at the start of each part.
    return unicodedata.normalize("NFC", text.removeprefix("\ufeff"))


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
