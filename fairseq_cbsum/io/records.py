"""Records, which every format's reader yields, and the readers of JSON."""

import json
import math
import re
import reprlib
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.files import BLOCK, File, Line, too_large
from fairseq_cbsum.text import normalized

# The name of the one field of a record that is only a text, such as an item of a JSON array.
ONLY_TEXT = "(the text)"

# Not strict, so that a tab typed into a string is accepted.
_DECODER = json.JSONDecoder(strict=False)
_SPANS_LINES = re.compile(r"\s*(\[|[^\r\n]{0,200}[\[{,][ \t]*[\r\n])")
_BETWEEN_VALUES = re.compile(r"[\s\ufeff]+|,(?!\s*,)")


class Origin(NamedTuple):
    """A ``file`` whose fields the user named, and a ``sample`` of its first records."""

    file: File
    sample: "list[Record]"


class Record(NamedTuple):
    """One object or row, and its ``place`` ("FILE, line N") for messages.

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


def read_json_lines(file: File, known: Collection[str]) -> Iterator[Record]:
    """JSON Lines, unless the first value is an array or spans lines."""
    if _SPANS_LINES.match(file.head):
        return read_json(file, known)
    return parse_records(file.place, file.lines_or_errors())


def parse_records(path: str | Path, lines: Iterable[Line | CbsumError]) -> Iterator[Record]:
    """A record for each of the ``lines`` of ``path`` that is not blank."""
    for line in lines:
        if isinstance(line, CbsumError):
            yield Record(str(path), {}, error=line)
        elif line.text.strip():
            place = f"{path}, line {line.number}"
            try:
                yield _record(place, _DECODER.decode(line.text))
            except json.JSONDecodeError as error:
                yield Record(place, {}, error=_invalid(f"{place}, column {error.colno}", error))
            except (ValueError, RecursionError) as error:
                yield Record(place, {}, error=_invalid(place, error))


def read_json(file: File, known: Collection[str]) -> Iterator[Record]:
    """The items of an array of any size, several objects, or the records in one object."""
    records = _values(file)
    first = [] if file.head.lstrip().startswith("[") else list(islice(records, 2))
    if len(first) == 1 and not first[0].error:
        return _unwrapped(first[0], known)
    return chain(first, records)


def _values(file: File) -> Iterator[Record]:
    """Each outermost value, or else its items. A window moves over the text, which may be huge."""
    blocks, text, start, has_more = file.blocks(), "", 0, True
    line, number, arrays, is_in_array = 1, 0, 0, False
    while True:
        if has_more and len(text) - start <= file.limit:
            more = "".join(islice(blocks, 1 + file.limit // BLOCK))
            text, start, has_more = text[start:] + more, 0, bool(more)
        if start == len(text):
            break
        gap = _BETWEEN_VALUES.match(text, start)
        if gap:
            end = gap.end()
        elif text[start] == ("]" if is_in_array else "["):
            end, is_in_array = start + 1, not is_in_array
            arrays += is_in_array
        else:
            number += 1
            place = f"{file.place}, line {line}, record {number}"
            try:
                value, end = _DECODER.raw_decode(text, start)
            except json.JSONDecodeError as error:
                end = len(text) if error.msg.startswith("Unterminated") else error.pos
                if end - start <= file.limit:
                    line += text.count("\n", start, error.pos)
                    raise _invalid(f"{file.place}, line {line}", error) from None
            except (ValueError, RecursionError) as error:
                raise _invalid(place, error) from None
            if end - start > file.limit:
                raise too_large(place, file.limit)
            if arrays > 1 and not isinstance(value, dict):
                raise CbsumError(f"{place}: a second array of texts; save one array, or records")
            yield _record(place, value)
        line += text.count("\n", start, end)
        start = end
    if is_in_array:
        raise CbsumError(f"{file.place}, line {line}: the file is cut short")


def _unwrapped(whole: Record, known: Collection[str]) -> Iterator[Record]:
    """The records in a file's only object. ``known`` field names show that it is one itself."""
    place, fields = whole.place.removesuffix(", record 1"), whole.fields
    values = list(fields.values())
    columns = [value for name, value in fields.items() if name.strip().lower() in known]
    lists = [x for x in values if isinstance(x, list) and x and all(type(y) is dict for y in x)]
    are_objects = values and all(isinstance(value, dict) for value in values)
    if len(lists) == 1 and not any(isinstance(column, str) and " " in column for column in columns):
        for number, row in enumerate(lists[0], 1):
            yield Record(f"{place}, record {number}", row)
    elif are_objects and columns:
        # pandas writes columns by default.
        for key in columns[0]:
            yield Record(f"{place}, record {key}", {name: fields[name].get(key) for name in fields})
    elif are_objects:
        for key, row in fields.items():
            has_id = Record(place, row).find("id")
            yield Record(f"{place}, record {key}", row if has_id else {"id": key, **row})
    elif len(values) > 1 and all(type(x) is list and len(x) == len(values[0]) > 1 for x in values):
        raise CbsumError(
            f"{place}: the lists {', '.join(fields)} may be columns or one record's sentences; "
            "save an array of records"
        )
    else:
        yield whole


def _record(place: str, value: object) -> Record:
    if value is None or isinstance(value, str):
        return Record(place, {ONLY_TEXT: value})
    if isinstance(value, dict):
        return Record(place, value)
    error = CbsumError(f"{place}: expected a JSON object, but found {_short(value)}")
    return Record(place, {}, error=error)


def _invalid(place: str, error: Exception) -> CbsumError:
    if not isinstance(error, json.JSONDecodeError):
        return CbsumError(f"{place}: not readable as JSON ({error})")
    near = error.doc[max(0, error.pos - 20) : error.pos + 20]
    return CbsumError(f"{place}: not valid JSON, or cut short ({error.msg}, near {near!r})")


def _short(value: object) -> str:
    return reprlib.repr(value)[:40]
