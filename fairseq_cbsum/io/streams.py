"""The bytes of a file, however it was compressed."""

import io
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from fairseq_cbsum.errors import CbsumError, file_errors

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
