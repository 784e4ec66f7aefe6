"""A corpus as provisional ids in a scratch file, until its splits and dictionary are known."""

import itertools
from array import array
from collections import defaultdict
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairseq_cbsum.data.encoding import END, Encoded
from fairseq_cbsum.data.indexed import ID_TYPE
from fairseq_cbsum.data.privacy import Occurrences

Rows = NDArray[np.int64]

_IDS_AT_A_TIME = 1 << 19


class Block(NamedTuple):
    """N pairs: each article's ids and then its summary's, all with their end symbols."""

    ids: NDArray[np.int32]
    sizes: NDArray[np.int64]  # [N, 2]


class Store:
    """A word's id is its position in ``words``. A pair is named by its row, counted from 0."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._ids: dict[str, int] = defaultdict(itertools.count(1).__next__, {END: 0})
        self._sizes, self._fingerprints = array("i"), bytearray()

    def __len__(self) -> int:
        return len(self._sizes) // 2

    @property
    def words(self) -> list[str]:
        """Every word so far, in the order of their ids."""
        return list(self._ids)

    @property
    def sizes(self) -> NDArray[np.int64]:
        """[rows, 2], with the end symbols."""
        return np.array(self._sizes, dtype=np.int64).reshape(-1, 2)

    @property
    def fingerprints(self) -> NDArray[np.uint64]:
        """A hash of each row's article."""
        return np.frombuffer(bytes(self._fingerprints), "<u8")

    def add(self, chunk: Encoded) -> None:
        """Append the pairs of ``chunk``."""
        own_ids = np.fromiter(map(self._ids.__getitem__, chunk.words), ID_TYPE, len(chunk.words))
        self._file.seek(0, 2)
        self._file.write(own_ids[chunk.ids].tobytes())
        self._sizes.frombytes(chunk.sizes.tobytes())
        self._fingerprints += chunk.fingerprints

    def blocks(self, rows: Rows) -> Iterator[Block]:
        """The pairs in ``rows``, in that order."""
        sizes = self.sizes
        lengths = sizes.sum(axis=1)
        offsets = (np.cumsum(lengths) - lengths) * ID_TYPE.itemsize
        block_numbers = np.cumsum(lengths[rows]) // _IDS_AT_A_TIME
        for some in np.split(rows, np.flatnonzero(np.diff(block_numbers)) + 1) if len(rows) else ():
            parts = []
            for offset, length in zip(offsets[some].tolist(), lengths[some].tolist(), strict=True):
                self._file.seek(offset)
                parts.append(self._file.read(length * ID_TYPE.itemsize))
            yield Block(np.frombuffer(b"".join(parts), ID_TYPE), sizes[some])

    def occurrences(self, rows: Rows) -> Occurrences:
        """How often each word occurs in ``rows``, and whether in more than one article."""
        found, articles, done = Occurrences(len(self._ids)), self.fingerprints[rows], 0
        for ids, sizes in self.blocks(rows):
            found.add(ids, np.repeat(articles[done : done + len(sizes)], sizes.sum(axis=1)))
            done += len(sizes)
        return found

    def counts(self, rows: Rows) -> NDArray[np.int64]:
        """How often each word occurs in ``rows``."""
        totals = np.zeros(len(self._ids), dtype=np.int64)
        for block in self.blocks(rows):
            totals += np.bincount(block.ids, minlength=len(totals))
        return totals
