"""Keeping a user's text from giving orders to a terminal."""

import json
import re
from collections.abc import Mapping

# Control characters, line separators, marks that reorder a line, and halves of surrogate pairs.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    r"""Make a name or a message safe to print on one line.

    Args:
        text: Anything, such as a file's name or a part of its content.

    Returns:
        ``text`` with each control character spelled out, as ``\x1b`` or ``\n``.
    """
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def json_line(record: Mapping[str, object]) -> str:
    """``record`` as a line of JSON in which letters are as they are, and controls are escaped."""
    text = json.dumps(record, ensure_ascii=False)
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
