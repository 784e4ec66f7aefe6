"""fairseq's memory-mapped ``.bin`` and ``.idx`` pair.

fairseq's own reader reads the whole file at start-up, and its writer needs torch.
"""

import struct
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fairseq_cbsum.errors import CbsumError, file_errors

ID_TYPE = np.dtype("<i4")
# Each block has a checksum of its own, so that no file has to be read whole.
BLOCK_BYTES = 1 << 20

# Magic, version, code of the ids' type, number of texts. Then their sizes and their byte offsets.
_HEADER = struct.Struct("<9sQBQ")
_MAGIC = b"MMIDIDX\0\0"
_TYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2", 9: "<u4", 10: "<u8"}
# This takes a few hundredths of a second. The rest of a file is checked as it is read.
_BYTES_CHECKED_AT_ONCE = 64 << 20


def checksums_of(path: Path) -> list[int]:
    """The CRC-32 of each block of the file at ``path``."""
    with open(path, "rb") as file:
        return [zlib.crc32(block) for block in iter(lambda: file.read(BLOCK_BYTES), b"")]


def check_file(path: Path, expected: list[int] | None) -> None:
    """Refuse the file at ``path`` unless it has the ``expected`` checksums, if there are any."""
    with file_errors(path):
        if expected is not None and checksums_of(path) != expected:
            raise _damaged(path)


def _damaged(path: Path) -> CbsumError:
    return CbsumError(
        f"{path}: damaged, since its checksum is not the one in cbsum.json; copy it again or "
        'preprocess again, or remove "checksums" there if you changed it on purpose'
    )


def data_path(prefix: Path) -> Path:
    """The file of ids that belongs to ``prefix``."""
    return prefix.with_name(prefix.name + ".bin")


def index_path(prefix: Path) -> Path:
    """The file of sizes and offsets that belongs to ``prefix``."""
    return prefix.with_name(prefix.name + ".idx")


def write_index(prefix: Path, sizes: ArrayLike) -> None:
    """Write the index of a data file that holds texts of ``sizes`` ids of ``ID_TYPE``."""
    lengths = np.asarray(sizes, dtype="<i8")
    offsets = (np.cumsum(lengths) - lengths) * ID_TYPE.itemsize
    header = _HEADER.pack(_MAGIC, 1, 4, len(lengths))
    index_path(prefix).write_bytes(header + lengths.astype("<i4").tobytes() + offsets.tobytes())


class IndexedTexts:
    """Texts as arrays of ids, each with its end symbol. They are read when asked for."""

    def __init__(self, prefix: Path, checksums: Mapping[str, list[int]]) -> None:
        """``checksums`` are those of the folder's files by their names, if it has any."""
        self.prefix, self._checksums = prefix, checksums
        check_file(index_path(prefix), checksums.get(index_path(prefix).name))
        with file_errors(prefix):
            index, stored = index_path(prefix).read_bytes(), data_path(prefix).stat().st_size
        magic, version, code, count = _HEADER.unpack_from(index.ljust(_HEADER.size))
        if magic != _MAGIC or version != 1 or code not in _TYPES:
            raise CbsumError(
                f"{index_path(prefix)}: not a memory-mapped index; "
                "run fairseq-preprocess with its default, --dataset-impl mmap"
            )
        if len(index) != _HEADER.size + 12 * count:
            raise CbsumError(f"{index_path(prefix)}: cut short or damaged; preprocess again")
        id_type = np.dtype(_TYPES[code])
        self.sizes = np.frombuffer(index, "<i4", count, _HEADER.size).astype(np.int64)
        self._starts = np.frombuffer(index, "<i8", count, _HEADER.size + 4 * count)
        offsets = (np.cumsum(self.sizes) - self.sizes) * id_type.itemsize
        if (self.sizes < 0).any() or (self._starts != offsets).any():
            raise CbsumError(f"{index_path(prefix)}: damaged; preprocess again")
        self._starts = self._starts // id_type.itemsize
        expected = int(self.sizes.sum()) * id_type.itemsize
        if stored != expected:
            raise CbsumError(
                f"{data_path(prefix)}: has {stored:,} bytes, but its index needs {expected:,}; "
                "preprocess again"
            )
        self._ids = np.memmap(data_path(prefix), id_type, "r") if stored else np.empty(0, id_type)
        self._unchecked = dict(enumerate(checksums.get(data_path(prefix).name, ())))
        self._check(0, min(stored, _BYTES_CHECKED_AT_ONCE))

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> NDArray[np.int64]:
        start = int(self._starts[index])
        end = start + int(self.sizes[index])
        self._check(start * self._ids.itemsize, end * self._ids.itemsize)
        return np.array(self._ids[start:end], dtype=np.int64)

    def __reduce__(self) -> tuple[Any, ...]:
        """A loader's worker process maps the file again instead of receiving a copy."""
        return IndexedTexts, (self.prefix, self._checksums)

    def _check(self, start: int, end: int) -> None:
        """Check each block with any of the bytes from ``start`` to ``end``, the first time."""
        for number in range(start // BLOCK_BYTES, (end - 1) // BLOCK_BYTES + 1):
            expected = self._unchecked.get(number)
            if expected is not None:
                block = self._ids.view("u1")[number * BLOCK_BYTES : (number + 1) * BLOCK_BYTES]
                if zlib.crc32(block.data) != expected:
                    raise _damaged(data_path(self.prefix))
                self._unchecked.pop(number, None)
