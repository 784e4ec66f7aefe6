"""JSON that is not one record a line: an array of any size, or objects that span lines."""

import itertools
import re
from collections.abc import Collection, Iterator
from typing import Any

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.files import File
from fairseq_cbsum.io.jsonl import Record, as_record
from fairseq_cbsum.io.lines import Line, most_parts, too_large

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
