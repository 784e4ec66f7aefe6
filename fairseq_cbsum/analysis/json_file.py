"""Files that hold one JSON value, and checks of its parts that name the place."""

import json
from typing import Any, TypeVar

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.lines import as_one_record, decode_lines
from fairseq_cbsum.io.streams import open_stream

_Kind = TypeVar("_Kind")
_NAMES = {str: "text", int: "a whole number", list: "a list", dict: "an object"}


def read_json(path: str, most_characters: int) -> Any:
    # Not `read_lines`, whose limit is too low for a file on one line, as SQuAD's are.
    with open_stream(path) as stream:
        lines = decode_lines(stream, path, most_characters)
        text = "\n".join(as_one_record(lines, path, most_characters))
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        raise CbsumError(
            f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg})"
        ) from None
    except (RecursionError, ValueError) as error:
        raise CbsumError(f"{path}: not readable as JSON ({error})") from None


def member(parent: object, name: str, kind: type[_Kind], place: str) -> _Kind:
    """The field ``name`` of the object ``parent``, which has to be of that ``kind``."""
    if not isinstance(parent, dict) or name not in parent:
        raise CbsumError(f'{place}: expected an object with the field "{name}"')
    value = parent[name]
    if not isinstance(value, kind) or isinstance(value, bool):
        found = json.dumps(value)[:40]
        raise CbsumError(f'{place}: "{name}" must be {_NAMES[kind]}, but is {found}')
    return value
