"""Excel's ``.xlsx``, through openpyxl."""

import itertools
import re
import warnings
import zipfile
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from typing import Any

from fairseq_cbsum.errors import CbsumError, check_limit
from fairseq_cbsum.io.fields import OTHER_NAMES
from fairseq_cbsum.io.files import File
from fairseq_cbsum.io.formats import table
from fairseq_cbsum.io.jsonl import Record
from fairseq_cbsum.io.lines import too_large
from fairseq_cbsum.io.streams import damaged

SUFFIXES = (".xlsx", ".xlsm")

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
                rows = itertools.islice(_rows(file, *sheet), header.number, None)
                # A row is stored without the empty cells at its end, and a cell beyond the
                # header is a remark beside the table.
                width = len(header.names)
                full = (table.Row(at, x and (x + [""] * width)[:width]) for at, x in rows)
                for record in table.table_records(file, header, full, known):
                    yield record._replace(sheet=sheet[0].title)


def _choose_sheets(
    file: File, sheets: list[tuple[Any, Any]], known: Collection[str]
) -> list[tuple[tuple[Any, Any], table.Header]]:
    found = []
    for sheet in sheets:
        first = [row.cells for row in itertools.islice(_rows(file, *sheet), table.FIRST_ROWS)]
        if header := table.find_header(first, known):
            width = table.width(header.names) if header.number else max(map(len, first))
            found.append((sheet, header._replace(names=(header.names + [""] * width)[:width])))
    if not found:
        raise table.no_header(file.place)
    roles = {*known} - OTHER_NAMES

    def fields(header: table.Header) -> set[str]:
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


def _rows(file: File, values: Any, typed: Any) -> Iterator[table.Row]:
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
        yield table.Row(place, cells)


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
