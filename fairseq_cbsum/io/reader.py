"""The one reader of users' files. It recognises each file's format by its content and name."""

import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.documents import document_kind
from fairseq_cbsum.io.fields import KNOWN_NAMES
from fairseq_cbsum.io.files import File, walk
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

_Format = Literal[
    "story", "bin", "duc", "jsonl", "json", "table", "excel", "arrow", "text", "other"
]

# Each takes a file and the names of fields that it may look for.
_PARSERS: dict[_Format, Callable[[File, Collection[str]], Iterator[Record]]] = {
    "story": lambda file, _: story.read_story(file),
    "bin": lambda file, _: see_bin.read_bin(file),
    "jsonl": lambda file, _: parse_records(file.place, file.lines()),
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
_READ_ME = re.compile(r"(?:^|[/ ])(?:readme|licen[cs]e|copying|notice)[^/]*$", re.IGNORECASE)
_SPLIT_NAME = re.compile(r"(?<![a-z])(train|val|dev|test)(?:id|idation)?(?![a-z])")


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
) -> Iterator[Records | PlainText]:
    """Open one file after another. Each has to be read before the next is asked for.

    The plain files in a folder or archive count only if it holds nothing with fields, since
    they are otherwise its notes and lists. With ``options.unreadable`` they also count if they
    are at least as many as the files with fields.

    Args:
        paths: Files, folders and archives, or ``-`` for standard input.
        options: Say how to decode the files, and collect the notes on how they were read.
        fields: The names that the user gave, which help to find a table's header.
        pair_files: Whether parallel files are joined.
    """
    given, notes = {name.strip().lower() for name in fields if name}, options.notes

    def target_of(source: Path | None) -> Path | None:
        return parallel.find_target(source, paths) if pair_files and source else None

    collection, targets = None, {target_of(Path(path)) for path in paths}
    for position, path in enumerate(paths):
        if Path(path) in targets:
            continue
        if any(Path(path).glob("*.idx")) and any(Path(path).glob("dict.*.txt")):
            raise CbsumError(f"{path}: is a data folder; give the file that it was made from")
        found: list[str] = []
        skipped: dict[str, None] = {}
        for file in walk(path, options):
            if file.within and arrow.is_dataset_metadata(file):
                continue
            kind = _recognise(file, given)
            targets.add(target := target_of(file.path) if kind == "text" else None)
            if file.within and not target and kind in ("text", "other"):
                skipped[file.place] = None
                continue
            found.append("/".join(file.within))
            if kind == "duc":
                collection = collection or duc.Collection(notes)
                collection.add(file)
                continue
            if collection:
                yield Records(collection.records(), (position, ()))
                collection = None
            if kind == "text":
                yield PlainText(file, (position, file.within), target)
            else:
                yield Records(_records(file, kind, given), (position, file.within))
        if len(splits := sorted({*_SPLIT_NAME.findall(" ".join(found).lower())})) > 1:
            notes.add(f"its files named {' and '.join(splits)} were read as one", path)
        own = sum(Path(place) not in targets and not _READ_ME.search(place) for place in skipped)
        are_articles = not found or (options.unreadable is not None and own >= len(found))
        for file in _walk_again(path, options) if skipped and are_articles else ():
            is_left = file.place in skipped and (not file.path or file.path not in targets)
            if is_left and _recognise(file, given) == "text":
                skipped.pop(file.place, None)
                found.append("/".join(file.within))
                yield PlainText(file, (position, file.within))
        if left := [place for place in skipped if Path(place) not in targets]:
            notes.add(f"skipped {len(left):,} files without records, such as {left[0]}", path)
        if by_number(names := sorted(found)) != names:
            notes.add("read by its files' numbers (9 before 10), not alphabetically", path)
    if collection:
        yield Records(collection.records(), (len(paths), ()))


def _walk_again(path: str, options: ReadOptions) -> Iterator[File]:
    if path == STANDARD_INPUT or Path(path).is_fifo():
        raise CbsumError(f"{path}: give an archive of plain text as a file, not through a pipe")
    return walk(path, options)


def _recognise(file: File, given: set[str]) -> _Format:
    head, suffix = file.stream.head, file.suffix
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
    if head.startswith(_OTHER_STARTS) or (
        file.within and "\0" in text and suffix not in _TEXT_SUFFIXES
    ):
        return "other"
    wants_columns = any(name.isdecimal() or file.options.delimiter for name in given)
    is_named_table = suffix in delimited.SUFFIXES or (wants_columns and not file.within)
    if is_named_table or delimited.looks_like_table(file, KNOWN_NAMES | given):
        return "table"
    if duc.looks_like_duc(text):
        return "duc"
    return "story" if _STORY_MARK.search(text) else "text"


def _records(file: File, kind: _Format, given: set[str]) -> Iterator[Record]:
    if kind == "other":
        raise CbsumError(
            f"{file.place}: this kind of document is not read; save it as .docx, PDF, text or CSV"
        )
    records, notes = _PARSERS[kind](file, KNOWN_NAMES | given), file.options.notes
    sample = list(itertools.islice(records, _SAMPLE_RECORDS))
    if not sample:
        notes.add("holds no record", file.place)
    # A story's fields have our own names, so there is no choice to check or to tell.
    origin = None if kind == "story" else Origin(file.place, sample, notes)
    for place, fields, _ in itertools.chain(sample, records):
        yield Record(place, fields, origin)
