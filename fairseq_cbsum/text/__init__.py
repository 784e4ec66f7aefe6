"""Words, sentences and subwords, without files, torch or fairseq.

This module has what all text needs: Unicode's normal form, and the characters that are not text.
"""

import json
import re
import unicodedata
from collections.abc import Mapping

# Normalising takes quadratic time in a run of combining marks, which Unicode limits to 30.
_MANY_MARKS = r"(\p{M}{30})\p{M}+"
_MAYBE_MANY_MARKS = re.compile(r"[^\w\x00-\u02ff]{31}")
_DROPPED = re.compile(
    r"""
      (?:\x1b\[|\x9b) [0-?]* [ -/]* [@-~]                               # colours and cursor moves
    | (?:\x1b[\]PX^_]|\x9d) [^\x07\x1b\x9c\x9d\n]* (?:\x07|\x1b\\|\x9c) # titles and links
    | \x1b[()][0-9A-B] | [\xad\ufeff]
    """,
    re.VERBOSE,
)
_BLANKED = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\ud800-\udfff]")
# Control characters, line separators, marks that reorder a line, and halves of surrogate pairs.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def normalized(text: str) -> str:
    """``text`` in Unicode form NFC, with at most 30 accents on one letter."""
    if text.isascii() or unicodedata.is_normalized("NFC", text):
        return text
    if _MAYBE_MANY_MARKS.search(text):
        import regex

        text = regex.sub(_MANY_MARKS, r"\1", text)
    return unicodedata.normalize("NFC", text)


def without_controls(text: str) -> str:
    """``text`` without a terminal's escape sequences, and with spaces for control characters.

    Tabs and newlines stay.
    """
    if text.isprintable() or not ("\xad" in text or "\ufeff" in text or _BLANKED.search(text)):
        return text
    return _BLANKED.sub(" ", _DROPPED.sub("", text))


def printable(text: str) -> str:
    r"""``text`` on one line, with each control character spelled out, as ``\x1b`` or ``\n``."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def json_line(record: Mapping[str, object]) -> str:
    """``record`` as a line of JSON in which letters are as they are, and controls are escaped."""
    text = json.dumps(record, ensure_ascii=False)
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
