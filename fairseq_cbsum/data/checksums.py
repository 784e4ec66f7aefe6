"""Checksums of a data folder's files, a block at a time, so that none has to be read whole."""

import zlib
from pathlib import Path
from typing import Any

from fairseq_cbsum.errors import CbsumError, file_errors

BLOCK_BYTES = 1 << 20


def checksums_of(path: Path) -> list[int]:
    """The CRC-32 of each block of the file at ``path``."""
    with open(path, "rb") as file:
        return [zlib.crc32(block) for block in iter(lambda: file.read(BLOCK_BYTES), b"")]


def check_file(path: Path, expected: list[int] | None) -> None:
    """Refuse the file at ``path`` unless it has the ``expected`` checksums, if there are any."""
    with file_errors(path):
        if expected is not None and checksums_of(path) != expected:
            raise _damaged(path)


class LazyCheck:
    """Checks each block of a file that is mapped into memory when it is first read."""

    def __init__(self, path: Path, content: Any, expected: list[int] | None) -> None:
        """``content`` is the array that holds the file at ``path``."""
        self._path, self._bytes = path, content.view("u1")
        self._unchecked = dict(enumerate(expected or ()))

    def check(self, start: int, end: int) -> None:
        """Refuse the file if a block with any of the bytes from ``start`` to ``end`` is damaged."""
        for number in range(start // BLOCK_BYTES, (end - 1) // BLOCK_BYTES + 1):
            if (expected := self._unchecked.get(number)) is not None:
                block = self._bytes[number * BLOCK_BYTES : (number + 1) * BLOCK_BYTES]
                if zlib.crc32(block) != expected:
                    raise _damaged(self._path)
                self._unchecked.pop(number, None)


def _damaged(path: Path) -> CbsumError:
    return CbsumError(
        f"{path}: damaged, since its checksum is not the one in cbsum.json; copy it again or "
        'preprocess again, or remove "checksums" there if you changed it on purpose'
    )
