"""Parquet, and the Arrow files of Hugging Face's ``save_to_disk``, through pyarrow."""

from collections.abc import Collection, Iterator
from typing import IO, Any
from uuid import UUID

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.fields import is_id_like
from fairseq_cbsum.io.files import File
from fairseq_cbsum.io.jsonl import Record
from fairseq_cbsum.io.lines import too_large
from fairseq_cbsum.io.streams import DAMAGE, damaged

SUFFIXES = (".parquet", ".arrow", ".feather")

_PARQUET, _ARROW_FILE, _ARROW_STREAM = b"PAR1\x15", b"ARROW1\0\0", b"\xff\xff\xff\xff"
_ROWS_AT_A_TIME = 64


def looks_like_arrow(head: bytes) -> bool:
    """Whether a file that starts with ``head`` is Parquet or Arrow."""
    return head.startswith((_PARQUET, _ARROW_FILE, _ARROW_STREAM))


def is_dataset_metadata(file: File) -> bool:
    """Whether ``file`` is one that Hugging Face keeps beside the records in a saved folder."""
    if file.name == "dataset_dict.json":
        folder = file.place.removesuffix(file.name).rstrip("/: ")
        raise CbsumError(f"{folder}: holds several splits; give one folder, such as {folder}/train")
    return (
        file.name in ("dataset_info.json", "dataset_infos.json")
        or (file.name == "state.json" and '"_data_files"' in file.head)
        or (file.name.startswith("cache-") and file.suffix == ".arrow")
    )


def read_arrow(file: File, known: Collection[str]) -> Iterator[Record]:
    """Columns such as images and vectors are None, unless they have ``known`` names."""
    try:
        from pyarrow import ArrowException
    except ImportError:
        raise CbsumError(f"{file.place}: Parquet and Arrow need: pip install pyarrow") from None
    place = f"{file.place}, at its end"
    try:
        with file.seekable() as source:
            schema, batches = _open(file, source, known)
            blank = dict.fromkeys(schema.names)
            number = 1
            place = f"{file.place}, row {number}"
            for batch in batches:
                batch.validate(full=True)
                for start in range(0, len(batch), _ROWS_AT_A_TIME):
                    for row in batch.slice(start, _ROWS_AT_A_TIME).to_pylist():
                        if _size(row) > file.limit:
                            raise too_large(place, file.limit)
                        yield Record(place, blank | {x: _text(place, x, row[x]) for x in row})
                        number += 1
                        place = f"{file.place}, row {number}"
    except (*DAMAGE, ArrowException, ValueError, OverflowError, MemoryError) as error:
        raise damaged(place, error) from error


def _open(file: File, source: IO[bytes], known: Collection[str]) -> tuple[Any, Iterator[Any]]:
    """The schema, and the batches of rows with the columns that may be wanted."""
    from pyarrow import ipc, parquet

    if file.stream.head.startswith(_ARROW_STREAM):
        reader = batches = ipc.open_stream(source)
    elif file.stream.head.startswith(_ARROW_FILE):
        reader = ipc.open_file(source)
        batches = map(reader.get_batch, range(reader.num_record_batches))
    else:
        table = parquet.ParquetFile(source)
        columns = _wanted(file, table.schema_arrow, known)
        _check_sizes(file, table.metadata, columns)
        return table.schema_arrow, table.iter_batches(
            _ROWS_AT_A_TIME, columns=columns, use_threads=False
        )
    columns = _wanted(file, reader.schema, known)
    return reader.schema, (batch.select(columns) for batch in batches)


def _wanted(file: File, schema: Any, known: Collection[str]) -> list[str]:
    """The columns of text or numbers, and those that have a known name or number."""
    from pyarrow import types

    asked_for = {name.partition(".")[0] for name in known} | {*known}
    columns = []
    for number, column in enumerate(schema, 1):
        name, kind = column.name, column.type
        if schema.names.count(name) > 1:
            raise CbsumError(f'{file.place}: two columns are named "{name}"')
        is_named = asked_for & {name.strip().lower(), str(number)} or is_id_like(name)
        is_text = "string" in str(kind) and "binary" not in str(kind)
        if is_named or is_text or types.is_integer(kind) or types.is_floating(kind):
            columns.append(name)
    return columns or schema.names[:1]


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
    if isinstance(value, list | dict):
        return sum(map(_size, value.values() if isinstance(value, dict) else value))
    return len(value) if isinstance(value, str | bytes) else 0


def _text(place: str, name: str, value: object) -> object:
    if isinstance(value, UUID):
        return str(value)
    if not isinstance(value, bytes):
        return value
    try:
        return value.decode()
    except UnicodeDecodeError:
        if is_id_like(name):
            return value.hex()
        raise CbsumError(f'{place}: "{name}" holds bytes that are not UTF-8') from None
