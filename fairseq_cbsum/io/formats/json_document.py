"""JSON that is not one record a line: an array of any size, or objects that span lines."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.files import File
from fairseq_cbsum.io.jsonl import DECODER, Record
from fairseq_cbsum.io.lines import decode_pieces, too_large

_PIECE = 1 << 16
_SPACE = re.compile(r"\s*")


def read_json(file: File, known: Collection[str]) -> Iterator[Record]:
    """``known`` are field names in lower case. They tell a record from an object of records."""
    text = _Text(file)
    first = True
    while start := text.look():
        if start == "[":
            yield from _array(text)
        elif first:
            record = text.record()
            yield from [record] if text.look() else _unwrapped(record, known)
        else:
            yield text.record()
        first = False


def _array(text: "_Text") -> Iterator[Record]:
    text.expect("[")
    while text.look() != "]":
        yield text.record()
        if text.look() != "]":
            text.expect(",")
    text.expect("]")


def _unwrapped(whole: Record, known: Collection[str]) -> Iterator[Record]:
    """The records in a file's only object, which may be one itself."""
    place, fields = whole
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


class _Text:
    """A window on the file, which holds little more than the record that is being read."""

    def __init__(self, file: File) -> None:
        self._file = file
        self._pieces = decode_pieces(file.stream, file.place, _PIECE)
        self._window, self._position = "", 0
        self._line = self._column = 1

    def look(self) -> str:
        """The next character after white space, or nothing at the end."""
        while True:
            self._advance(_SPACE.match(self._window, self._position).end())  # type: ignore[union-attr]
            if self._position < len(self._window) or not self._grow():
                return self._window[self._position : self._position + 1]

    def expect(self, character: str) -> None:
        if (found := self.look()) != character:
            raise self._invalid(f"expected {character!r}" if found else "the file is cut short")
        self._advance(self._position + 1)

    def record(self) -> Record:
        if (found := self.look()) != "{":
            raise self._invalid("expected a JSON object" if found else "the file is cut short")
        place = self._place()
        while True:
            try:
                fields, end = DECODER.raw_decode(self._window, self._position)
                break
            except json.JSONDecodeError as error:
                at_end = error.pos > len(self._window) - 16 or error.msg.startswith("Unterminated")
                if at_end and len(self._window) - self._position > self._file.limit:
                    raise too_large(place, self._file.limit) from None
                if not (at_end and self._grow()):
                    self._advance(error.pos)
                    raise self._invalid(error.msg) from None
            except (RecursionError, ValueError) as error:
                raise CbsumError(f"{place}: not readable as JSON ({error})") from None
        if end - self._position > self._file.limit:
            raise too_large(place, self._file.limit)
        self._advance(end)
        return Record(place, fields)

    def _grow(self) -> bool:
        """At least double the unread text, so that a long record is parsed only a few times."""
        pieces, wanted = [], max(_PIECE, len(self._window) - self._position)
        for _, piece in self._pieces:
            pieces.append(piece)
            if (wanted := wanted - len(piece)) <= 0:
                break
        if pieces:
            self._window, self._position = self._window[self._position :] + "".join(pieces), 0
        return bool(pieces)

    def _advance(self, end: int) -> None:
        last = self._window.rfind("\n", self._position, end)
        self._line += self._window.count("\n", self._position, end)
        self._column = end - last if last >= 0 else self._column + end - self._position
        self._position = end

    def _place(self) -> str:
        column = f", column {self._column}" if self._column > 1 else ""
        return f"{self._file.place}, line {self._line}{column}"

    def _invalid(self, cause: str) -> CbsumError:
        return CbsumError(f"{self._place()}: not valid JSON ({cause})")
