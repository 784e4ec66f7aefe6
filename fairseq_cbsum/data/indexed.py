"""fairseq's memory-mapped ``.bin`` and ``.idx`` pair.

fairseq's own reader reads the whole file at start-up, and its writer needs torch.
"""

import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fairseq_cbsum.errors import CbsumError

ID_TYPE = np.dtype("<i4")

# Magic, version, code of the ids' type, number of texts. Then their sizes and their byte offsets.
_HEADER = struct.Struct("<9sQBQ")
_MAGIC = b"MMIDIDX\0\0"
_TYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2", 9: "<u4", 10: "<u8"}


def data_path(prefix: Path) -> Path:
    return prefix.with_name(prefix.name + ".bin")


def index_path(prefix: Path) -> Path:
    return prefix.with_name(prefix.name + ".idx")


def write_index(prefix: Path, sizes: ArrayLike) -> None:
    """Write the index of a data file that holds texts of ``sizes`` ids of ``ID_TYPE``."""
    lengths = np.asarray(sizes, dtype="<i8")
    offsets = (np.cumsum(lengths) - lengths) * ID_TYPE.itemsize
    header = _HEADER.pack(_MAGIC, 1, 4, len(lengths))
    index_path(prefix).write_bytes(header + lengths.astype("<i4").tobytes() + offsets.tobytes())


class IndexedTexts:
    """Texts as arrays of ids, each with its end symbol. Only the index is read at start-up."""

    def __init__(self, prefix: Path) -> None:
        self.prefix = prefix
        try:
            index, stored = index_path(prefix).read_bytes(), data_path(prefix).stat().st_size
        except OSError as error:
            raise CbsumError(f"{error.filename}: {error.strerror}") from None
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
        self._starts = self._starts // id_type.itemsize
        expected = int(self.sizes.sum()) * id_type.itemsize
        if stored != expected:
            raise CbsumError(
                f"{data_path(prefix)}: has {stored:,} bytes, but its index needs {expected:,}; "
                "preprocess again"
            )
        self._ids = np.memmap(data_path(prefix), id_type, "r") if stored else np.empty(0, id_type)

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> NDArray[np.int64]:
        start = self._starts[index]
        return np.array(self._ids[start : start + self.sizes[index]], dtype=np.int64)

    def __reduce__(self) -> tuple[Any, ...]:
        """A loader's worker process maps the file again instead of receiving a copy."""
        return IndexedTexts, (self.prefix,)
