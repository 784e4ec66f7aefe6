"""The formats of public corpora: ``.story``, See et al.'s ``.bin``, DUC's SGML, parallel text."""

import html
import logging
import os
import re
from collections.abc import Collection, Iterator
from itertools import product, zip_longest
from pathlib import Path, PurePath

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io import files
from fairseq_cbsum.io.files import File
from fairseq_cbsum.io.records import Record

logger = logging.getLogger(__name__)

_HIGHLIGHT = "@highlight"

_BORDER = re.compile(r"<(/?(?:DOC|SUM))(?=[\s>])", re.IGNORECASE)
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
# The Wall Street Journal and the San Jose Mercury keep an article's opening outside its TEXT.
_BODY = ("LP", "LEADPARA", "TEXT")

_TARGETS = {
    "source": ("target",),
    "src": ("tgt", "trg"),
    "article": ("summary",),
    "articles": ("summaries",),
    "document": ("summary",),
}
_SOURCE = re.compile(rf"(?<![a-z0-9])({'|'.join(_TARGETS)})(?![a-z0-9])", re.IGNORECASE)


def read_story(file: File, known: Collection[str]) -> Iterator[Record]:
    """CNN/Daily Mail's article and its highlights. The file's name is the SHA-1 of its URL."""
    lines = [line for line in map(str.strip, file.whole()) if line]
    end = lines.index(_HIGHLIGHT) if _HIGHLIGHT in lines else len(lines)
    article = "\n\n".join(lines[:end])
    summary = "\n".join(line for line in lines[end:] if line != _HIGHLIGHT)
    name = PurePath(file.name).stem
    yield Record(file.place, {"id": name, "article": article, "summary": summary})


def read_bin(file: File, known: Collection[str]) -> Iterator[Record]:
    """See et al.'s records: each is an 8-byte length, and then a serialised ``tf.Example``.

    That takes little of the protocol buffers' wire format, since it has only fields of bytes::

        Example {1: Features {1: entry {1: name, 2: Feature {1: BytesList {1: text}}}}}
    """
    for number, header in enumerate(iter(lambda: file.stream.read(8), b""), 1):
        place, length = f"{file.place}, record {number}", int.from_bytes(header, "little")
        if len(header) < 8 or length >> 32:
            raise ValueError("no record's length is here")
        if length > file.limit:
            raise files.too_large(place, file.limit)
        example = file.stream.read(length)
        if len(example) < length:
            raise ValueError(f"{len(example):,} of the record's {length:,} bytes are there")
        entries = (entry for entry in _at(example, 1, 1) if _at(entry, 2, 1))
        features = {b"".join(_at(x, 1)): b"\n".join(_at(x, 2, 1, 1)) for x in entries}
        yield Record(place, {name.decode(): text.decode() for name, text in features.items()})


def _at(message: bytes, *numbers: int) -> list[bytes]:
    """The contents of the nested fields with these ``numbers``."""
    if not numbers:
        return [message]
    found, position = [], 0
    while position < len(message):
        key, position = _varint(message, position)
        length, position = _varint(message, position)
        # The key's last three bits are 2 for a field of bytes, and the others are its number.
        if key & 7 != 2 or position + length > len(message):
            raise ValueError("not a tf.Example")
        if key >> 3 == numbers[0]:
            found += _at(message[position : position + length], *numbers[1:])
        position += length
    return found


def _varint(message: bytes, start: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(message[start : start + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    raise ValueError("not a tf.Example")


def read_duc(file: File, known: Collection[str]) -> Iterator[Record]:
    """DUC's ``<DOC>`` documents and ``<SUM>`` references, which are not well-formed XML."""
    before, *rest = _BORDER.split("\n".join(file.whole()))
    borders = zip(map(str.upper, rest[::2]), rest[1::2], strict=True)
    line = 1 + before.count("\n")
    for tag, element in borders:
        place = f"{file.place}, line {line}"
        if tag.startswith("/"):
            raise CbsumError(f"{place}: <{tag}> closes nothing")
        closing, after = next(borders, ("", ""))
        if closing != f"/{tag}":
            raise CbsumError(f"{place}: this <{tag}> is never closed; is the file cut short?")
        yield from (_duc_reference if tag == "SUM" else _duc_document)(element, place)
        line += element.count("\n") + after.count("\n")


def join_duc(records: list[Record], by_id: bool) -> Iterator[Record]:
    """Each document with its references, or the references alone if there is no document.

    They are sorted ``by_id`` if that is asked for, or if there are references.
    """
    documents: dict[str, Record] = {}
    references: dict[str, dict[str, str]] = {}
    for record in records:
        name = record.fields["id"]
        if record.error:
            yield record
        elif "reference" in record.fields:
            references.setdefault(name, {})[record.fields["reference"]] = record.place
        # Some documents are in two sets. The choice must not depend on an archive's order.
        elif name not in documents or record.place < documents[name].place:
            documents[name] = record
    names = list(documents or references)
    strays = sorted(references.keys() - names)
    if strays:
        logger.info(
            f"note: left out the references of {len(strays):,} documents that are missing, "
            f"such as {strays[0]}"
        )
    for name in sorted(names) if by_id or references else names:
        places = references.get(name, {})
        record = documents.get(name) or Record(min(places.values()), {"id": name})
        if references:
            record.fields["references"] = sorted(places)
        yield record


def _duc_reference(element: str, place: str) -> Iterator[Record]:
    start, _, content = element.partition(">")
    attributes = {name.upper(): "".join(rest).strip() for name, *rest in _ATTRIBUTE.findall(start)}
    if attributes.get("TYPE", "PERDOC").upper() != "PERDOC":
        return
    if not attributes.get("DOCREF"):
        raise CbsumError(f"{place}: this <SUM> has no DOCREF")
    text = " ".join(_unescaped(_TAG.sub(" ", content)).split())
    if text:
        yield Record(place, {"id": attributes["DOCREF"], "reference": text})


def _duc_document(element: str, place: str) -> Iterator[Record]:
    _, *rest = _TAG.split(element)
    tags, inside = [tag.upper() for tag in rest[::2]], ""
    found: dict[str, list[str]] = {}
    for tag, text in zip(tags, rest[1::2], strict=True):
        if tag in ("DOCNO", *_BODY):
            inside = tag
        elif tag == f"/{inside}":
            inside = ""
        if inside:
            gap = "\n\n" if tag.lstrip("/") in ("P", "S", *_BODY) else " "
            found.setdefault("id" if inside == "DOCNO" else "body", []).append(gap + text)
    name = " ".join(_unescaped("".join(found.get("id", ()))).split())
    if not name or "body" not in found:
        raise CbsumError(f"{place}: this <DOC> has no <{'TEXT' if name else 'DOCNO'}>")
    body = "".join(found["body"])
    mark = _TEXT_MARK.search(body[:1000])
    if mark and (name.startswith("FBIS") or not body[: mark.start()].strip()):
        body = body[mark.end() :]
    # Entities end with a semicolon too, so they are read first.
    body = _unescaped(body)
    if name.startswith("SJMN") or "LEADPARA" in tags:
        body = _SEMICOLON_BREAK.sub("\n\n", body)
    paragraphs = (" ".join(paragraph.split()) for paragraph in _PARAGRAPH.split(body))
    yield Record(place, {"id": name, "article": "\n\n".join(filter(None, paragraphs))})


def _unescaped(text: str) -> str:
    """``html.unescape`` alone would also read the "&para" in "cut&paragraph;"."""
    return _ENTITY.sub(
        lambda x: html.unescape(x[0]) if len(html.unescape(x[0])) == 1 else x[0], text
    )


def find_targets(source: Path) -> list[Path]:
    """The files beside ``source`` that are named as its summaries would be."""
    name, found = files.without_compression_suffix(source.name), []
    endings = [*map("".join, product(("", ".tagged"), ("", *files.COMPRESSION_SUFFIXES)))]
    for match in _SOURCE.finditer(name):
        for word, ending in product(_TARGETS[match[1].lower()], endings):
            spelling = {match[1].title(): word.title(), match[1].upper(): word.upper()}
            other = name[: match.start()] + spelling.get(match[1], word) + name[match.end() :]
            found.append(source.with_name(other + ending))
    return list(filter(os.path.isfile, found))


def read_parallel(source: File, targets: list[Path], given: Collection[str]) -> Iterator[Record]:
    """Two files with one example a line. Of several ``targets``, one has to be ``given``."""
    chosen = targets if len(targets) == 1 else [x for x in targets if x in map(Path, given)]
    if len(chosen) != 1:
        raise CbsumError(
            f"{source.place}: its summaries may be in {targets[0].name} or in {targets[1].name}; "
            "give one of them after it"
        )
    # The flags that name fields are meant for a command's other files.
    names = source.options.article_field or "article", source.options.summary_field or "summary"
    both = zip_longest(source.lines(), files.read_lines(chosen[0], source.options))
    articles = summaries = done = last_filled = 0
    for number, (article, summary) in enumerate(both, 1):
        articles, summaries = articles + bool(article), summaries + bool(summary)
        if any(line and line.text.strip() for line in (article, summary)):
            last_filled = number
        # Blank lines are records only if text follows them.
        if article and summary and last_filled == number:
            for blank in range(done + 1, number):
                yield Record(f"{source.place}, line {blank}", dict.fromkeys(names, ""))
            fields = {names[0]: article.text, names[1]: summary.text}
            yield Record(f"{source.place}, line {number}", fields)
            done = number
    if done < last_filled:
        raise CbsumError(
            f"{source.place} has {articles} lines and {chosen[0]} has {summaries}; "
            "they must have one line each per example"
        )
