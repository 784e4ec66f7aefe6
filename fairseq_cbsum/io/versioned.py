"""The JSON files that this package writes. Each has a ``format_version``."""

from pathlib import Path
from typing import TypeVar

import msgspec

from fairseq_cbsum.errors import CbsumError, file_errors

Schema = TypeVar("Schema")


class _Versioned(msgspec.Struct):
    format_version: int


def read_versioned(path: Path, schema: type[Schema], newest: int) -> Schema:
    """The file at ``path`` as a ``schema``; see ``parse_versioned``."""
    with file_errors(path):
        return parse_versioned(path.read_bytes(), schema, newest, str(path))


def parse_versioned(content: bytes | str, schema: type[Schema], newest: int, place: str) -> Schema:
    """``content`` as a ``schema``, unless its version is later than ``newest``.

    The version is read first, since a later one need not fit the schema. Errors name ``place``.
    """
    try:
        version = msgspec.json.decode(content, type=_Versioned).format_version
        if version > newest:
            raise CbsumError(
                f"{place}: format version {version} needs a newer fairseq-cbsum; "
                f"this one reads up to {newest}"
            )
        return msgspec.json.decode(content, type=schema)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise CbsumError(f"{place}: damaged ({error})") from None
