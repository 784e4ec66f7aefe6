"""Tables: CSV, Excel, Parquet and Arrow. No row shifts, vanishes or merges with another.

Each reader takes the ``known`` names of fields, in lower case. They tell a header from a title.
"""

import contextlib
import csv
import json
import re
import warnings
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import IO, Any, NamedTuple
from uuid import UUID

from fairseq_cbsum.errors import CbsumError, check_limit
from fairseq_cbsum.io.fields import OTHER_NAMES, is_answer_like, is_id_like
from fairseq_cbsum.io.files import File, Line, as_one_record, too_large
from fairseq_cbsum.io.records import Record
from fairseq_cbsum.limits import MAX_HELD_BYTES, MAX_SHEET_ROWS

# The header is looked for among this many rows, since a title may stand above it.
FIRST_ROWS = 20
# A name in a header is short, where a clause of prose between commas is not.
COLUMN_NAME = re.compile(r"(\S+( \S+){0,3})?")
ARROW_FILE, ARROW_STREAM = b"ARROW1\0\0", b"\xff\xff\xff\xff"

_LONGEST_NAME = 60
_BARE_NAME = re.compile(r"([^\W\d]\w*([ .-]\w+){0,2})?")
_PROSE = re.compile(r"[.!?。]\s*$|(\s\S+){4}")
_WORDS_OF_PROSE = 6
# The csv module writes CR and NUL inside a cell that it cannot read again. No decoded text has
# halves of surrogate pairs, so these stand in for them.
_HIDE = str.maketrans("\r\0", "\ud80d\ud800")
_SHOW = str.maketrans("\ud80d\ud800", "\r\0")
_FORMULA = re.compile(r"=([A-Z][A-Z.]*\(|('[^']*'!|\w+!)?\$?[A-Z]{1,3}\$?\d)")
_LIST_START = re.compile(r"""\[\[?(?:['"]|\]\Z)""")
# The closing quote is optional so that an open string is passed over only once.
_STRING = re.compile(
    r"""(?:'([^'\\]*(?:\\.[^'\\]*)*)'?|"([^"\\]*(?:\\.[^"\\]*)*)"?)(\s*(?=['"]))?"""
)
_ESCAPE = re.compile(r"""\\(?:x[\da-f]{2}|u[\da-f]{4}|U[\da-f]{8}|[nrt\\'"])""")


class _Row(NamedTuple):
    place: str
    cells: list[str]  # none for a blank line


class _Header(NamedTuple):
    known: int  # how many of its names are
    short: int  # how many of its cells are short enough to be names
    number: int  # of its row from 1, or 0 if the table has no header
    names: list[str]


def read_delimited(file: File, known: Collection[str]) -> Iterator[Record]:
    """CSV and TSV, as spreadsheets and scripts save them."""
    # The limit is one for the whole process, and the file's own is checked line by line.
    csv.field_size_limit(2**31 - 1)
    # Excel for the Mac ends a row with CR, but a line inside a cell with LF.
    newline = "\r" if re.match(r"[^\r\n]*\r+[^\r\n]", file.head) else "\n"
    header, delimiter = _choose_delimiter(file, newline, known)
    lines = file.lines(newline, exact=True)
    if header:
        starts = islice(lines, header.number, None)
        rows = (row for x in starts for row in _read_row(file, x, lines, delimiter, header))
        yield from _records(file, header, rows, known)
    elif any(line.text.strip() for line in lines):
        raise _no_header(file)


def read_excel(file: File, known: Collection[str]) -> Iterator[Record]:
    """The sheets that have the same fields as the one with the most ``known`` names."""
    from openpyxl import load_workbook

    # They are about styles and other parts that are not read.
    warnings.filterwarnings("ignore", module="openpyxl")
    with file.seekable() as source:
        size = sum(part.file_size for part in zipfile.ZipFile(source).infolist())
        check_limit(file.place, size, MAX_HELD_BYTES, "unpacked bytes", "save it as CSV")
        results = load_workbook(source, read_only=True, data_only=True, keep_links=False)
        typed = load_workbook(source, read_only=True, keep_links=False)
        sheets = {x.title: _sheet_rows(file, x, typed[x.title]) for x in results.worksheets}
        tops = {title: list(islice(rows, FIRST_ROWS)) for title, rows in sheets.items()}
        for title, header in _choose_sheets(file, tops, known).items():
            rows = chain(tops[title][header.number :], sheets[title])
            # A row is stored without the empty cells at its end, and a cell beyond the header is
            # a remark beside the table.
            full = (_Row(at, cells and _fitted(cells, len(header.names))) for at, cells in rows)
            for record in _records(file, header, full, known):
                yield record._replace(sheet=title)


def read_arrow(file: File, known: Collection[str]) -> Iterator[Record]:
    """Parquet and Arrow. Columns such as images are None, unless they have ``known`` names."""
    with file.seekable() as source:
        names, batches = _open_arrow(file, source, known)
        for number, row in enumerate(chain.from_iterable(map(_arrow_rows, batches)), 1):
            place = f"{file.place}, row {number}"
            if _size(row) > file.limit:
                raise too_large(place, file.limit)
            yield Record(place, {name: _decoded(place, name, row.get(name)) for name in names})


def parse_list(cell: str) -> list[Any] | None:
    """The texts, or lists of texts, in a ``cell`` with Python's, NumPy's or JSON's list."""
    if not (_LIST_START.match(cell) and cell.endswith("]")):
        return None
    for spelled_as_json in (cell, _STRING.sub(_json_string, cell)):
        with contextlib.suppress(ValueError, RecursionError):
            items: list[Any] = json.loads(spelled_as_json)
            texts = (x for item in items for x in (item if isinstance(item, list) else [item]))
            return items if all(isinstance(text, str) for text in texts) else None
    return None


def _json_string(match: re.Match[str]) -> str:
    text = _ESCAPE.sub(lambda x: x[0].encode().decode("unicode_escape"), match[1] or match[2] or "")
    # NumPy writes no commas.
    return json.dumps(text) + ("," if match[3] else "")


def _find_header(rows: Sequence[Sequence[str]], known: Collection[str]) -> _Header | None:
    """The row with the most ``known`` names, or else the first one with several names.

    If no row has a known name and columns are asked for by number, only a first row of bare
    words above sentences is a header.
    """
    candidates = []
    for number, row in enumerate(rows, 1):
        names = [name.strip() for name in row]
        if any(names) and max(map(len, names)) <= _LONGEST_NAME:
            # pandas names columns 0, 1 and so on. Elsewhere a number is data.
            is_numbered = number == 1 and "".join(names).isdecimal()
            hits = {x.lower() for x in names if is_numbered or not x.isdecimal()} & {*known}
            short = sum(bool(name and COLUMN_NAME.fullmatch(name)) for name in names)
            candidates.append(_Header(len(hits), short, number, names))
    if any(header.known for header in candidates):
        return max(candidates, key=lambda header: (header.known, header.short))
    columns = len(next(filter(None, rows), ()))
    if not any(str(number + 1) in known for number in range(columns)):
        return next((x for x in candidates if x.short > 1), candidates[0] if candidates else None)
    are_names = any(rows[0]) and all(_BARE_NAME.fullmatch(cell.strip()) for cell in rows[0])
    if are_names and candidates and any(map(_PROSE.search, chain(*rows[1:]))):
        return candidates[0]
    return _Header(0, 0, 0, [""] * columns)


def _no_header(file: File) -> CbsumError:
    return CbsumError(
        f"{file.place}: found no header row that names the columns; without one, give their "
        "numbers, as in --article-field 1"
    )


def _records(
    file: File, header: _Header, rows: Iterable[_Row], known: Collection[str]
) -> Iterator[Record]:
    """The records in the ``rows`` below the ``header``."""
    names: dict[str, None] = {}
    for number, name in enumerate(header.names, 1):
        if name in names and name.lower() in known:
            raise CbsumError(f'{file.place}, row {header.number}: two columns are named "{name}"')
        while not name or name in names:
            name = f"{name} column {number}".strip()
        names[name] = None
    if header.number != 1:
        file.note(f"row {header.number} is the header" if header.number else "no row is a header")
    width = _width(header.names) if header.number else len(names)
    for place, cells in _without_spacing(file, header, rows):
        if [cell.strip() for cell in cells] == header.names and any(header.names):
            file.note("left out the rows that repeat the header")
        elif len(cells) < width or _width(cells) > width:
            error = CbsumError(
                f"{place}: the row has {len(cells)} cells, but the table has {width} named "
                "columns; a cell with the delimiter or a newline needs quotes"
            )
            # Only the first cell, which may be the id, is surely in its column.
            yield Record(place, dict(zip(names, cells[:1], strict=False)), error=error)
        else:
            fields: dict[str, Any] = dict(zip(names, cells[:width], strict=False))
            for name, items in zip(fields, map(parse_list, cells), strict=False):
                if items is not None:
                    fields[name] = items
                    file.note("cells such as ['a', 'b'] were read as lists")
            yield Record(place, fields)


def _without_spacing(file: File, header: _Header, rows: Iterable[_Row]) -> Iterator[_Row]:
    """An empty row keeps its position, unless it ends the table or the records have ids.

    A blank line is an empty row only in a table of one column.
    """
    columns, has_ids = len(header.names), "id" in map(str.lower, header.names)
    empty, first = 0, ""
    for row in rows:
        if any(map(str.strip, row.cells)) or (columns == 1 and row.cells == [""]):
            if not has_ids:
                yield from (_Row(first, [""] * columns) for _ in range(empty))
            elif empty:
                file.note("left out the empty rows")
            empty = 0
            yield row
        elif len(row.cells) > 1 or columns == 1:
            first = first if empty else row.place
            empty += 1
    if empty and columns > 1:
        file.note("left out the empty rows at the end")


def _width(cells: Sequence[str]) -> int:
    """The number of cells without the empty ones at the end."""
    return max((number for number, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _choose_delimiter(
    file: File, newline: str, known: Collection[str]
) -> tuple[_Header | None, str]:
    """The header, and the delimiter that gives the most known names and the most even rows."""
    lines = [line.rstrip("\r") for line in file.head.split(newline, FIRST_ROWS)[:FIRST_ROWS]]
    best: tuple[int, ...] = ()
    chosen: tuple[_Header | None, str] = None, ","
    for delimiter in file.options.delimiter or ("\t,;|" if file.suffix == ".tsv" else ",\t;|"):
        # A title may have a quote that is never closed, so each line is parsed by itself.
        header = _find_header([next(_sound_rows([x], delimiter), []) for x in lines], known)
        if not header:
            continue
        rows = _sound_rows(lines[header.number :], delimiter, strict=header.number > 0)
        widths = [len(row) for row in rows if row]
        if not header.number:
            header = header._replace(names=[""] * widths[0])
        is_even, is_split = set(widths) == {len(header.names)}, len(header.names) > 1
        rank = (header.known, not header.number, is_even and is_split, is_even, header.short)
        if rank > best:
            best, chosen = rank, (header, delimiter)
    return chosen


def _sound_rows(lines: list[str], delimiter: str, strict: bool = False) -> Iterator[list[str]]:
    """The rows before the first one that cannot be parsed."""
    with contextlib.suppress(csv.Error):
        yield from _parsed(lines, delimiter, strict)


def _parsed(lines: Iterable[str], delimiter: str, strict: bool) -> Iterator[list[str]]:
    texts = (f"{x.translate(_HIDE)}\n" if "\r" in x or "\0" in x else f"{x}\n" for x in lines)
    return csv.reader(texts, delimiter=delimiter, skipinitialspace=delimiter != " ", strict=strict)


def _read_row(
    file: File, first: Line, rest: Iterator[Line], delimiter: str, header: _Header
) -> list[_Row]:
    """The row that starts with the line ``first``, or the rows that a stray quote would join."""
    place, width = f"{file.place}, line {first.number}", len(header.names)
    lines: list[str] = []

    def source() -> Iterator[str]:
        for text in as_one_record(chain([first], rest), place, file.limit):
            lines.append(text)
            yield text

    try:
        cells = next(_parsed(source(), delimiter, strict=True))
    except csv.Error as error:
        # Many TSV files quote nothing, so that a cell may start with a quotation of its own.
        if delimiter == "\t" and len(lines) == 1 and first.text.count("\t") == width - 1:
            return [_Row(place, first.text.split("\t"))]
        raise CbsumError(
            f"{place}: the row's quotes do not match ({error}); "
            "a quote inside a quoted cell is written twice"
        ) from None
    filled = [line for line in lines if line.strip()]
    look_whole = (
        len(filled) > 1 and width > 1 and {x.count(delimiter) for x in filled} == {width - 1}
    )
    if look_whole and _hides_a_delimiter(file, header, cells, delimiter):
        # No cell of prose has just the right number of tabs on each of its lines.
        if delimiter == "\t" and all(len(line.split()) >= _WORDS_OF_PROSE for line in lines):
            return [_Row(place, line.split("\t")) for line in lines]
        raise CbsumError(
            f"{place}: a quote opens a cell that runs over {len(lines):,} lines, though each looks "
            'like a whole row; put that cell in quotes, and write its own quote as ""'
        )
    if any("\r" in line or "\0" in line for line in lines):
        cells = [cell.translate(_SHOW) for cell in cells]
    # A line of spaces is as blank as an empty one.
    return [_Row(place, cells if first.text.strip(" ") else [])]


def _hides_a_delimiter(file: File, header: _Header, cells: list[str], delimiter: str) -> bool:
    """Whether one of the ``cells`` spans lines, and has a ``delimiter`` that is no punctuation."""
    quoted = "\n".join(cell for cell in cells if "\n" in cell)
    # Someone who types the header as "article, summary" types the rows in that way too.
    if delimiter == "\t" or (header.number and f"{delimiter} ".join(header.names) in file.head):
        return delimiter in quoted
    # In prose, a comma or a semicolon has a space after it or groups a number's digits.
    in_prose = rf"""{re.escape(delimiter)}(?:[\s"'”’]|\Z|(?<=\d.)\d{{3}}(?!\d))"""
    return delimiter in re.sub(in_prose, "", quoted)


def _choose_sheets(
    file: File, tops: dict[str, list[_Row]], known: Collection[str]
) -> dict[str, _Header]:
    headers = {}
    for title, top in tops.items():
        rows = [row.cells for row in top]
        header = _find_header(rows, known)
        if header:
            width = _width(header.names) if header.number else max(map(len, rows))
            headers[title] = header._replace(names=_fitted(header.names, width))
    if not headers:
        raise _no_header(file)

    def fields(header: _Header) -> set[str]:
        names = {name.lower() for name in header.names}
        return names.intersection(known) - OTHER_NAMES or names

    wanted = fields(max(headers.values(), key=lambda header: header.known))
    chosen = {title: header for title, header in headers.items() if fields(header) == wanted}
    if len(tops) > 1:
        read = ", ".join(f'"{title}"' for title in chosen)
        others = ", ".join(f'"{title}"' for title in tops if title not in chosen)
        left_out = f", and left out {others} for lack of the same fields" if others else ""
        file.note(f"of its {len(tops)} sheets, read {read}{left_out}")
    return chosen


def _fitted(cells: list[str], width: int) -> list[str]:
    return (cells + [""] * width)[:width]


def _sheet_rows(file: File, results: Any, typed: Any) -> Iterator[_Row]:
    # Some programs store a wrong size of the sheet.
    results.reset_dimensions()
    typed.reset_dimensions()
    rows = zip(results.iter_rows(), typed.iter_rows(values_only=True), strict=True)
    for number, row in enumerate(rows, 1):
        place = f'{file.place}, sheet "{results.title}", row {number}'
        check_limit(place, number, MAX_SHEET_ROWS, "rows")
        cells = [_cell_text(file, cell, formula) for cell, formula in zip(*row, strict=True)]
        if _size(cells) > file.limit:
            raise too_large(place, file.limit)
        yield _Row(place, cells)


def _cell_text(file: File, cell: Any, formula: object) -> str:
    from openpyxl.utils.escape import unescape

    if cell.data_type == "e" or (cell.value is None and _FORMULA.match(str(formula))):
        file.note("errors such as #N/A and formulas without a result were read as empty cells")
        return ""
    # pandas stores a text such as "= 5" as a formula too.
    value = formula if cell.value is None else cell.value
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text: str = unescape("" if value is None else str(value))
    # Each _xHHHH_ is a unit of UTF-16, so an emoji takes two.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _open_arrow(
    file: File, source: IO[bytes], known: Collection[str]
) -> tuple[list[str], Iterator[Any]]:
    """The names of all columns, and the batches of rows with those that may be wanted."""
    from pyarrow import ipc, parquet

    if file.start.startswith(ARROW_STREAM):
        reader = batches = ipc.open_stream(source)
    elif file.start.startswith(ARROW_FILE):
        reader = ipc.open_file(source)
        batches = map(reader.get_batch, range(reader.num_record_batches))
    else:
        table = parquet.ParquetFile(source)
        columns = _wanted(file, table.schema_arrow, known)
        _check_row_groups(file, table.metadata, columns)
        return table.schema_arrow.names, table.iter_batches(64, columns=columns, use_threads=False)
    columns = _wanted(file, reader.schema, known)
    return reader.schema.names, (batch.select(columns) for batch in batches)


def _wanted(file: File, schema: Any, known: Collection[str]) -> list[str]:
    """The columns of text or numbers, and those that have a known name or number."""
    from pyarrow import types

    asked_for = {name.partition(".")[0] for name in known} | {*known}
    columns = []
    for number, column in enumerate(schema, 1):
        name, kind = column.name, column.type
        if schema.names.count(name) > 1:
            raise CbsumError(f'{file.place}: two columns are named "{name}"')
        is_named = asked_for & {name.strip().lower(), str(number)} or is_id_like(name)
        is_text = "string" in str(kind) or types.is_struct(kind) or is_answer_like(name)
        is_number = types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)
        if is_named or is_number or (is_text and "binary" not in str(kind)):
            columns.append(name)
    return columns or schema.names[:1]


def _check_row_groups(file: File, metadata: Any, columns: list[str]) -> None:
    """Refuse a huge row before it is decompressed, where the index already shows that."""
    for index in range(metadata.num_row_groups):
        group = metadata.row_group(index)
        chunks = map(group.column, range(group.num_columns))
        wanted = (x for x in chunks if x.path_in_schema.split(".")[0] in columns)
        size = sum(chunk.total_uncompressed_size for chunk in wanted)
        # A character has up to four bytes, and pages have headers.
        if size > 4 * file.limit * group.num_rows + (1 << 16):
            raise too_large(f"{file.place}, row group {index + 1}", file.limit)


def _arrow_rows(batch: Any) -> Iterator[dict[str, Any]]:
    batch.validate(full=True)
    for start in range(0, len(batch), 64):
        yield from batch.slice(start, 64).to_pylist()


def _size(value: object) -> int:
    if isinstance(value, list | dict):
        return sum(map(_size, value.values() if isinstance(value, dict) else value))
    return len(value) if isinstance(value, str | bytes) else 0


def _decoded(place: str, name: str, value: object) -> object:
    if not isinstance(value, bytes):
        return str(value) if isinstance(value, UUID) else value
    try:
        return value.decode()
    except UnicodeDecodeError:
        if is_id_like(name):
            return value.hex()
        raise CbsumError(f'{place}: "{name}" holds bytes that are not UTF-8') from None
