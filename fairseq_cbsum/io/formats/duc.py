"""DUC's SGML, which is not well-formed XML: ``<DOC>`` documents and their ``<SUM>`` references."""

import html
import re
from collections.abc import Iterator
from typing import NamedTuple

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.files import File
from fairseq_cbsum.io.jsonl import Record
from fairseq_cbsum.io.lines import most_parts, too_large
from fairseq_cbsum.io.options import Notes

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


class Collection:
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
