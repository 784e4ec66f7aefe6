"""CSV and TSV, as spreadsheets and scripts save them."""

import csv
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.files import File
from fairseq_cbsum.io.jsonl import Record
from fairseq_cbsum.io.lines import Line, as_one_record

SUFFIXES = (".csv", ".tsv", ".tab")

_DELIMITERS = ",\t;|"
_LINES_ABOVE_HEADER = 20
_LONGEST_NAME = 60
# A name in a header is short, where a clause of prose between commas is not.
_NAME = re.compile(r"(\S+( \S+){0,3})?")


class Header(NamedTuple):
    """The fields are in the order in which candidates are compared."""

    known: int
    named: int
    line: int
    delimiter: str
    names: list[str]


def looks_like_table(head: str, known: Collection[str]) -> bool:
    header = _find_header(head, known)
    return header is not None and header.known > 1 and all(map(_NAME.fullmatch, header.names))


def read_table(file: File, known: Collection[str]) -> Iterator[Record]:
    """``known`` are field names in lower case. They tell the header from a title above it."""
    head = file.head
    header, lines = (
        _find_header(head, known),
        (Line(n, x.rstrip("\r\n")) for n, x in file.pieces(file.limit + 3, _row_end(head))),
    )
    if header is None:
        if any(line.text.strip() for line in lines):
            raise CbsumError(f"{file.place}: found no header row that names the columns")
        return
    names = header.names
    for index, name in enumerate(names):
        if name.lower() in known and name in names[:index]:
            raise CbsumError(f'{file.place}, line {header.line}: two columns are named "{name}"')
    # The limit is one for the whole process, and the file's own is checked line by line.
    csv.field_size_limit(2**31 - 1)
    for line in itertools.islice(lines, header.line, None):
        place = f"{file.place}, line {line.number}"
        cells = _read_row(line, lines, header, place, file.limit)
        if not any(map(str.strip, cells)) or [cell.strip() for cell in cells] == names:
            continue
        if len(cells) < _width(names) or _width(cells) > len(names):
            raise CbsumError(
                f"{place}: the row has {len(cells)} cells, but the header on line {header.line} "
                f"has {len(names)}; a cell with {header.delimiter!r} or a newline needs quotes"
            )
        if any(cell.strip() for cell in cells[_width(names) :]):
            raise CbsumError(f"{place}: the row has a cell beyond the last named column")
        yield Record(place, {name: cell for name, cell in zip(names, cells, strict=False) if name})


def _find_header(head: str, known: Collection[str]) -> Header | None:
    """The row with the most known names, or else the first of the widest."""
    candidates = []
    lines = head.split(_row_end(head), _LINES_ABOVE_HEADER)
    for number, line in enumerate(lines[:_LINES_ABOVE_HEADER], 1):
        for delimiter in _DELIMITERS:
            try:
                row = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            except csv.Error:
                continue
            names = [name.strip() for name in row]
            if any(names) and max(map(len, names)) <= _LONGEST_NAME:
                hits = len({name.lower() for name in names} & {*known})
                named = sum(bool(name and _NAME.fullmatch(name)) for name in names)
                candidates.append(Header(hits, named, number, delimiter, names))
    if not any(header.known for header in candidates):
        return next((h for h in candidates if h.named > 1), next(iter(candidates), None))
    return max(candidates, key=lambda header: header[:2])


def _row_end(head: str) -> str:
    """Excel for the Mac ends a row with CR, but a line inside a cell with LF."""
    return "\r" if re.match(r"[^\r\n]*\r+[^\r\n]", head) else "\n"


def _read_row(
    first: Line, rest: Iterator[Line], header: Header, place: str, limit: int
) -> list[str]:
    if header.delimiter == "\t":
        # Many TSV files quote nothing, so that a cell may start with a quotation of its own.
        cells = first.text.split("\t")
        if len(cells) == len(header.names) and any(map(_starts_with_quotation, cells)):
            return cells
    texts = (f"{text}\n" for text in as_one_record(itertools.chain([first], rest), place, limit))
    try:
        return next(
            csv.reader(texts, delimiter=header.delimiter, skipinitialspace=True, strict=True)
        )
    except csv.Error as error:
        raise CbsumError(
            f"{place}: the row's quotes do not match ({error}); "
            "a quote inside a quoted cell is written twice"
        ) from None


def _starts_with_quotation(cell: str) -> bool:
    return cell.lstrip().startswith('"') and '"' in cell.lstrip()[1:].replace('""', "")[:-1]


def _width(cells: Sequence[str]) -> int:
    """The number of cells without the empty ones at the end."""
    return max((index for index, cell in enumerate(cells, 1) if cell.strip()), default=0)
