"""CNN/Daily Mail's ``.story``: the article, then each highlight after an ``@highlight`` line."""

import html
import itertools
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path, PurePath
from typing import NamedTuple

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.files import COMPRESSION_SUFFIXES, File, without_compression_suffix
from fairseq_cbsum.io.lines import DAMAGE, Notes, damaged, most_parts, read_lines, too_large
from fairseq_cbsum.io.records import Record

MARK = "@highlight"


def read_story(file: File) -> Iterator[Record]:
    """The file's one record. Its id is the file's name, which is the SHA-1 of the story's URL."""
    lines = [line for line in map(str.strip, file.whole()) if line]
    end = lines.index(MARK) if MARK in lines else len(lines)
    article, summary = "\n\n".join(lines[:end]), "\n".join(x for x in lines[end:] if x != MARK)
    name = PurePath(without_compression_suffix(file.id)).stem
    yield Record(file.place, {"id": name, "article": article, "summary": summary})


# See et al.'s ``.bin``: for each record an 8-byte length, then a serialised ``tf.Example``.
#
# Reading one takes little of the protocol buffers' wire format, since every message on the way
# holds only fields of bytes::
#
#     Example {1: Features {1: entry {1: name, 2: Feature {1: BytesList {1: text}}}}}


_LENGTH_BYTES = 8
_OF_BYTES = 2


def looks_like_bin(head: bytes) -> bool:
    """Whether a file that starts with ``head`` holds such records."""
    return head[4:9] == b"\0\0\0\0\n"


def read_bin(file: File) -> Iterator[Record]:
    """The records of ``file``, with a field for each feature that holds text."""
    offset = 0
    for number in itertools.count(1):
        place = f"{file.place}, record {number} at byte {offset}"
        try:
            if not (header := file.stream.read(_LENGTH_BYTES)):
                return
            length = int.from_bytes(header, "little")
            if len(header) < _LENGTH_BYTES or length >> 32:
                raise ValueError("no record's length is here")
            if length > file.limit:
                raise too_large(place, file.limit)
            content = file.stream.read(length)
            if len(content) < length:
                raise EOFError(f"{len(content):,} of the record's {length:,} bytes are there")
            fields = _parse_example(content)
        except UnicodeDecodeError:
            raise CbsumError(f"{place}: the text is not UTF-8") from None
        except (*DAMAGE, ValueError) as error:
            raise damaged(place, error) from error
        yield Record(place, fields)
        offset += _LENGTH_BYTES + length


def _parse_example(example: bytes) -> dict[str, str]:
    """The features that hold text."""
    fields = {}
    for entry in _at(example, 1, 1):
        name = b"".join(_at(entry, 1)).decode()
        if _at(entry, 2, 1):
            fields[name] = b"\n".join(_at(entry, 2, 1, 1)).decode()
    return fields


def _at(message: bytes, *numbers: int) -> list[bytes]:
    """The contents of the nested fields with these ``numbers``."""
    found = [message]
    for wanted in numbers:
        found = [value for part in found for number, value in _fields(part) if number == wanted]
    return found


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    position = 0
    while position < len(message):
        key, position = _varint(message, position)
        length, position = _varint(message, position)
        if key & 7 != _OF_BYTES or position + length > len(message):
            raise ValueError("not a tf.Example")
        yield key >> 3, message[position : position + length]
        position += length


def _varint(message: bytes, start: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(message[start : start + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    raise ValueError("not a tf.Example")


# DUC's SGML, which is not well-formed XML: ``<DOC>`` documents and their ``<SUM>`` references.


_START = re.compile(r"\s*(<[?!][^<>]*>\s*)*<(DOC|SUM)[\s>]", re.IGNORECASE)
_BORDER = re.compile(r"<(?:/(DOC|SUM)\s*>|(DOC|SUM)(?=[\s>]|$))", re.IGNORECASE)
_TAG = re.compile(r"<(/?[A-Za-z][\w.-]{0,30})(?:\s[^<>]*)?>")
_ATTRIBUTE = re.compile(r"""\b(\w+)\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s"'>]+))""")
_ENTITY = re.compile(r"&(?:#\d{1,7}|#x[\da-fA-F]{1,6}|[A-Za-z]{2,31});")
_PARAGRAPH = re.compile(r"\n(?:[ \t]*\n|[ \t]{2,})")
# The San Jose Mercury ends each paragraph with a semicolon.
_SEMICOLON_BREAK = re.compile(
    r"""(?:(?<=[.?!])|(?<=[.?!]["')]));(?!\S)|;(?=[ \t]{2}|[ \t]*\n\n|\s*\Z)"""
)
# The Foreign Broadcast Information Service puts its own remarks before this mark.
_TEXT_MARK = re.compile(r"\[(?:Text|Excerpts?)\]")
_LONGEST_REMARKS = 1000
# The Wall Street Journal and the San Jose Mercury keep an article's opening outside its TEXT.
_BODY = ("LP", "LEADPARA", "TEXT")
_BREAKS = ("P", "S", *_BODY)


class _Element(NamedTuple):
    place: str
    kind: str
    content: str  # with its start tag


def looks_like_duc(head: str) -> bool:
    """Whether a file whose text starts with ``head`` holds documents or references."""
    return bool(_START.match(head))


class DucCollection:
    """Joins documents and references, which come in different files, by their ids."""

    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._documents: dict[str, Record] = {}
        self._references: dict[str, dict[str, str]] = {}
        self._sort = False

    def add(self, file: File) -> None:
        """Read the documents and references in ``file``."""
        self._sort |= bool(file.within)
        for element in _elements(file):
            if element.kind == "SUM":
                self._add_reference(element)
                continue
            name, text = _parse_document(element)
            # Some documents are in two sets. The choice must not depend on an archive's order.
            if name not in self._documents or element.place < self._documents[name].place:
                self._documents[name] = Record(element.place, {"id": name, "article": text})

    def records(self) -> Iterator[Record]:
        """Each document with its references, or the references alone if there is no document."""
        names = list(self._documents or self._references)
        if strays := sorted(self._references.keys() - names):
            self._notes.add(
                f"left out the references of {len(strays):,} documents that are missing, "
                f"such as {strays[0]}"
            )
        for name in sorted(names) if self._sort or self._references else names:
            places = self._references.get(name, {})
            record = self._documents.get(name) or Record(min(places.values()), {"id": name})
            if self._references:
                record.fields["references"] = sorted(places)
            yield record

    def _add_reference(self, element: _Element) -> None:
        start, _, content = element.content.partition(">")
        attributes = {name.upper(): "".join(rest) for name, *rest in _ATTRIBUTE.findall(start)}
        if attributes.get("TYPE", "PERDOC").strip().upper() != "PERDOC":
            return
        if not (name := attributes.get("DOCREF", "").strip()):
            raise CbsumError(f"{element.place}: this <SUM> has no DOCREF")
        if text := _plain(_TAG.sub(" ", content)):
            self._references.setdefault(name, {})[text] = element.place


def _elements(file: File) -> Iterator[_Element]:
    kind = place = ""
    parts: list[str] = []
    size, most_lines = 0, most_parts(file.limit)
    for number, line in file.lines():
        start = 0
        for border in _BORDER.finditer(line):
            closed, opened = (name.upper() for name in border.groups(""))
            if opened and not kind:
                kind, place, start = opened, f"{file.place}, line {number}", border.start()
            elif closed and closed == kind:
                yield _Element(place, kind, "\n".join([*parts, line[start : border.start()]]))
                kind, parts, size = "", [], 0
            elif kind:
                raise CbsumError(f"{place}: this <{kind}> is still open on line {number}")
            else:
                raise CbsumError(f"{file.place}, line {number}: </{closed}> closes nothing")
        if kind:
            parts.append(line[start:])
            if (size := size + len(parts[-1]) + 1) > file.limit:
                raise too_large(place, file.limit)
            if len(parts) > most_lines:
                raise too_large(place, most_lines, "lines")
    if kind:
        raise CbsumError(f"{place}: this <{kind}> is never closed; is the file cut short?")


def _parse_document(element: _Element) -> tuple[str, str]:
    """The document's id, and its body with blank lines between paragraphs."""
    _, *rest = _TAG.split(element.content)
    found: dict[str, list[str]] = {}
    inside = ""
    for tag, text in zip(map(str.upper, rest[::2]), rest[1::2], strict=True):
        if tag in ("DOCNO", *_BODY):
            inside = tag
        elif tag == f"/{inside}":
            inside = ""
        if inside:
            gap = "\n\n" if tag.lstrip("/") in _BREAKS else " "
            found.setdefault("id" if inside == "DOCNO" else "body", []).append(gap + text)
    name = _plain("".join(found.get("id", ())))
    if not name or "body" not in found:
        raise CbsumError(f"{element.place}: this <DOC> has no <{'TEXT' if name else 'DOCNO'}>")
    body = "".join(found["body"])
    mark = _TEXT_MARK.search(body, 0, _LONGEST_REMARKS)
    if mark and (name.startswith("FBIS") or not body[: mark.start()].strip()):
        body = body[mark.end() :]
    # Entities end with a semicolon too, so they are read first.
    body = _ENTITY.sub(_character, body)
    if name.startswith("SJMN") or "LEADPARA" in map(str.upper, rest[::2]):
        body = _SEMICOLON_BREAK.sub("\n\n", body)
    paragraphs = (" ".join(paragraph.split()) for paragraph in _PARAGRAPH.split(body))
    return name, "\n\n".join(filter(None, paragraphs))


def _plain(text: str) -> str:
    # `html.unescape` alone would also read the "&para" in "cut&paragraph".
    return " ".join(_ENTITY.sub(_character, text).split())


def _character(entity: re.Match[str]) -> str:
    character = html.unescape(entity[0])
    return character if len(character) == 1 else entity[0]


# Two text files with one example a line, such as ``train.source`` and ``train.target``.


_TARGETS = {
    "source": ("target",),
    "src": ("tgt", "trg"),
    "article": ("summary",),
    "articles": ("summaries",),
    "document": ("summary",),
}
_SOURCE = re.compile(rf"(?<![a-z0-9])({'|'.join(_TARGETS)})(?![a-z0-9])", re.IGNORECASE)
# `article.txt` is a likely name for one whole article, which `train.src` is not.
_SURELY_LINES = re.compile(r"\.(source|src)(\.txt)?$|^src[-_.]", re.IGNORECASE)


def is_source_name(name: str) -> bool:
    """Whether a file of this ``name`` surely has one article a line."""
    return bool(_SURELY_LINES.search(name))


def find_target(source: Path, given: Collection[str] = ()) -> Path | None:
    """The file of summaries beside ``source``. If there are several, one has to be ``given``."""
    if not source.is_file():
        return None
    name = without_compression_suffix(source.name)
    found = [
        target
        for match in _SOURCE.finditer(name)
        for word in _TARGETS[match[1].lower()]
        for ending in itertools.product(("", ".tagged"), ("", *COMPRESSION_SUFFIXES))
        if os.path.isfile(target := source.with_name(_swap(match, word) + "".join(ending)))
    ]
    if len(found) > 1:
        chosen = [target for target in found if target in map(Path, given)]
        if len(chosen) != 1:
            raise CbsumError(
                f"{source}: its summaries may be in {found[0].name} or in {found[1].name}; "
                "give one of them after it"
            )
        found = chosen
    return found[0] if found else None


def read_parallel(source: File, target: Path) -> Iterator[Record]:
    """Blank lines at the end of both files are no records."""
    both = itertools.zip_longest(source.lines(), read_lines(target, source.options))
    articles = summaries = done = 0
    uneven = False
    for number, (article, summary) in enumerate(both, 1):
        articles, summaries = articles + bool(article), summaries + bool(summary)
        if not any(line and line.text.strip() for line in (article, summary)):
            continue
        if not (article and summary):
            uneven = True
            continue
        for blank in range(done + 1, number):
            yield Record(f"{source.place}, line {blank}", {"article": "", "summary": ""})
        fields = {"article": article.text, "summary": summary.text}
        yield Record(f"{source.place}, line {number}", fields)
        done = number
    if uneven:
        raise CbsumError(
            f"{source.place} has {articles} lines and {target} has {summaries}; "
            "they must have one line each per example"
        )


def _swap(match: re.Match[str], word: str) -> str:
    word = word.upper() if match[1].isupper() else word.title() if match[1].istitle() else word
    return match.string[: match.start()] + word + match.string[match.end() :]
