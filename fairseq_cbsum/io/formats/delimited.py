"""CSV and TSV, as spreadsheets and scripts save them."""

import contextlib
import csv
import itertools
import re
from collections.abc import Collection, Iterable, Iterator

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.files import File
from fairseq_cbsum.io.formats import table
from fairseq_cbsum.io.jsonl import Record
from fairseq_cbsum.io.lines import Line, as_one_record

SUFFIXES = (".csv", ".tsv", ".tab")

_WORDS_OF_PROSE = 6

# The csv module writes CR and NUL inside a cell that it cannot read again. No decoded text has
# halves of surrogate pairs, so these stand in for them.
_HIDE = str.maketrans("\r\0", "\ud80d\ud800")
_SHOW = str.maketrans("\ud80d\ud800", "\r\0")


def looks_like_table(file: File, known: Collection[str]) -> bool:
    """Whether ``file`` starts with a header that has several of the ``known`` names."""
    header, _ = _choose_header(file, known)
    return header is not None and table.is_surely_header(header)


def read_delimited(file: File, known: Collection[str]) -> Iterator[Record]:
    """``known`` are field names in lower case. They tell the header from a title above it."""
    # The limit is one for the whole process, and the file's own is checked line by line.
    csv.field_size_limit(2**31 - 1)
    header, delimiter = _choose_header(file, known)
    pieces = file.pieces(file.limit + 3, _row_end(file.head))
    lines = (Line(number, text.rstrip("\r\n")) for number, text in pieces)
    if header is None:
        if any(line.text.strip() for line in lines):
            raise table.no_header(file.place)
        return
    # Someone who types the header as "article, summary" types the rows in that way too.
    is_spaced = header.number > 0 and f"{delimiter} ".join(header.names) in file.head
    rows = itertools.chain.from_iterable(
        _read_rows(file, first, lines, delimiter, len(header.names), is_spaced)
        for first in itertools.islice(lines, header.number, None)
    )
    yield from table.table_records(file, header, rows, known)


def _choose_header(file: File, known: Collection[str]) -> tuple[table.Header | None, str]:
    """The header, and the delimiter that gives the most known names and the most even rows."""
    lines = file.head.split(_row_end(file.head), table.FIRST_ROWS)[: table.FIRST_ROWS]
    lines = [line.rstrip("\r") for line in lines]
    best: tuple[int, ...] = ()
    chosen: tuple[table.Header | None, str] = None, ","
    for delimiter in file.options.delimiter or ("\t,;|" if file.suffix == ".tsv" else ",\t;|"):
        # A title may have a quote that is never closed, so each line is parsed by itself.
        rows = [next(_rows([line], delimiter), []) for line in lines]
        if header := table.find_header(rows, known):
            if not header.number:
                first = next(filter(None, _rows(lines, delimiter)), [""])
                header = header._replace(names=[""] * len(first))
            widths = {len(row) for row in _rows(lines[header.number :], delimiter, True) if row}
            is_even = widths == {len(header.names)}
            is_split = len(header.names) > 1
            merit = (header.known, not header.number, is_even and is_split, is_even, header.short)
            if merit > best:
                best, chosen = merit, (header, delimiter)
    return chosen


def _rows(lines: Iterable[str], delimiter: str, strict: bool = False) -> Iterator[list[str]]:
    """The rows before the first one that cannot be parsed."""
    with contextlib.suppress(csv.Error):
        yield from _csv_reader(lines, delimiter, strict)


def _csv_reader(lines: Iterable[str], delimiter: str, strict: bool) -> Iterator[list[str]]:
    texts = (f"{x.translate(_HIDE)}\n" if "\r" in x or "\0" in x else f"{x}\n" for x in lines)
    return csv.reader(texts, delimiter=delimiter, skipinitialspace=delimiter != " ", strict=strict)


def _row_end(head: str) -> str:
    """Excel for the Mac ends a row with CR, but a line inside a cell with LF."""
    return "\r" if re.match(r"[^\r\n]*\r+[^\r\n]", head) else "\n"


def _read_rows(
    file: File, first: Line, rest: Iterator[Line], delimiter: str, width: int, is_spaced: bool
) -> list[table.Row]:
    """The row that starts with the line ``first``, or the rows that a stray quote would join."""
    place = f"{file.place}, line {first.number}"
    lines: list[str] = []

    def source() -> Iterator[str]:
        for text in as_one_record(itertools.chain([first], rest), place, file.limit):
            lines.append(text)
            yield text

    try:
        cells = next(_csv_reader(source(), delimiter, strict=True))
    except csv.Error as error:
        # Many TSV files quote nothing, so that a cell may start with a quotation of its own.
        if delimiter == "\t" and len(lines) == 1 and first.text.count("\t") == width - 1:
            return [table.Row(place, first.text.split("\t"))]
        raise CbsumError(
            f"{place}: the row's quotes do not match ({error}); "
            "a quote inside a quoted cell is written twice"
        ) from None
    if len(lines) > 1 and _are_whole_rows(lines, cells, delimiter, width, is_spaced):
        # No cell of prose has just the right number of tabs on each of its lines.
        if delimiter == "\t" and all(len(line.split()) >= _WORDS_OF_PROSE for line in lines):
            return [table.Row(place, line.split("\t")) for line in lines]
        raise CbsumError(
            f"{place}: a quote opens a cell that runs over {len(lines):,} lines, though each looks "
            'like a whole row; put that cell in quotes, and write its own quote as ""'
        )
    if any("\r" in line or "\0" in line for line in lines):
        cells = [cell.translate(_SHOW) for cell in cells]
    # A line of spaces is as blank as an empty one.
    return [table.Row(place, cells if first.text.strip(" ") else [])]


def _are_whole_rows(
    lines: list[str], cells: list[str], delimiter: str, width: int, is_spaced: bool
) -> bool:
    """Whether the ``lines`` that gave one row's ``cells`` would each be a row, but for a quote."""
    filled = [line for line in lines if line.strip()]
    if len(filled) < 2 or width < 2 or any(line.count(delimiter) != width - 1 for line in filled):
        return False
    # In prose, a comma or a semicolon has a space after it or groups a number's digits.
    quoted = "\n".join(cell for cell in cells if "\n" in cell)
    in_prose = rf"""{re.escape(delimiter)}(?:[\s"'”’]|\Z|(?<=\d.)\d{{3}}(?!\d))"""
    return delimiter in (quoted if delimiter == "\t" or is_spaced else re.sub(in_prose, "", quoted))
