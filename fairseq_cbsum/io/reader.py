"""The one reader of users' files. It recognises each file's format by its content and name."""

import itertools
import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from fairseq_cbsum.errors import CbsumError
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

_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_JSON_TEXTS = re.compile(r'\s*\[\s*"[^"\\\n]*(\\.[^"\\\n]*)*"\s*[,\]]')
_JSON_DOCUMENT = re.compile(r"\s*(\[|[^\r\n]{0,200}[\[{,][ \t]*[\r\n])")
_STORY_MARK = re.compile(rf"[\r\n]{story.MARK}[ \t]*[\r\n]")
_OTHER_STARTS = (b"%PDF-", b"PK\3\4", b"\xd0\xcf\x11\xe0", b"{\\rtf")
_TEXT_SUFFIXES = (".txt", *delimited.SUFFIXES)
_SAMPLE_RECORDS = 20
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


class Reader:
    """``notes`` collects what the user should know about how the files were read."""

    def __init__(
        self, fields: Iterable[str | None] = (), options: ReadOptions | None = None
    ) -> None:
        """``fields`` are the names that the user gave, which help to find a table's header.

        ``options`` say how to decode the files, and collect the notes on how they were read.
        """
        self._options = options or ReadOptions()
        self.notes = self._options.notes
        given = {name.strip().lower() for name in fields if name}
        self._known = KNOWN_NAMES | given
        self._wants_columns = any(name.isdecimal() or self._options.delimiter for name in given)

    def read(self, paths: Sequence[str], pair_files: bool = False) -> Iterator[Records | PlainText]:
        """Each part has to be read before the next is asked for.

        The plain files in a folder or archive count only if it holds nothing with fields, since
        they are otherwise its notes and lists. With ``pair_files`` parallel files are joined.
        """
        collection = None
        targets = {self._target(Path(path), paths) for path in paths} if pair_files else set()
        for position, path in enumerate(paths):
            if Path(path) in targets:
                continue
            if any(Path(path).glob("*.idx")) and any(Path(path).glob("dict.*.txt")):
                raise CbsumError(f"{path}: is a data folder; give the file that it was made from")
            found: list[str] = []
            skipped: list[str] = []
            for file in walk(path, self._options):
                if file.within and arrow.is_dataset_metadata(file):
                    continue
                kind = self._recognise(file)
                target = self._target(file.path, paths) if pair_files and kind == "text" else None
                targets.add(target)
                if file.within and not target and kind in ("text", "other"):
                    skipped.append(file.place)
                    continue
                found.append("/".join(file.within))
                if kind == "duc":
                    collection = collection or duc.Collection()
                    collection.add(file)
                    continue
                if collection:
                    yield self._joined(collection, position)
                    collection = None
                if kind == "text":
                    yield PlainText(file, (position, file.within), target)
                else:
                    yield Records(self._with_origin(file, kind), (position, file.within))
            if len(splits := sorted({*_SPLIT_NAME.findall(" ".join(found).lower())})) > 1:
                self.notes.add(f"its files named {' and '.join(splits)} were read as one", path)
            if skipped and not found:
                found, skipped = yield from self._plain_files(path, position)
            self._note(path, found, [place for place in skipped if Path(place) not in targets])
        if collection:
            yield self._joined(collection, len(paths))

    def _recognise(self, file: File) -> _Format:
        head, suffix = file.stream.head, file.suffix
        if arrow.looks_like_arrow(head) or suffix in arrow.SUFFIXES:
            return "arrow"
        if suffix in excel.SUFFIXES or (head.startswith(b"PK\3\4") and b"xl/work" in head):
            return "excel"
        if see_bin.looks_like_bin(head) or suffix == ".bin":
            return "bin"
        if suffix == ".story":
            return "story"
        text = file.head
        if suffix in (".json", ".jsonl", ".ndjson") or _JSON_START.match(text):
            return "json" if suffix == ".json" or _JSON_DOCUMENT.match(text) else "jsonl"
        if suffix not in _TEXT_SUFFIXES and _JSON_TEXTS.match(text):
            return "json"
        if head.startswith(_OTHER_STARTS) or (
            file.within and "\0" in text and suffix not in _TEXT_SUFFIXES
        ):
            return "other"
        is_named_table = suffix in delimited.SUFFIXES or (self._wants_columns and not file.within)
        if is_named_table or delimited.looks_like_table(file, self._known):
            return "table"
        if duc.looks_like_duc(text):
            return "duc"
        return "story" if _STORY_MARK.search(text) else "text"

    def _with_origin(self, file: File, kind: _Format) -> Iterator[Record]:
        records = self._records(file, kind)
        sample = list(itertools.islice(records, _SAMPLE_RECORDS))
        if not sample:
            self.notes.add("holds no record", file.place)
        # A story's fields have our own names, so there is no choice to check or to tell.
        origin = None if kind == "story" else Origin(file.place, sample, self.notes)
        for place, fields, _ in itertools.chain(sample, records):
            yield Record(place, fields, origin)

    def _records(self, file: File, kind: _Format) -> Iterator[Record]:
        match kind:
            case "story":
                return story.read_story(file)
            case "bin":
                return see_bin.read_bin(file)
            case "jsonl":
                return parse_records(file.place, file.lines())
            case "json":
                return json_document.read_json(file, self._known)
            case "table":
                return delimited.read_delimited(file, self._known)
            case "excel":
                return excel.read_excel(file, self._known)
            case "arrow":
                return arrow.read_arrow(file, self._known)
            case _:
                raise CbsumError(
                    f"{file.place}: PDF and office documents are not read; save it as text or CSV"
                )

    def _target(self, source: Path | None, given: Sequence[str]) -> Path | None:
        return parallel.find_target(source, given) if source and source.is_file() else None

    def _plain_files(
        self, path: str, position: int
    ) -> Generator[PlainText, None, tuple[list[str], list[str]]]:
        """Go through a folder or archive again. Returns the files that are text, and the others."""
        if path == STANDARD_INPUT or Path(path).is_fifo():
            raise CbsumError(f"{path}: give an archive of plain text as a file, not through a pipe")
        found, others = [], []
        for file in walk(path, self._options):
            if self._recognise(file) == "text":
                found.append("/".join(file.within))
                yield PlainText(file, (position, file.within))
            else:
                others.append(file.place)
        return found, others

    def _joined(self, collection: duc.Collection, position: int) -> Records:
        if strays := collection.strays():
            self.notes.add(
                f"left out the references of {len(strays):,} documents that are missing, "
                f"such as {strays[0]}"
            )
        return Records(collection.records(), (position, ()))

    def _note(self, path: str, found: list[str], skipped: list[str]) -> None:
        if skipped:
            self.notes.add(
                f"{path}: skipped {len(skipped):,} files without records, such as {skipped[0]}"
            )
        if by_number(names := sorted(found)) != names:
            self.notes.add("read by its files' numbers (9 before 10), not alphabetically", path)
