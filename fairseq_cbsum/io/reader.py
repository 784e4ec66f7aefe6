"""The one reader of users' files: a table from each format to the function that reads it."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io import corpora, records, tables
from fairseq_cbsum.io.documents import FORMATS, Kind
from fairseq_cbsum.io.fields import KNOWN_NAMES, OTHER_NAMES
from fairseq_cbsum.io.files import (
    STANDARD_INPUT,
    File,
    Order,
    ReadOptions,
    Unit,
    Unreadable,
    damaged,
    file_id,
    walk,
    without_compression_suffix,
)
from fairseq_cbsum.io.records import Origin, Record
from fairseq_cbsum.text.sentences import is_ended, is_wrapped

logger = logging.getLogger(__name__)

# A reader takes a file and the known names of fields. It may raise any error for a damaged file.
Reader = Callable[[File, Collection[str]], Iterator[Record]]

TABLE_READERS: dict[str, Reader] = {
    **dict.fromkeys((".csv", ".tsv", ".tab"), tables.read_delimited),
    **dict.fromkeys((".xlsx", ".xlsm"), tables.read_excel),
    **dict.fromkeys((".parquet", ".arrow", ".feather"), tables.read_arrow),
}
_READERS: dict[str, Reader] = {
    **TABLE_READERS,
    **dict.fromkeys((".jsonl", ".ndjson"), records.read_json_lines),
    ".json": records.read_json,
    ".story": corpora.read_story,
    ".bin": corpora.read_bin,
}
# The format of a file whose name tells nothing, by the start of its bytes or of its text.
_BINARY_STARTS = {
    ".parquet": re.compile(b"PAR1\x15|" + tables.ARROW_FILE + b"|" + tables.ARROW_STREAM),
    ".xlsx": re.compile(rb"PK\x03\x04.*xl/work", re.DOTALL),
    ".bin": re.compile(rb".{4}\0{4}\n", re.DOTALL),
}
_TEXT_STARTS = {
    ".jsonl": re.compile(r'\s*(\[\s*)?\{\s*"'),
    ".json": re.compile(r'\s*\[\s*"[^"\\\n]*(\\.[^"\\\n]*)*"\s*(,|\]\s*\Z)'),
    "duc": re.compile(r"\s*(<[?!][^<>]*>\s*)*<(DOC|SUM)[\s>]", re.IGNORECASE),
    ".story": re.compile(r".*?[\r\n]@highlight[ \t]*[\r\n]", re.DOTALL),
}
_HTML_START = re.compile(r"\s*(<\?xml[^>]*>\s*|<!--[^>]*-->\s*)*<(!doctype html|html)\b", re.I)
_MAIL_HEADER = re.compile(r"(?:[!-9;-~]+:.*\n(?:[ \t].*\n)*){2,}")
_MAIL_FIELD = re.compile(r"^(mime-version|message-id|received):", re.I | re.M)
_OTHER_DOCUMENTS = (b"PK\3\4", b"\xd0\xcf\x11\xe0", b"{\\rtf")

_READ_ME = re.compile(r"(readme|licen[cs]e|copying)(\.(txt|md|rst))?", re.IGNORECASE)
_SCRIPT_OR_IMAGE = re.compile(
    r".*\.(m?js|css|map|wasm|download|svg|png|jpe?g|gif|webp|ico|woff2?|ttf|webmanifest)", re.I
)
# Browsers save all that a page loads in a folder beside it, whose name ends in their language.
_PAGE_FOLDER = re.compile(r"(.+)[_.-](files|Dateien|fichiers|archivos|arquivos|bestanden|pliki)")
_HUGGING_FACE_METADATA = re.compile(r"dataset_infos?\.json|cache-.*\.arrow")
_SHARD = re.compile(r"(.*[-_.])\d{3,9}-of-(\d{3,9})(?!\d)")
# `article.txt` is a likely name for one whole article, which `train.src` is not.
_SOURCE_NAME = re.compile(r"\.(source|src)(\.txt)?$|^src[-_.]", re.IGNORECASE)

_SAMPLE_RECORDS = 20
# In characters: few articles are shorter than the first, and few paragraphs longer than the last.
_SHORT, _LONG = 200, 2000
# An article with more lines than this has a title, a blank line or wrapped lines.
_MOST_BARE_LINES = 100
_LINE_END = re.compile(r"\r*\n|\r")
_INNER_SENTENCE_END = re.compile(r"""[.!?]["'”’)]*\s|[。！？].""")


class Records(NamedTuple):
    """Records with the same fields."""

    records: Iterator[Record]
    order: Order


class PlainText(NamedTuple):
    """A text file or a document. With a ``target`` it is the first of two parallel files."""

    file: File
    order: Order
    target: Path | None = None


def read_parts(
    paths: Sequence[str],
    options: ReadOptions,
    fields: Iterable[str | None] = (),
    pair_files: bool = False,
    every_document: bool = False,
    keep_going: bool = False,
) -> Iterator[Records | PlainText]:
    """Open one file after another. Each has to be read before the next is asked for.

    Args:
        paths: Files, folders and archives, or ``-`` for standard input.
        options: Say how to decode the files.
        fields: The names that the user gave, which help to find a table's header.
        pair_files: Whether parallel files are joined.
        every_document: Whether articles alone are wanted. Otherwise the plain files beside a
            corpus's records are left out, since they have no summaries.
        keep_going: Whether what cannot be read becomes a record with an error, and is not raised.
    """
    known = KNOWN_NAMES | {name.strip().lower() for name in fields if name}

    def target_of(source: Path | None) -> Path | None:
        if not (pair_files and source and source.is_file()):
            return None
        if every_document and not _SOURCE_NAME.search(without_compression_suffix(source.name)):
            return None
        return corpora.find_target(source, paths)

    targets = {target_of(Path(path)) for path in paths} - {None}
    # DUC's documents and references come in different files, so they wait until all are read.
    duc: list[Record] = []
    is_duc_packed = False
    for position, path in enumerate(paths):
        if any(Path(path).glob("*.idx")) and any(Path(path).glob("dict.*.txt")):
            raise CbsumError(f"{path}: is a data folder; give the file that it was made from")
        source = path if len(paths) < 4 else f"among the {len(paths):,} inputs"
        skipped: dict[str, str] = {}
        shards: Counter[tuple[str, ...]] = Counter()
        has_found = False
        for file in () if Path(path) in targets else walk(path, options, source):
            order = (position, file.within)
            try:
                if isinstance(file, Unreadable):
                    raise file.error
                if file.path in targets or (file.within and _is_dataset_metadata(file)):
                    continue
                kind = _format(file, known)
                target = target_of(file.path) if kind == "text" else None
                if (
                    file.within
                    and not target
                    and _is_skipped(file, kind, every_document, keep_going)
                ):
                    skipped[file.place] = kind
                    continue
                has_found = True
                if kind != "text" and (shard := _SHARD.match("/".join(file.within))):
                    shards[shard.groups()] += 1
                if kind == "text":
                    targets |= {target} - {None}
                    yield PlainText(file, order, target)
                elif kind == "duc":
                    duc += corpora.read_duc(file)
                    is_duc_packed |= bool(file.within)
                else:
                    yield Records(_with_origin(file, kind, known, keep_going), order)
            except CbsumError as error:
                yield Records(iter([_failure(file, error, keep_going)]), order)
        for (start, total), found in shards.items():
            if found < int(total) and not every_document:
                raise CbsumError(
                    f"{path}: has only {found} of the {int(total)} shards {start}*-of-{total}; "
                    "add the others, or name the files themselves to read only these"
                )
        if not (has_found or every_document) and "text" in skipped.values():
            yield from _plain_files(path, position, options, skipped)
        if skipped:
            what = "that are no articles" if every_document else "without records"
            first = next(iter(skipped))
            logger.info(f"note: {path}: skipped {len(skipped):,} files {what}, such as {first}")
    if duc:
        yield Records(corpora.join_duc(duc, is_duc_packed), (len(paths), ()))


def document_kind(file: File) -> Kind | None:
    """The kind of document that ``file`` is by its content or else its name, if it is one."""
    head = file.stream.head
    if head.startswith(b"%PDF-"):
        return "pdf"
    if head.startswith(b"PK\3\4") and b"word/document" in head:
        return "word"
    for kind, known in FORMATS.items():
        if file.suffix in known.suffixes:
            return kind
    if _HTML_START.match(file.head):
        return "html"
    header = _MAIL_HEADER.match(file.head)
    return "mail" if header and _MAIL_FIELD.search(header[0]) else None


def _format(file: File, known: Collection[str]) -> str:
    """A key of ``_READERS``, or else "text", "duc", "other" or "no document"."""
    if file.within and _is_part_of_a_page(file):
        return "no document"
    if file.suffix in _READERS:
        return file.suffix
    if document_kind(file):
        return "text"
    for kind, start in _BINARY_STARTS.items():
        if start.match(file.stream.head):
            return kind
    if file.stream.head.startswith(_OTHER_DOCUMENTS):
        return "other"
    if file.within and "\0" in file.head and file.suffix != ".txt":
        return "no document"
    for kind, text_start in _TEXT_STARTS.items():
        if text_start.match(file.head):
            return kind
    return ".csv" if _is_table(file, known) else "text"


def _is_table(file: File, known: Collection[str]) -> bool:
    """Whether columns are asked for, or one of the first lines names several ``known`` ones."""
    options = file.options
    is_named = options.article_field or options.summary_field or known != KNOWN_NAMES
    if not file.within and (any(map(str.isdecimal, known)) or (is_named and options.delimiter)):
        return True
    for line in _LINE_END.split(file.head, tables.FIRST_ROWS)[: tables.FIRST_ROWS]:
        for delimiter in options.delimiter or ",\t;|":
            names = {cell.strip().strip('"').strip().lower() for cell in line.split(delimiter)}
            if len(names.intersection(known)) > 1 and all(map(tables.COLUMN_NAME.fullmatch, names)):
                return True
    return False


def _is_part_of_a_page(file: File) -> bool:
    if _SCRIPT_OR_IMAGE.fullmatch(file.name):
        return True
    is_own_document = file.suffix in (".txt", ".md", ".pdf", ".docx", ".eml")
    if not file.path or is_own_document or len(file.within) < 2:
        return False
    match = _PAGE_FOLDER.fullmatch(file.path.parent.name)
    pages = [match[1] + suffix for suffix in (".html", ".htm")] if match else []
    return any((file.path.parent.parent / page).is_file() for page in pages)


def _is_dataset_metadata(file: File) -> bool:
    """Whether Hugging Face keeps ``file`` beside the records of a saved data set."""
    if file.name == "dataset_dict.json":
        folder = file.place.removesuffix(file.name).rstrip("/: ")
        raise CbsumError(f"{folder}: holds several splits; give one folder, such as {folder}/train")
    is_state = file.name == "state.json" and '"_data_files"' in file.head
    return is_state or bool(_HUGGING_FACE_METADATA.fullmatch(file.name))


def _is_skipped(file: File, kind: str, every_document: bool, keep_going: bool) -> bool:
    if not every_document:
        return kind in ("text", "other", "no document")
    # A baseline has to line up with the references of the same folder.
    return kind == "no document" or (not keep_going and bool(_READ_ME.fullmatch(file.name)))


def _plain_files(
    path: str, position: int, options: ReadOptions, skipped: dict[str, str]
) -> Iterator[PlainText]:
    """Go back for the ``skipped`` texts of a folder that has turned out to have no records."""
    if path == STANDARD_INPUT or Path(path).is_fifo():
        raise CbsumError(f"{path}: give an archive of plain text as a file, not through a pipe")
    for file in walk(path, options):
        if isinstance(file, File) and skipped.get(file.place) == "text":
            del skipped[file.place]
            yield PlainText(file, (position, file.within))


def _with_origin(
    file: File, kind: str, known: Collection[str], keep_going: bool
) -> Iterator[Record]:
    found = _records(file, kind, known, keep_going)
    sample = list(islice(found, _SAMPLE_RECORDS))
    # A story's fields have our own names, so there is no choice to check or to tell.
    origin = None if kind == ".story" else Origin(file, sample)
    for record in chain(sample, found):
        yield record._replace(origin=origin)


def _records(file: File, kind: str, known: Collection[str], keep_going: bool) -> Iterator[Record]:
    """Every reader's errors are named here."""
    done = 0
    try:
        if kind not in _READERS:
            cure = "save it as .docx, PDF, text or CSV"
            raise CbsumError(f"{file.place}: this kind of document is not read; {cure}")
        for record in _READERS[kind](file, known):
            if record.error and not keep_going:
                raise record.error
            yield record
            done += 1
        if not done and keep_going:
            raise CbsumError(f"{file.place}: holds no record")
        if not done:
            file.note("a file holds no record" if file.source != file.place else "holds no record")
    except CbsumError as error:
        yield _failure(file, error, keep_going)
    except ModuleNotFoundError as error:
        missing = CbsumError(f"{file.place}: this format needs: pip install {error.name}")
        yield _failure(file, missing, keep_going)
    # The libraries have no error of their own for a broken file.
    except Exception as error:
        yield _failure(file, damaged(f"{file.place}, record {done + 1}", error), keep_going)


def _failure(file: File | Unreadable, error: CbsumError, keep_going: bool) -> Record:
    """The record that stands for a whole ``file``, or for its rest."""
    if not keep_going:
        raise error
    return Record(file.place, {"id": file_id(file.place, file.within)}, error=error)


def choose_unit(file: File) -> Unit:
    """What one article is in a ``file`` of plain text.

    Raises:
        CbsumError: If its shape leaves that open.
    """
    if _SOURCE_NAME.search(file.name):
        return "line"
    # Reading refuses what is not text, and does so once for a whole file.
    if file.within or "\0" in file.head:
        return "file"
    lines = [line.strip() for line in _LINE_END.split(file.head.strip())]
    if len(lines) == 1:
        return "file" if file.path and file.is_all_head else "line"
    if unit := _unit_by_shape(lines):
        return unit
    raise CbsumError(
        f"{file.place}: its lines may be the paragraphs of one article, or an article each; "
        "say which with --one-per file or --one-per line"
    )


def _unit_by_shape(lines: list[str]) -> Unit | None:
    texts = [line for line in lines if line]
    length = median(map(len, texts))
    has_title = _is_title(texts[0]) and any(map(is_ended, texts))
    # A line of one sentence is no article, and one of several may be.
    may_be_articles = 2 * sum(bool(_INNER_SENTENCE_END.search(x)) for x in texts) > len(texts)
    gaps = [not second for first, second in pairwise(lines) if first]
    if sum(gaps) > len(gaps) / (2 if length > _SHORT else 6):
        return "file" if length < _LONG or has_title else None
    # Only a corpus is tokenised.
    if 2 * sum(text.endswith(" .") for text in texts) > len(texts):
        return "line" if may_be_articles else None
    if length >= _LONG:
        return None if not is_ended(texts[0]) and len(texts[0]) < _SHORT else "line"
    if has_title or is_wrapped(lines):
        return "file"
    is_brief = length <= 2 * _SHORT and len(texts) <= _MOST_BARE_LINES
    return "file" if is_brief and not may_be_articles else None


def _is_title(line: str) -> bool:
    """A name such as "text" or "Full text" may be the header of a list."""
    words, names = re.findall(r"[^\W_]+", line.lower()), KNOWN_NAMES - OTHER_NAMES
    is_header = len(words) < 3 and any(x in names or x.removesuffix("s") in names for x in words)
    return len(line) < _SHORT and not is_ended(line) and not is_header
