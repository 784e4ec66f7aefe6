"""Files that hold one JSON value, and checks of its parts that name the place."""

import json
from typing import Any, TypeVar

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.text.lines import read_lines

_Kind = TypeVar("_Kind")
_NAMES = {str: "text", int: "a whole number", list: "a list", dict: "an object"}


def read_json(path: str, most_characters: int) -> Any:
    lines, size = [], 0
    for line in read_lines(path):
        lines.append(line.text)
        if (size := size + len(line.text) + 1) > most_characters:
            raise CbsumError(f"{path}: longer than the limit of {most_characters:,} characters")
    try:
        return json.loads("\n".join(lines), strict=False)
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
