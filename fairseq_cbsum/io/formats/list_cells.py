"""Lists of texts, as pandas writes them into the cells of a table."""

import contextlib
import json
import re
from typing import Any

_START = re.compile(r"""\[\[?(?:['"]|\]\Z)""")
# The closing quote is optional so that an open string is passed over only once.
_STRING = re.compile(
    r"""(?:'([^'\\]*(?:\\.[^'\\]*)*)'?|"([^"\\]*(?:\\.[^"\\]*)*)"?)(\s*(?=['"]))?"""
)
_ESCAPE = re.compile(r"""\\(?:x[\da-f]{2}|u[\da-f]{4}|U[\da-f]{8}|[nrt\\'"])""")


def parse_list(cell: str) -> list[Any] | None:
    """The texts, or lists of texts, in a ``cell`` with Python's, NumPy's or JSON's list."""
    if not (_START.match(cell) and cell.endswith("]")):
        return None
    for spelled_as_json in (str, lambda text: _STRING.sub(_json_string, text)):
        with contextlib.suppress(ValueError, RecursionError):
            items: list[Any] = json.loads(spelled_as_json(cell))
            texts = (x for item in items for x in (item if isinstance(item, list) else [item]))
            return items if all(isinstance(text, str) for text in texts) else None
    return None


def _json_string(match: re.Match[str]) -> str:
    text = _ESCAPE.sub(lambda x: x[0].encode().decode("unicode_escape"), match[1] or match[2] or "")
    # NumPy writes no commas.
    return json.dumps(text) + ("," if match[3] else "")
