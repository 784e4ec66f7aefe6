"""JSON Lines: one object a line."""

import json
import math
import reprlib
from collections.abc import Iterable, Iterator
from numbers import Number
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.lines import Line
from fairseq_cbsum.io.options import Notes
from fairseq_cbsum.text.characters import normalized

# Not strict, so that a tab typed into a string is accepted.
_DECODER = json.JSONDecoder(strict=False)


# The name of the one field of a record that is only a text, such as an item of a JSON array.
ONLY_TEXT = "(the text)"


class Origin(NamedTuple):
    """A file whose fields the user named: its ``place``, its first records, and its notes."""

    place: str
    sample: "list[Record]"
    notes: Notes


class Record(NamedTuple):
    """One object, and its ``place`` ("FILE, line N") for messages.

    One with an ``error`` stands for a line or a file that cannot be read.
    """

    place: str
    fields: dict[str, Any]
    origin: Origin | None = None
    sheet: str = ""
    error: CbsumError | None = None

    def find(self, *names: str) -> str | None:
        """The record's own spelling of the first of ``names`` that it has, in any letter case."""
        for name in names:
            if name in self.fields:
                return name
            for key in self.fields:
                if key.strip().lower() == name.lower():
                    return key
        return None

    def as_text(self, key: str, value: object) -> str:
        """``value``, which is field ``key`` or a part of it, as text in Unicode form NFC."""
        # pandas writes NaN for a missing text.
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return ""
        if isinstance(value, list) and all(isinstance(item, str) for item in value):
            value = "\n".join(value)
        if not isinstance(value, str):
            raise CbsumError(f'{self.place}: "{key}" must be text, but is {_short(value)}')
        if value.isascii():
            return value
        try:
            value.encode()
        except UnicodeEncodeError as error:
            raise CbsumError(
                f'{self.place}: "{key}" holds half of a surrogate pair at character {error.start}'
            ) from None
        return normalized(value)


def parse_records(path: str | Path, lines: Iterable[Line | CbsumError]) -> Iterator[Record]:
    """A record for each of the ``lines`` of ``path`` that is not blank."""
    for line in lines:
        if isinstance(line, CbsumError):
            yield Record(str(path), {}, error=line)
        elif line.text.strip():
            place = f"{path}, line {line.number}"
            try:
                yield as_record(place, _parse(place, line.text))
            except CbsumError as error:
                yield Record(place, {}, error=error)


def _parse(place: str, text: str) -> object:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise CbsumError(
            f"{place}, column {error.colno}: not valid JSON ({error.msg}); "
            "JSON Lines has one whole object a line"
        ) from None
    except (RecursionError, ValueError) as error:
        raise CbsumError(f"{place}: not readable as JSON ({error})") from None


def as_record(place: str, value: object) -> Record:
    """The record for the JSON ``value`` at ``place``."""
    if value is None or isinstance(value, str):
        return Record(place, {ONLY_TEXT: value})
    if not isinstance(value, dict):
        error = CbsumError(f"{place}: expected a JSON object, but found {_short(value)}")
        return Record(place, {}, error=error)
    return Record(place, value)


def _short(value: object) -> str:
    return str(value)[:40] if isinstance(value, Number) else reprlib.repr(value)[:40]
