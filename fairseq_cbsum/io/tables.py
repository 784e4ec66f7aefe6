"""From the rows of a table to records, whether a CSV file or a workbook holds them."""

import contextlib
import csv
import itertools
import json
import re
import warnings
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import IO, Any, NamedTuple
from uuid import UUID

from fairseq_cbsum.errors import CbsumError, check_limit
from fairseq_cbsum.io.fields import OTHER_NAMES, is_id_like
from fairseq_cbsum.io.files import File
from fairseq_cbsum.io.lines import DAMAGE, Line, as_one_record, damaged, too_large
from fairseq_cbsum.io.records import Record

# Lists of texts, as pandas writes them into the cells of a table.


_START = re.compile(r"""\[\[?(?:['"]|\]\Z)""")
# The closing quote is optional so that an open string is passed over only once.
_STRING = re.compile(
    r"""(?:'([^'\\]*(?:\\.[^'\\]*)*)'?|"([^"\\]*(?:\\.[^"\\]*)*)"?)(\s*(?=['"]))?"""
)
_ESCAPE = re.compile(r"""\\(?:x[\da-f]{2}|u[\da-f]{4}|U[\da-f]{8}|[nrt\\'"])""")


def parse_list(cell: str) -> list[Any] | None:
    """The texts, or lists of texts, in a ``cell`` with Python's, NumPy's or JSON's list."""
    if not (_START.match(cell) and cell.endswith("]")):
        return None
    for spelled_as_json in (str, lambda text: _STRING.sub(_json_string, text)):
        with contextlib.suppress(ValueError, RecursionError):
            items: list[Any] = json.loads(spelled_as_json(cell))
            texts = (x for item in items for x in (item if isinstance(item, list) else [item]))
            return items if all(isinstance(text, str) for text in texts) else None
    return None


def _json_string(match: re.Match[str]) -> str:
    text = _ESCAPE.sub(lambda x: x[0].encode().decode("unicode_escape"), match[1] or match[2] or "")
    # NumPy writes no commas.
    return json.dumps(text) + ("," if match[3] else "")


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
    least = row_width(header.names) if header.number else len(names)
    for place, cells in _without_spacing(file, header, rows):
        if [cell.strip() for cell in cells] == header.names and any(header.names):
            notes.add("left out the rows that repeat the header", file.place)
            continue
        if len(cells) < least or row_width(cells) > least:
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


def row_width(cells: Sequence[str]) -> int:
    """The number of cells without the empty ones at the end."""
    return max((index for index, cell in enumerate(cells, 1) if cell.strip()), default=0)


# CSV and TSV, as spreadsheets and scripts save them.


DELIMITED_SUFFIXES = (".csv", ".tsv", ".tab")

_WORDS_OF_PROSE = 6

# The csv module writes CR and NUL inside a cell that it cannot read again. No decoded text has
# halves of surrogate pairs, so these stand in for them.
_HIDE = str.maketrans("\r\0", "\ud80d\ud800")
_SHOW = str.maketrans("\ud80d\ud800", "\r\0")


def looks_like_table(file: File, known: Collection[str]) -> bool:
    """Whether ``file`` starts with a header that has several of the ``known`` names."""
    header, _ = _choose_header(file, known)
    return header is not None and is_surely_header(header)


def read_delimited(file: File, known: Collection[str]) -> Iterator[Record]:
    """``known`` are field names in lower case. They tell the header from a title above it."""
    # The limit is one for the whole process, and the file's own is checked line by line.
    csv.field_size_limit(2**31 - 1)
    header, delimiter = _choose_header(file, known)
    pieces = file.pieces(file.limit + 3, _row_end(file.head))
    lines = (Line(number, text.rstrip("\r\n")) for number, text in pieces)
    if header is None:
        if any(line.text.strip() for line in lines):
            raise no_header(file.place)
        return
    # Someone who types the header as "article, summary" types the rows in that way too.
    is_spaced = header.number > 0 and f"{delimiter} ".join(header.names) in file.head
    rows = itertools.chain.from_iterable(
        _read_rows(file, first, lines, delimiter, len(header.names), is_spaced)
        for first in itertools.islice(lines, header.number, None)
    )
    yield from table_records(file, header, rows, known)


def _choose_header(file: File, known: Collection[str]) -> tuple[Header | None, str]:
    """The header, and the delimiter that gives the most known names and the most even rows."""
    lines = file.head.split(_row_end(file.head), FIRST_ROWS)[:FIRST_ROWS]
    lines = [line.rstrip("\r") for line in lines]
    best: tuple[int, ...] = ()
    chosen: tuple[Header | None, str] = None, ","
    for delimiter in file.options.delimiter or ("\t,;|" if file.suffix == ".tsv" else ",\t;|"):
        # A title may have a quote that is never closed, so each line is parsed by itself.
        rows = [next(_rows([line], delimiter), []) for line in lines]
        if header := find_header(rows, known):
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
) -> list[Row]:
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
            return [Row(place, first.text.split("\t"))]
        raise CbsumError(
            f"{place}: the row's quotes do not match ({error}); "
            "a quote inside a quoted cell is written twice"
        ) from None
    if len(lines) > 1 and _are_whole_rows(lines, cells, delimiter, width, is_spaced):
        # No cell of prose has just the right number of tabs on each of its lines.
        if delimiter == "\t" and all(len(line.split()) >= _WORDS_OF_PROSE for line in lines):
            return [Row(place, line.split("\t")) for line in lines]
        raise CbsumError(
            f"{place}: a quote opens a cell that runs over {len(lines):,} lines, though each looks "
            'like a whole row; put that cell in quotes, and write its own quote as ""'
        )
    if any("\r" in line or "\0" in line for line in lines):
        cells = [cell.translate(_SHOW) for cell in cells]
    # A line of spaces is as blank as an empty one.
    return [Row(place, cells if first.text.strip(" ") else [])]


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


# Excel's ``.xlsx``, through openpyxl.


EXCEL_SUFFIXES = (".xlsx", ".xlsm")

# openpyxl holds all of a workbook's strings in memory.
_MOST_BYTES = 500_000_000
_MOST_ROWS = 1 << 20  # Excel's own limit
_FORMULA = re.compile(r"=([A-Z][A-Z.]*\(|('[^']*'!|\w+!)?\$?[A-Z]{1,3}\$?\d)")


def read_excel(file: File, known: Collection[str]) -> Iterator[Record]:
    """The records of the sheets whose headers have the most of the ``known`` names."""
    try:
        from openpyxl import load_workbook
    except ImportError:
        raise CbsumError(f"{file.place}: Excel's files need: pip install openpyxl") from None
    with file.seekable() as source:
        with _named_errors(file.place):
            size = sum(part.file_size for part in zipfile.ZipFile(source).infolist())
            check_limit(file.place, size, _MOST_BYTES, "unpacked bytes", "save it as CSV")
            values = load_workbook(source, read_only=True, data_only=True, keep_links=False)
            typed = load_workbook(source, read_only=True, keep_links=False)
        with closing(values), closing(typed):
            sheets = list(zip(values.worksheets, typed.worksheets, strict=True))
            for sheet, header in _choose_sheets(file, sheets, known):
                rows = itertools.islice(_excel_rows(file, *sheet), header.number, None)
                # A row is stored without the empty cells at its end, and a cell beyond the
                # header is a remark beside the table.
                width = len(header.names)
                full = (Row(at, x and (x + [""] * width)[:width]) for at, x in rows)
                for record in table_records(file, header, full, known):
                    yield record._replace(sheet=sheet[0].title)


def _choose_sheets(
    file: File, sheets: list[tuple[Any, Any]], known: Collection[str]
) -> list[tuple[tuple[Any, Any], Header]]:
    found = []
    for sheet in sheets:
        first = [row.cells for row in itertools.islice(_excel_rows(file, *sheet), FIRST_ROWS)]
        if header := find_header(first, known):
            width = row_width(header.names) if header.number else max(map(len, first))
            found.append((sheet, header._replace(names=(header.names + [""] * width)[:width])))
    if not found:
        raise no_header(file.place)
    roles = {*known} - OTHER_NAMES

    def fields(header: Header) -> set[str]:
        names = {name.lower() for name in header.names}
        return names & roles or names

    best = max((header for _, header in found), key=lambda header: header.known)
    chosen = [(sheet, header) for sheet, header in found if fields(header) == fields(best)]
    titles = [sheet[0].title for sheet, _ in chosen]
    if len(sheets) > 1:
        read = ", ".join(f'"{title}"' for title in titles)
        others = ", ".join(f'"{x.title}"' for x, _ in sheets if x.title not in titles)
        left_out = f", and left out {others} for lack of the same fields" if others else ""
        file.options.notes.add(f"of its {len(sheets)} sheets, read {read}{left_out}", file.place)
    return chosen


def _excel_rows(file: File, values: Any, typed: Any) -> Iterator[Row]:
    # Some programs store a wrong size of the sheet.
    values.reset_dimensions()
    typed.reset_dimensions()
    rows = zip(values.iter_rows(), typed.iter_rows(values_only=True), strict=True)
    for number in itertools.count(1):
        place = f'{file.place}, sheet "{values.title}", row {number}'
        with _named_errors(place):
            if (row := next(rows, None)) is None:
                return
        texts = [_text(cell, formula) for cell, formula in zip(*row, strict=True)]
        if None in texts:
            message = "errors such as #N/A and formulas without a result were read as empty cells"
            file.options.notes.add(message, file.place)
        cells = [text or "" for text in texts]
        if number > _MOST_ROWS:
            raise CbsumError(f"{place}: is past the last row that Excel has")
        if sum(map(len, cells)) > file.limit:
            raise too_large(place, file.limit)
        yield Row(place, cells)


def _text(cell: Any, formula: object) -> str | None:
    """None for a cell without a result. pandas stores a text such as "= 5" as a formula too."""
    from openpyxl.utils.escape import unescape

    if cell.data_type == "e" or (cell.value is None and _FORMULA.match(str(formula))):
        return None
    value = formula if cell.value is None else cell.value
    if value is None:
        return ""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    # Each _xHHHH_ is a unit of UTF-16, so an emoji takes two.
    return str(unescape(str(value)).encode("utf-16", "surrogatepass").decode("utf-16", "replace"))


@contextmanager
def _named_errors(place: str) -> Iterator[None]:
    with warnings.catch_warnings():
        # They are about styles and other parts that are not read.
        warnings.simplefilter("ignore")
        try:
            yield
        except CbsumError:
            raise
        # openpyxl has no error of its own for a broken file.
        except Exception as error:
            raise damaged(place, error) from error


# Parquet, and the Arrow files of Hugging Face's ``save_to_disk``, through pyarrow.


ARROW_SUFFIXES = (".parquet", ".arrow", ".feather")

_PARQUET, _ARROW_FILE, _ARROW_STREAM = b"PAR1\x15", b"ARROW1\0\0", b"\xff\xff\xff\xff"
_ROWS_AT_A_TIME = 64


def looks_like_arrow(head: bytes) -> bool:
    """Whether a file that starts with ``head`` is Parquet or Arrow."""
    return head.startswith((_PARQUET, _ARROW_FILE, _ARROW_STREAM))


def is_dataset_metadata(file: File) -> bool:
    """Whether ``file`` is one that Hugging Face keeps beside the records in a saved folder."""
    if file.name == "dataset_dict.json":
        folder = file.place.removesuffix(file.name).rstrip("/: ")
        raise CbsumError(f"{folder}: holds several splits; give one folder, such as {folder}/train")
    return (
        file.name in ("dataset_info.json", "dataset_infos.json")
        or (file.name == "state.json" and '"_data_files"' in file.head)
        or (file.name.startswith("cache-") and file.suffix == ".arrow")
    )


def read_arrow(file: File, known: Collection[str]) -> Iterator[Record]:
    """Columns such as images and vectors are None, unless they have ``known`` names."""
    try:
        from pyarrow import ArrowException
    except ImportError:
        raise CbsumError(f"{file.place}: Parquet and Arrow need: pip install pyarrow") from None
    place = f"{file.place}, at its end"
    try:
        with file.seekable() as source:
            schema, batches = _open(file, source, known)
            blank = dict.fromkeys(schema.names)
            number = 1
            place = f"{file.place}, row {number}"
            for batch in batches:
                batch.validate(full=True)
                for start in range(0, len(batch), _ROWS_AT_A_TIME):
                    for row in batch.slice(start, _ROWS_AT_A_TIME).to_pylist():
                        if _size(row) > file.limit:
                            raise too_large(place, file.limit)
                        yield Record(place, blank | {x: _arrow_text(place, x, row[x]) for x in row})
                        number += 1
                        place = f"{file.place}, row {number}"
    except (*DAMAGE, ArrowException, ValueError, OverflowError, MemoryError) as error:
        raise damaged(place, error) from error


def _open(file: File, source: IO[bytes], known: Collection[str]) -> tuple[Any, Iterator[Any]]:
    """The schema, and the batches of rows with the columns that may be wanted."""
    from pyarrow import ipc, parquet

    if file.stream.head.startswith(_ARROW_STREAM):
        reader = batches = ipc.open_stream(source)
    elif file.stream.head.startswith(_ARROW_FILE):
        reader = ipc.open_file(source)
        batches = map(reader.get_batch, range(reader.num_record_batches))
    else:
        table = parquet.ParquetFile(source)
        columns = _wanted(file, table.schema_arrow, known)
        _check_sizes(file, table.metadata, columns)
        return table.schema_arrow, table.iter_batches(
            _ROWS_AT_A_TIME, columns=columns, use_threads=False
        )
    columns = _wanted(file, reader.schema, known)
    return reader.schema, (batch.select(columns) for batch in batches)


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
        is_text = "string" in str(kind) and "binary" not in str(kind)
        if is_named or is_text or types.is_integer(kind) or types.is_floating(kind):
            columns.append(name)
    return columns or schema.names[:1]


def _check_sizes(file: File, metadata: Any, columns: list[str]) -> None:
    """Refuse a huge row before it is decompressed, where the index already shows that."""
    for index in range(metadata.num_row_groups):
        group = metadata.row_group(index)
        chunks = map(group.column, range(group.num_columns))
        size = sum(
            x.total_uncompressed_size for x in chunks if x.path_in_schema.split(".")[0] in columns
        )
        # A character has up to four bytes, and pages have headers.
        if size > 4 * file.limit * group.num_rows + (1 << 16):
            raise too_large(f"{file.place}, row group {index + 1}", file.limit)


def _size(value: object) -> int:
    if isinstance(value, list | dict):
        return sum(map(_size, value.values() if isinstance(value, dict) else value))
    return len(value) if isinstance(value, str | bytes) else 0


def _arrow_text(place: str, name: str, value: object) -> object:
    if isinstance(value, UUID):
        return str(value)
    if not isinstance(value, bytes):
        return value
    try:
        return value.decode()
    except UnicodeDecodeError:
        if is_id_like(name):
            return value.hex()
        raise CbsumError(f'{place}: "{name}" holds bytes that are not UTF-8') from None
