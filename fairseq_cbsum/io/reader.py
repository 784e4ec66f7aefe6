"""The one reader of users' files. It recognises each file's format by its content and name."""

import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.documents import document_kind
from fairseq_cbsum.io.fields import KNOWN_NAMES
from fairseq_cbsum.io.files import File, Unreadable, file_id, walk, without_compression_suffix
from fairseq_cbsum.io.formats import (
    arrow,
    delimited,
    duc,
    excel,
    json_document,
    parallel,
    see_bin,
    story,
)
from fairseq_cbsum.io.jsonl import Origin, Record, parse_records
from fairseq_cbsum.io.options import ReadOptions
from fairseq_cbsum.io.order import Order, by_number
from fairseq_cbsum.io.streams import STANDARD_INPUT

# Each takes a file and the names of fields that it may look for.
_PARSERS: dict[str, Callable[[File, Collection[str]], Iterator[Record]]] = {
    "story": lambda file, _: story.read_story(file),
    "bin": lambda file, _: see_bin.read_bin(file),
    "jsonl": lambda file, _: parse_records(file.place, file.lines_or_errors()),
    "json": json_document.read_json,
    "table": delimited.read_delimited,
    "excel": excel.read_excel,
    "arrow": arrow.read_arrow,
}

_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_JSON_TEXTS = re.compile(r'\s*\[\s*"[^"\\\n]*(\\.[^"\\\n]*)*"\s*[,\]]')
_JSON_DOCUMENT = re.compile(r"\s*(\[|[^\r\n]{0,200}[\[{,][ \t]*[\r\n])")
_STORY_MARK = re.compile(rf"[\r\n]{story.MARK}[ \t]*[\r\n]")
_OTHER_STARTS = (b"PK\3\4", b"\xd0\xcf\x11\xe0", b"{\\rtf")
_TEXT_SUFFIXES = (".txt", *delimited.SUFFIXES)
_SAMPLE_RECORDS = 20
_READ_ME = re.compile(r"(readme|licen[cs]e|copying)(\.(txt|md|rst))?", re.IGNORECASE)
_SCRIPT_OR_IMAGE = re.compile(
    r".*\.(m?js|css|map|wasm|download|svg|png|jpe?g|gif|webp|ico|woff2?|ttf|webmanifest)", re.I
)
# Browsers save all that a page loads in a folder beside it, whose name ends in their language.
_PAGE_FOLDER = re.compile(r"(.+)[_.-](files|Dateien|fichiers|archivos|arquivos|bestanden|pliki)")
_OWN_DOCUMENTS = (".txt", ".md", ".pdf", ".docx", ".eml")


class Records(NamedTuple):
    """Records with the same fields."""

    records: Iterator[Record]
    order: Order


class PlainText(NamedTuple):
    """A file without fields. With a ``target`` it is the first of two parallel files."""

    file: File
    order: Order
    target: Path | None = None


def read_parts(
    paths: Sequence[str],
    options: ReadOptions,
    fields: Iterable[str | None] = (),
    pair_files: bool = False,
    every_document: bool = False,
) -> Iterator[Records | PlainText]:
    """Open one file after another. Each has to be read before the next is asked for.

    Args:
        paths: Files, folders and archives, or ``-`` for standard input.
        options: Say how to decode the files, and collect the notes on how they were read.
        fields: The names that the user gave, which help to find a table's header.
        pair_files: Whether parallel files are joined.
        every_document: Whether articles alone are wanted. Otherwise the plain files beside a
            corpus's records are left out, since they have no summaries.
    """
    given, notes = {name.strip().lower() for name in fields if name}, options.notes

    def target_of(source: Path | None) -> Path | None:
        if not (pair_files and source):
            return None
        if every_document and not parallel.is_source_name(without_compression_suffix(source.name)):
            return None
        return parallel.find_target(source, paths)

    collection, targets = None, {target_of(Path(path)) for path in paths} - {None}
    for position, path in enumerate(paths):
        if Path(path) in targets:
            continue
        if any(Path(path).glob("*.idx")) and any(Path(path).glob("dict.*.txt")):
            raise CbsumError(f"{path}: is a data folder; give the file that it was made from")
        found: list[str] = []
        skipped: dict[str, str] = {}
        for file in walk(path, options):
            order = (position, file.within)
            try:
                if isinstance(file, Unreadable):
                    raise file.error
                if file.path in targets or (file.within and arrow.is_dataset_metadata(file)):
                    continue
                kind = _recognise(file, given)
                target = target_of(file.path) if kind == "text" else None
                if kind == "duc":
                    collection = collection or duc.Collection(notes)
                    collection.add(file)
            except CbsumError as error:
                yield Records(iter([_failure(file, error, options)]), order)
                continue
            if target:
                targets.add(target)
            elif file.within and _is_left_out(file, kind, every_document):
                skipped[file.place] = kind
                continue
            found.append("/".join(file.within))
            if kind == "duc":
                continue
            if collection:
                yield Records(collection.records(), (position, ()))
                collection = None
            if kind == "text":
                yield PlainText(file, order, target)
            else:
                yield Records(_records(file, kind, given), order)
        if not found and not every_document and "text" in skipped.values():
            for file in _walk_again(path, options):
                if skipped.get(file.place) == "text":
                    del skipped[file.place]
                    found.append("/".join(file.within))
                    yield PlainText(file, (position, file.within))
        if skipped:
            what = "that are no articles" if every_document else "without records"
            notes.add(f"skipped {len(skipped):,} files {what}, such as {next(iter(skipped))}", path)
        if by_number(names := sorted(found)) != names:
            notes.add("read by its files' numbers (9 before 10), not alphabetically", path)
    if collection:
        yield Records(collection.records(), (len(paths), ()))


def _is_left_out(file: File, kind: str, every_document: bool) -> bool:
    if not every_document:
        return kind in ("text", "other", "no document")
    # A baseline has to line up with the references of the same folder.
    is_about_corpus = not file.options.keep_going and bool(_READ_ME.fullmatch(file.name))
    return kind == "no document" or is_about_corpus


def _walk_again(path: str, options: ReadOptions) -> Iterator[File]:
    if path == STANDARD_INPUT or Path(path).is_fifo():
        raise CbsumError(f"{path}: give an archive of plain text as a file, not through a pipe")
    return (file for file in walk(path, options) if isinstance(file, File))


def _is_part_of_a_page(file: File) -> bool:
    if _SCRIPT_OR_IMAGE.fullmatch(file.name):
        return True
    if not file.path or file.suffix in _OWN_DOCUMENTS or len(file.within) < 2:
        return False
    match = _PAGE_FOLDER.fullmatch(file.path.parent.name)
    pages = [match[1] + suffix for suffix in (".html", ".htm")] if match else []
    return any((file.path.parent.parent / page).is_file() for page in pages)


def _recognise(file: File, given: set[str]) -> str:
    """A key of ``_PARSERS``, or else "text", "duc", "other" or "no document"."""
    head, suffix = file.stream.head, file.suffix
    if file.within and _is_part_of_a_page(file):
        return "no document"
    if arrow.looks_like_arrow(head) or suffix in arrow.SUFFIXES:
        return "arrow"
    if suffix in excel.SUFFIXES or (head.startswith(b"PK\3\4") and b"xl/work" in head):
        return "excel"
    if see_bin.looks_like_bin(head) or suffix == ".bin":
        return "bin"
    if suffix == ".story":
        return "story"
    if document_kind(file):
        return "text"
    text = file.head
    if suffix in (".json", ".jsonl", ".ndjson") or _JSON_START.match(text):
        return "json" if suffix == ".json" or _JSON_DOCUMENT.match(text) else "jsonl"
    if suffix not in _TEXT_SUFFIXES and _JSON_TEXTS.match(text):
        return "json"
    if head.startswith(_OTHER_STARTS):
        return "other"
    if file.within and "\0" in text and suffix not in _TEXT_SUFFIXES:
        return "no document"
    wants_columns = any(name.isdecimal() or file.options.delimiter for name in given)
    is_named_table = suffix in delimited.SUFFIXES or (wants_columns and not file.within)
    if is_named_table or delimited.looks_like_table(file, KNOWN_NAMES | given):
        return "table"
    if duc.looks_like_duc(text):
        return "duc"
    return "story" if _STORY_MARK.search(text) else "text"


def _records(file: File, kind: str, given: set[str]) -> Iterator[Record]:
    records, notes = _parsed(file, kind, given), file.options.notes
    sample = list(itertools.islice(records, _SAMPLE_RECORDS))
    if not sample and file.options.keep_going:
        yield _failure(file, CbsumError(f"{file.place}: holds no record"), file.options)
    elif not sample:
        notes.add("holds no record", file.place)
    # A story's fields have our own names, so there is no choice to check or to tell.
    origin = None if kind == "story" else Origin(file.place, sample, notes)
    for record in itertools.chain(sample, records):
        yield record._replace(origin=origin)


def _parsed(file: File, kind: str, given: set[str]) -> Iterator[Record]:
    try:
        if kind == "other":
            raise CbsumError(
                f"{file.place}: this kind of document is not read; "
                "save it as .docx, PDF, text or CSV"
            )
        for record in _PARSERS[kind](file, KNOWN_NAMES | given):
            if record.error and not file.options.keep_going:
                raise record.error
            yield record
    except CbsumError as error:
        yield _failure(file, error, file.options)


def _failure(file: File | Unreadable, error: CbsumError, options: ReadOptions) -> Record:
    """The record that stands for a whole ``file``, or for its rest, if reading keeps going."""
    if not options.keep_going:
        raise error
    return Record(file.place, {"id": file_id(file.place, file.within)}, error=error)
