"""From the rows of a table to records, whether a CSV file or a workbook holds them."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.files import File
from fairseq_cbsum.io.formats.list_cells import parse_list
from fairseq_cbsum.io.jsonl import Record

# The header is looked for among this many rows, since a title may stand above it.
FIRST_ROWS = 20

_LONGEST_NAME = 60
# A name in a header is short, where a clause of prose between commas is not.
_NAME = re.compile(r"(\S+( \S+){0,3})?")
_PROSE = re.compile(r"[.!?。]\s*$|(\s\S+){4}")
_BARE_NAME = re.compile(r"([^\W\d]\w*([ .-]\w+){0,2})?")


class Row(NamedTuple):
    """The ``cells`` of the row at ``place``. A blank line has none."""

    place: str
    cells: list[str]


class Header(NamedTuple):
    """A row that may name the columns.

    Attributes:
        known: How many of its names are usual ones, or were given by the user.
        short: How many of its cells are short enough to be names.
        number: Its number from 1, or 0 if the table has no header.
        names: The columns' names. ``column 2`` stands for one that is missing.
    """

    known: int
    short: int
    number: int
    names: list[str]


def find_header(rows: Sequence[Sequence[str]], known: Collection[str]) -> Header | None:
    """The row with the most ``known`` names, or else the first one with several names.

    If no row has a known name and columns are asked for by number, only a first row of bare
    words above sentences is a header.
    """
    candidates = []
    for number, row in enumerate(rows, 1):
        names = [name.strip() for name in row]
        if any(names) and max(map(len, names)) <= _LONGEST_NAME:
            hits = {name.lower() for name in names} & {*known}
            # pandas names columns 0, 1 and so on. Elsewhere a number is data.
            is_numbered = number == 1 and "".join(names).isdecimal()
            hits = hits if is_numbered else {name for name in hits if not name.isdecimal()}
            short = sum(bool(name and _NAME.fullmatch(name)) for name in names)
            candidates.append(Header(len(hits), short, number, names))
    if any(header.known for header in candidates):
        return max(candidates, key=lambda header: header[:2])
    columns = len(next((row for row in rows if row), ()))
    if any(str(number + 1) in known for number in range(columns)):
        if candidates and candidates[0].number == 1 and _stands_above_prose(rows):
            return candidates[0]
        return Header(0, 0, 0, [""] * columns)
    return next((x for x in candidates if x.short > 1), next(iter(candidates), None))


def _stands_above_prose(rows: Sequence[Sequence[str]]) -> bool:
    first, *others = rows
    are_names = all(_BARE_NAME.fullmatch(cell.strip()) for cell in first)
    return are_names and any(_PROSE.search(cell) for row in others for cell in row)


def is_surely_header(header: Header) -> bool:
    """Whether ``header`` shows a file to be a table, whatever the file is called."""
    return header.known > 1 and all(map(_NAME.fullmatch, header.names))


def no_header(place: str) -> CbsumError:
    """The error for a table at ``place`` in which ``find_header`` finds nothing."""
    return CbsumError(
        f"{place}: found no header row that names the columns; without one, give their numbers, "
        "as in --article-field 1"
    )


def table_records(
    file: File, header: Header, rows: Iterable[Row], known: Collection[str]
) -> Iterator[Record]:
    """The records in the ``rows`` of ``file`` below its ``header``."""
    names = _distinct_names(file, header, known)
    notes = file.options.notes
    if header.number != 1:
        found = f"row {header.number} is the header" if header.number else "no row is a header"
        notes.add(f"{found}, and the records start with row {header.number + 1}", file.place)
    least = width(header.names) if header.number else len(names)
    for place, cells in _without_spacing(file, header, rows):
        if [cell.strip() for cell in cells] == header.names and any(header.names):
            notes.add("left out the rows that repeat the header", file.place)
            continue
        if len(cells) < least or width(cells) > least:
            problem = (
                f"the row has {len(cells)} cells, but the table has {least} named columns; "
                "a cell with the delimiter or a newline needs quotes"
            )
            # Only the first cell, which may be the id, is surely in its column.
            yield Record(place, {names[0]: cells[0]}, error=CbsumError(f"{place}: {problem}"))
            continue
        values = [cell if (items := parse_list(cell)) is None else items for cell in cells[:least]]
        if list in map(type, values):
            notes.add("cells such as ['a', 'b'] were read as lists", file.place)
        yield Record(place, dict(zip(names, values, strict=False)))


def _distinct_names(file: File, header: Header, known: Collection[str]) -> list[str]:
    names: dict[str, None] = {}
    for number, name in enumerate(header.names, 1):
        if name in names and name.lower() in known:
            raise CbsumError(f'{file.place}, row {header.number}: two columns are named "{name}"')
        while not name or name in names:
            name = f"{name} column {number}".strip()
        names[name] = None
    return list(names)


def _without_spacing(file: File, header: Header, rows: Iterable[Row]) -> Iterator[Row]:
    """An empty row keeps its position, unless it ends the table or the records have ids.

    A blank line is an empty row only in a table of one column.
    """
    columns, has_ids = len(header.names), "id" in map(str.lower, header.names)
    empty, first = 0, ""
    for row in rows:
        if any(map(str.strip, row.cells)) or (columns == 1 and row.cells == [""]):
            yield from (Row(first, [""] * columns) for _ in range(0 if has_ids else empty))
            if empty and has_ids:
                file.options.notes.add("left out the empty rows", file.place)
            empty = 0
            yield row
        elif len(row.cells) > 1 or columns == 1:
            empty, first = empty + 1, first if empty else row.place
    if empty and columns > 1:
        file.options.notes.add("left out the empty rows at the end", file.place)


def width(cells: Sequence[str]) -> int:
    """The number of cells without the empty ones at the end."""
    return max((index for index, cell in enumerate(cells, 1) if cell.strip()), default=0)
