"""JSON Lines: one object a line."""

import itertools
import json
import math
import re
import reprlib
from collections.abc import Collection, Iterable, Iterator
from numbers import Number
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from fairseq_cbsum.errors import CbsumError, file_errors
from fairseq_cbsum.io.files import File
from fairseq_cbsum.io.lines import Line, Notes, most_parts, too_large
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


# JSON that is not one record a line: an array of any size, or objects that span lines.


_PIECE = 1 << 20
_DEEPEST = 100
_DEPTH = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}
# A quote after a letter closes a name, so this is never inside a string.
_NOT_A_NUMBER = re.compile(r'":(?<=[^\\"\s,:\[{]":)\s*(?:NaN|-?Infinity)')
_LAST_COMMA = re.compile(r",(?=\s*\]\s*\n\Z)")


def read_json(file: File, known: Collection[str]) -> Iterator[Record]:
    """``known`` are field names in lower case. They tell a record from an object of records."""
    values = _values(file)
    for record, is_item in values:
        second = [] if is_item else list(itertools.islice(values, 1))
        if is_item or second or record.error:
            yield record
            yield from (other for other, _ in itertools.chain(second, values))
        else:
            yield from _unwrapped(record, known)


def _values(file: File) -> Iterator[tuple[Record, bool]]:
    """Each outermost value, or else its items, and whether it is such an item."""
    from ijson import ObjectBuilder

    depth = arrays = count = 0
    builder, limit, most_values = None, file.limit, most_parts(file.limit)
    for number, event, value in _events(file):
        if builder is None:
            if event == "end_array" or (event == "start_array" and not depth):
                depth, arrays = _DEPTH[event] > 0, arrays + (event == "start_array")
                continue
            builder, outside, count = ObjectBuilder(), depth, count + 1
            size = values = 0
            place = f"{file.place}, line {number}, record {count}"
        builder.event(event, value)
        depth += _DEPTH.get(event, 0)
        size += 1 + (len(value) if isinstance(value, str) else 0)
        if size > limit:
            raise too_large(place, limit)
        if (values := values + 1) > most_values:
            raise too_large(place, most_values, "values")
        if depth > _DEEPEST:
            raise CbsumError(f"{place}: nested deeper than the limit of {_DEEPEST}")
        if depth == outside:
            if arrays > 1 and not isinstance(builder.value, dict):
                raise CbsumError(f"{place}: a second array of texts; save one array, or records")
            yield as_record(place, builder.value), bool(outside)
            builder = None


def _events(file: File) -> Iterator[tuple[int, str, Any]]:
    """ijson's events, each with the number of its line."""
    import ijson

    events = ijson.sendable_list()
    parser = ijson.basic_parse_coro(events, multiple_values=True)
    number = unparsed = 0
    is_blank = True
    try:
        for number, text in _strict_json(file):
            is_blank = is_blank and not text.strip()
            # An empty piece would stand for the end of the file.
            if text:
                parser.send(text.encode())
            yield from ((number, kind, value) for kind, value in events)
            # Blank lines count for more than their length, since each one takes time.
            unparsed = 0 if events else unparsed + max(len(text), 20 * text.endswith("\n"))
            if unparsed > file.limit:
                raise too_large(f"{file.place}, line {number}", file.limit)
            events.clear()
        if not is_blank:
            parser.close()
            yield from ((number, kind, value) for kind, value in events)
    # Its C code fails in this way on a number of thousands of digits.
    except (SystemError, ArithmeticError):
        raise CbsumError(f"{file.place}, line {number}: a number is too large") from None
    except (ijson.JSONError, ValueError) as error:
        message = error.args[0] if isinstance(error, ijson.JSONError) else str(error)
        message = message.decode(errors="replace") if isinstance(message, bytes) else message
        cause, _, near = message.partition("(right here)")[0].partition("\n")
        cause = "the file is cut short" if "EOF" in cause else f"{cause[:100]} {near.strip()!r}"
        raise CbsumError(f"{file.place}, line {number}: not valid JSON ({cause})") from None


def _strict_json(file: File) -> Iterator[Line]:
    """The text without what ijson refuses: Python's NaN, typed tabs, and a last comma."""
    number, rest = 0, ""
    for number, piece in file.pieces(_PIECE):
        text = rest + piece
        # A last comma waits for what follows it, and so does the end of a piece of a long line.
        before, comma, after = text.rpartition(",")
        waits = comma and len(after) < _PIECE and (after.isspace() or not text.endswith("\n"))
        text, rest = (before, comma + after) if waits else (text, "")
        yield Line(number, _mended(text))
    if number:
        yield Line(number, _mended(rest + "\n"))


def _mended(text: str) -> str:
    return _LAST_COMMA.sub("", _NOT_A_NUMBER.sub('":null', text.replace("\t", " ")))


def _unwrapped(whole: Record, known: Collection[str]) -> Iterator[Record]:
    """The records in a file's only object, which may be one itself."""
    place, fields = whole.place.removesuffix(", record 1"), whole.fields
    values = list(fields.values())
    columns = [value for name, value in fields.items() if name.strip().lower() in known]
    lists = [x for x in values if isinstance(x, list) and x and all(type(y) is dict for y in x)]
    rows: dict[Any, Any]
    if len(lists) == 1 and not any(isinstance(column, str) and " " in column for column in columns):
        rows = dict(enumerate(lists[0], 1))
    elif values and all(isinstance(value, dict) for value in values):
        # pandas writes columns by default, and a record for each id with orient="index".
        rows = {
            name: {"id": name, **row} if _has_no_id(row) else row for name, row in fields.items()
        }
        if columns:
            rows = {row: {name: fields[name].get(row) for name in fields} for row in columns[0]}
    elif len(values) > 1 and all(type(x) is list and len(x) == len(values[0]) > 1 for x in values):
        raise CbsumError(
            f"{place}: the lists {', '.join(fields)} may be columns or one record's sentences; "
            "save an array of records"
        )
    else:
        yield whole
        return
    for name, row in rows.items():
        yield Record(f"{place}, record {name}", row)


def _has_no_id(row: dict[str, Any]) -> bool:
    return not any(name.strip().lower() == "id" for name in row)


# The JSON files that this package writes. Each has a ``format_version``.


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
