"""Parquet, through pyarrow."""

import io
from collections.abc import Collection, Iterator
from typing import Any

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.files import File
from fairseq_cbsum.io.jsonl import Record
from fairseq_cbsum.io.lines import too_large
from fairseq_cbsum.io.streams import DAMAGE, damaged

MAGIC = b"PAR1"
_ROWS_AT_A_TIME = 64


def read_parquet(file: File, known: Collection[str]) -> Iterator[Record]:
    """Only the columns with ``known`` names are read. The others are None in every record."""
    try:
        from pyarrow import ArrowException, parquet
    except ImportError:
        raise CbsumError(
            f"{file.place}: Parquet needs pyarrow, the extra [parquet]: pip install pyarrow"
        ) from None
    place = f"{file.place}, at its end"
    try:
        with parquet.ParquetFile(_seekable(file)) as table:
            blank = dict.fromkeys(table.schema_arrow.names)
            columns = [name for name in blank if name.strip().lower() in known] or list(blank)[:1]
            _check_sizes(file, table.metadata, columns)
            number = 1
            place = f"{file.place}, row {number}"
            for batch in table.iter_batches(_ROWS_AT_A_TIME, columns=columns, use_threads=False):
                for row in batch.to_pylist():
                    if sum(map(_size, row.values())) > file.limit:
                        raise too_large(place, file.limit)
                    yield Record(place, blank | {name: _text(x) for name, x in row.items()})
                    number += 1
                    place = f"{file.place}, row {number}"
    except (*DAMAGE, ArrowException) as error:
        raise damaged(place, error) from error


def _seekable(file: File) -> Any:
    """The index is at the end, so a compressed, packed or piped file has to be held in memory."""
    if file.path:
        with open(file.path, "rb") as raw:
            if raw.read(len(MAGIC)) == MAGIC:
                return file.path
    return io.BytesIO(file.stream.read())


def _check_sizes(file: File, metadata: Any, columns: list[str]) -> None:
    """Refuse a huge row before it is decompressed, where the index already shows that."""
    for index in range(metadata.num_row_groups):
        group = metadata.row_group(index)
        chunks = map(group.column, range(group.num_columns))
        size = sum(
            x.total_uncompressed_size for x in chunks if x.path_in_schema.split(".")[0] in columns
        )
        # A character has up to four bytes, and pages have headers.
        if size > 4 * file.limit * group.num_rows + (1 << 16):
            raise too_large(f"{file.place}, row group {index + 1}", file.limit)


def _size(value: object) -> int:
    if isinstance(value, list):
        return sum(map(_size, value))
    return len(value) if isinstance(value, str | bytes) else 0


def _text(value: object) -> object:
    return value.decode() if isinstance(value, bytes) else value
