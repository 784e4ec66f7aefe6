"""The one reader of users' files. It recognises each file's format by its content and name."""

import itertools
import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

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
from fairseq_cbsum.io.streams import STANDARD_INPUT

_Format = Literal[
    "story", "bin", "duc", "jsonl", "json", "table", "excel", "arrow", "text", "other"
]
# A path's position among those given, and a file's path within it. This sorts files as a folder
# would, whatever order an archive has them in.
Order = tuple[int, tuple[str, ...]]

_Item = TypeVar("_Item")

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
            found: set[str] = set()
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
                found.update(_SPLIT_NAME.findall("/".join(file.within).lower()) or [""])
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
            if skipped and not found:
                skipped = yield from self._plain_files(path, position)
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

    def _plain_files(self, path: str, position: int) -> Generator[PlainText, None, list[str]]:
        """Go through a folder or archive again. Returns the files that are not text."""
        if path == STANDARD_INPUT or Path(path).is_fifo():
            raise CbsumError(f"{path}: give an archive of plain text as a file, not through a pipe")
        others = []
        for file in walk(path, self._options):
            if self._recognise(file) == "text":
                yield PlainText(file, (position, file.within))
            else:
                others.append(file.place)
        return others

    def _joined(self, collection: duc.Collection, position: int) -> Records:
        if strays := collection.strays():
            self.notes.add(
                f"left out the references of {len(strays):,} documents that are missing, "
                f"such as {strays[0]}"
            )
        return Records(collection.records(), (position, ()))

    def _note(self, path: str, split_names: set[str], skipped: list[str]) -> None:
        if skipped:
            self.notes.add(
                f"{path}: skipped {len(skipped):,} files without records, such as {skipped[0]}"
            )
        if len(splits := sorted(split_names - {""})) > 1:
            self.notes.add(f"{path}: its files named {' and '.join(splits)} were read as one")


def in_order(items: Iterable[tuple[Order, _Item]]) -> Iterator[_Item]:
    """Sort what came from a folder or an archive by its files' names. The rest is not held up."""
    for (_, is_within), some in itertools.groupby(items, lambda x: (x[0][0], bool(x[0][1]))):
        yield from (item for _, item in (sorted(some, key=lambda x: x[0]) if is_within else some))
