"""The one reader of users' files. It recognises each file's format by its content and name."""

import itertools
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice, pairwise
from pathlib import Path, PurePath
from statistics import median
from typing import NamedTuple

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.corpora import (
    MARK,
    DucCollection,
    find_target,
    is_source_name,
    looks_like_bin,
    looks_like_duc,
    read_bin,
    read_story,
)
from fairseq_cbsum.io.documents import document_kind, read_document
from fairseq_cbsum.io.fields import KNOWN_NAMES
from fairseq_cbsum.io.files import (
    File,
    Order,
    Unreadable,
    by_number,
    file_id,
    walk,
    without_compression_suffix,
)
from fairseq_cbsum.io.lines import STANDARD_INPUT, ReadOptions, Unit
from fairseq_cbsum.io.records import Origin, Record, parse_records, read_json
from fairseq_cbsum.io.tables import (
    ARROW_SUFFIXES,
    DELIMITED_SUFFIXES,
    EXCEL_SUFFIXES,
    is_dataset_metadata,
    looks_like_arrow,
    looks_like_table,
    read_arrow,
    read_delimited,
    read_excel,
)
from fairseq_cbsum.text.paragraphs import Paragraph, is_wrapped, joined, plain_paragraphs
from fairseq_cbsum.text.sentences import is_ended

# Each takes a file and the names of fields that it may look for.
_PARSERS: dict[str, Callable[[File, Collection[str]], Iterator[Record]]] = {
    "story": lambda file, _: read_story(file),
    "bin": lambda file, _: read_bin(file),
    "jsonl": lambda file, _: parse_records(file.place, file.lines_or_errors()),
    "json": read_json,
    "table": read_delimited,
    "excel": read_excel,
    "arrow": read_arrow,
}

_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_JSON_TEXTS = re.compile(r'\s*\[\s*"[^"\\\n]*(\\.[^"\\\n]*)*"\s*[,\]]')
_JSON_DOCUMENT = re.compile(r"\s*(\[|[^\r\n]{0,200}[\[{,][ \t]*[\r\n])")
_STORY_MARK = re.compile(rf"[\r\n]{MARK}[ \t]*[\r\n]")
_OTHER_STARTS = (b"PK\3\4", b"\xd0\xcf\x11\xe0", b"{\\rtf")
_TEXT_SUFFIXES = (".txt", *DELIMITED_SUFFIXES)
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
        if every_document and not is_source_name(without_compression_suffix(source.name)):
            return None
        return find_target(source, paths)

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
                if file.path in targets or (file.within and is_dataset_metadata(file)):
                    continue
                kind = _recognise(file, given)
                target = target_of(file.path) if kind == "text" else None
                if kind == "duc":
                    collection = collection or DucCollection(notes)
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
    if looks_like_arrow(head) or suffix in ARROW_SUFFIXES:
        return "arrow"
    if suffix in EXCEL_SUFFIXES or (head.startswith(b"PK\3\4") and b"xl/work" in head):
        return "excel"
    if looks_like_bin(head) or suffix == ".bin":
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
    is_named_table = suffix in DELIMITED_SUFFIXES or (wants_columns and not file.within)
    if is_named_table or looks_like_table(file, KNOWN_NAMES | given):
        return "table"
    if looks_like_duc(text):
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


# A file without fields. It is one article, unless it is plainly a list of them.


# In characters: few articles are shorter than the first, and few paragraphs longer than the last.
_SHORT, _PARAGRAPH, _ARTICLE = 200, 400, 2000
# An article with more lines than this has a title, a blank line or wrapped lines.
_MOST_BARE_LINES = 100
_LINE_END = re.compile(r"\r*\n|\r")
_INNER_SENTENCE_END = re.compile(r"""[.!?]["'”’)]*\s|[。！？].""")


def read_plain(file: File) -> Iterator[Record]:
    """A record for each article in ``file``. That of a document also has its "paragraphs"."""
    kind = document_kind(file)
    unit = file.options.one_per or ("file" if kind else _choose_unit(file))
    if unit == "line" and kind not in ("pdf", "word"):
        for line in file.lines_or_errors():
            if isinstance(line, CbsumError):
                yield Record(file.place, {}, error=line)
            else:
                yield Record(f"{file.place}, line {line.number}", {"article": line.text})
    elif kind:
        yield _document(file, read_document(file, kind))
    else:
        typed = file.whole()
        lines = [line.strip() for line in typed]
        if is_wrapped(lines):
            yield _document(file, plain_paragraphs("\n".join(typed)))
        else:
            yield Record(file.place, {"id": file.id, "article": "\n".join(lines).strip()})


def _document(file: File, paragraphs: list[Paragraph]) -> Record:
    fields = {"id": file.id, "article": joined(paragraphs), "paragraphs": paragraphs}
    return Record(file.place, fields)


def _choose_unit(file: File) -> Unit:
    if is_source_name(file.name):
        return "line"
    # Reading refuses what is not text, and does so once for a whole file.
    if file.within or "\0" in file.head:
        return "file"
    lines = [line.strip() for line in _LINE_END.split(file.head.strip())]
    if len(lines) == 1:
        return "file" if file.path and file.stream.is_all_head else "line"
    if unit := _unit_by_shape(lines):
        return unit
    raise CbsumError(
        f"{file.place}: its lines may be the paragraphs of one article, or an article each; "
        "say which with --one-per file or --one-per line"
    )


def _unit_by_shape(lines: list[str]) -> Unit | None:
    """What one article is among a file's first ``lines``, if their shape leaves no doubt."""
    texts = [line for line in lines if line]
    length = median(map(len, texts))
    gaps = [not second for first, second in pairwise(lines) if first]
    is_spaced = sum(gaps) > len(gaps) / (2 if length > _SHORT else 6)
    has_title = len(texts[0]) < _SHORT and not is_ended(texts[0]) and any(map(is_ended, texts))
    several = sum(bool(_INNER_SENTENCE_END.search(text)) for text in texts)
    if is_spaced:
        return "file" if length < _ARTICLE or has_title else None
    # Only a corpus is tokenised.
    if 2 * sum(text.endswith(" .") for text in texts) > len(texts):
        return "line" if 2 * several > len(texts) else None
    if length >= _ARTICLE:
        return None if has_title else "line"
    if has_title or is_wrapped(lines):
        return "file"
    has_short_lines = length <= _SHORT or (length <= _PARAGRAPH and several < len(texts))
    return "file" if has_short_lines and len(texts) <= _MOST_BARE_LINES else None


# Keeps the held-out splits of a corpus out of training, by the names that people give them.


# A name with the words of several splits counts as the first of these.
_SPLITS = {
    "test": re.compile(r"((dev)?test(s|ing|[ab])?|eval(uation)?|h[eo]ldout)(set|data|split)?"),
    "validation": re.compile(r"(val|valid|validat(e|ion)|dev|devel(opment)?)(set|data|split)?"),
    "training": re.compile(r"train(ing)?(set|data|split)?"),
}
_COLUMNS = {"split", "splits", "set", "subset", "dataset", "partition", "fold", "phase", "usage"}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_HELD_OUT = re.compile(r"(h[eo]ld)[ _-](out)", re.IGNORECASE)
_LONGEST_LABEL = 40


class OneSplit:
    """Checks that the records at some paths are of one split.

    A split is named by a file, a folder, a sheet or a column such as ``split``. A held-out one
    is trained on only if it is all that is read, and the paths themselves have its name.
    """

    def __init__(self, paths: Sequence[str], is_training: bool) -> None:
        self._is_training = is_training
        self._typed = _distinct_parts(paths)
        typed = {_innermost(parts) for parts in self._typed}
        self._asked_for = typed.pop() if len(typed) == 1 else None
        self._seen: dict[str | None, str] = {}

    def checked(self, records: Iterator[Record], order: Order) -> Iterator[Record]:
        """The ``records`` of the file at ``order``."""
        position, within = order
        typed = self._typed[position] if position < len(self._typed) else ()
        names = within if within and len(self._typed) == 1 else (*typed, *within)
        first = list(islice(records, 2))
        # The file of a single article may be named by its title, as in blood-test-results.story.
        if names and len(first) == 1 and len({*_words(PurePath(names[-1]).stem)} - {"of"}) > 2:
            names = names[:-1]
        of_file = _innermost(names)
        for record in chain(first, records):
            named = [of_file, _split_named(record.sheet), *_in_columns(record.fields)]
            # The nearest name decides: a row's, then its sheet's, then its file's.
            split = next(filter(None, reversed(named)), None)
            if split not in self._seen:
                self._seen[split] = record.place
                self._check()
            yield record

    def _check(self) -> None:
        for split in ("test", "validation"):
            if split not in self._seen:
                continue
            is_alone = len(self._seen) == 1 and split == self._asked_for
            if self._is_training and not is_alone:
                raise CbsumError(
                    f"{self._seen[split]}: is marked as {split} data, which must not be trained "
                    "on; give the training files or rows alone, or rename it if it is not held out"
                )
            if "training" in self._seen:
                raise CbsumError(
                    f"{self._seen['training']} is marked as training data, and "
                    f"{self._seen[split]} as {split} data; give each split alone"
                )


def _distinct_parts(paths: Sequence[str]) -> list[tuple[str, ...]]:
    """Each path's name, after that of its folder if the paths are in sibling folders."""
    parts = [PurePath(os.path.abspath(path)).parts for path in paths]
    are_siblings = len({x[:-1] for x in parts}) > 1 and len({x[:-2] for x in parts}) == 1
    return [x[-2:] if are_siblings and len(x) > 3 else x[-1:] for x in parts]


def _innermost(names: Iterable[str]) -> str | None:
    return next(filter(None, map(_split_named, reversed([*names]))), None)


def _in_columns(fields: dict[str, object], depth: int = 1) -> Iterator[str | None]:
    for name, value in fields.items():
        if isinstance(value, str) and len(value) < _LONGEST_LABEL and _is_split_column(name):
            yield _split_named(value)
        elif isinstance(value, dict) and depth:
            yield from _in_columns(value, depth - 1)


@lru_cache(1024)
def _is_split_column(name: str) -> bool:
    return not _COLUMNS.isdisjoint(_words(name))


@lru_cache(1024)
def _split_named(name: str) -> str | None:
    words = _words(name)
    return next((split for split, x in _SPLITS.items() if any(map(x.fullmatch, words))), None)


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(_HELD_OUT.sub("heldout", name))]
