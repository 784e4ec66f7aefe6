"""The text of the pairs that ``--split`` keeps out of training."""

import json
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from fairseq_cbsum.data.store import Rows
from fairseq_cbsum.io.pairs import Pair


class PairStore:
    """Pairs in a scratch file, under the rows that they have in the ``Store`` of their ids."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._offsets = array("q")

    def add(self, pair: Pair) -> Pair:
        """Keep and return ``pair``, which has a row for each of its summaries."""
        self._offsets.extend([self._file.tell()] * max(1, len(pair.summaries)))
        self._file.write(json.dumps([pair.id, pair.article, pair.summaries]).encode() + b"\n")
        return pair

    def write(self, path: Path, rows: Rows) -> None:
        """Write the pairs in ``rows`` as JSON Lines, with their ids if these tell them apart."""
        shapes = [(name, len(summaries)) for name, _, summaries in self._pairs(rows)]
        has_ids = len({name for name, _ in shapes if name}) == len(shapes)
        has_several = any(count > 1 for _, count in shapes)
        with open(path, "w", encoding="utf-8") as file:
            for name, article, summaries in self._pairs(rows):
                record = ({"id": name} if has_ids else {}) | {"article": article}
                record |= {"references": summaries} if has_several else {"summary": summaries[0]}
                print(json.dumps(record, ensure_ascii=False), file=file)

    def _pairs(self, rows: Rows) -> Iterator[Any]:
        for row in rows:
            self._file.seek(self._offsets[row])
            yield json.loads(self._file.readline())
