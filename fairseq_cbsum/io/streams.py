"""The bytes of a file, however it was compressed."""

import bz2
import gzip
import io
import lzma
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from backports import zstd

from fairseq_cbsum.errors import CbsumError

STANDARD_INPUT = "-"
COMPRESSION_SUFFIXES = (".gz", ".xz", ".bz2", ".zst")

_HEAD_BYTES = 1 << 16
_DECOMPRESSORS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ\x00": lzma.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
    **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
}
DAMAGE = (
    OSError,
    EOFError,
    UnicodeError,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    zstd.ZstdError,
)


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
        self._error: Exception | None = None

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
        except DAMAGE as error:
            self._error = error
        if self._error and not size:
            raise self._error
        return size


@contextmanager
def open_stream(path: str | Path) -> Iterator[Stream]:
    """A file, or standard input for ``-``. Its compression is found from the content."""
    with ExitStack() as stack:
        try:
            raw = (
                sys.stdin.buffer
                if path == STANDARD_INPUT
                else stack.enter_context(open(path, "rb"))
            )
        except OSError as error:
            raise damaged(str(path), error) from error
        yield decompressed(raw, str(path))


def decompressed(source: Any, place: str) -> Stream:
    try:
        stream = Stream(source)
        for magic, decompressor in _DECOMPRESSORS.items():
            if stream.head.startswith(magic):
                return Stream(decompressor(stream))
        return stream
    except DAMAGE as error:
        raise damaged(f"{place}, at its start", error) from error


def damaged(place: str, error: Exception) -> CbsumError:
    """The message for one of the errors in ``DAMAGE``."""
    if isinstance(error, OSError) and error.strerror:
        return CbsumError(f"{place}: {error.strerror}")
    return CbsumError(f"{place}: the file is cut short or damaged ({error})")


def without_compression_suffix(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(COMPRESSION_SUFFIXES) else name
