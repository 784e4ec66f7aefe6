"""A file without fields, which is either one article a line or one article in all."""

import re
from collections.abc import Iterator
from itertools import pairwise
from statistics import median

from fairseq_cbsum.io.documents import document_kind, read_document
from fairseq_cbsum.io.files import File
from fairseq_cbsum.io.formats.parallel import is_source_name
from fairseq_cbsum.io.jsonl import Record
from fairseq_cbsum.io.options import Unit
from fairseq_cbsum.text.sentences import is_ended
from fairseq_cbsum.text.wrapping import WIDEST_WRAP, is_wrapped, unwrapped

_SHORT_LINE, _LONGEST_PARAGRAPH = 80, 1500
_LINE_END = re.compile(r"\r*\n|\r")


def choose_unit(file: File) -> tuple[Unit, bool]:
    """What one article is in ``file``, and whether that is a guess."""
    if is_source_name(file.name):
        return "line", False
    if file.within or document_kind(file):
        return "file", False
    head = file.head
    lines = [line.strip() for line in _LINE_END.split(head.strip())]
    if (
        file.path
        and file.stream.is_all_head
        and not _LINE_END.search(head.removesuffix("\n").rstrip("\r"))
    ):
        return "file", False
    if len(lines) == 1:
        return "line", False
    return "file" if is_wrapped(lines) or _has_paragraphs(lines) else "line", True


def read_plain(file: File, unit: Unit) -> Iterator[Record]:
    """A record for each ``unit`` of ``file``. Wrapped lines of one article are joined."""
    kind = document_kind(file)
    if unit == "line" and kind not in ("pdf", "word"):
        for number, text in file.lines():
            yield Record(f"{file.place}, line {number}", {"article": text})
    else:
        text = read_document(file, kind) if kind else _whole_text(file)
        yield Record(file.place, {"id": file.id, "article": text})


def _whole_text(file: File) -> str:
    typed = file.whole()
    lines = [line.strip() for line in typed]
    if is_wrapped(lines):
        return unwrapped("\n".join(typed))
    return "\n".join(lines).strip()


def _has_paragraphs(lines: list[str]) -> bool:
    """Whether blank lines are the rule between short lines, or a title stands above them."""
    gaps = [not second for first, second in pairwise(lines) if first]
    title, *body = filter(None, lines)
    # The last line may be cut by the end of the sample.
    stands_out = len(body) > 1 and len(title) <= WIDEST_WRAP and all(map(is_ended, body[:-1]))
    has_title = (gaps[0] or stands_out) and not is_ended(title) and any(map(is_ended, body))
    length = median(len(line) for line in lines if line)
    # Lines too short for articles may also stand in blocks, as lists and examples do.
    spaced = sum(gaps) > (max(1, len(gaps) / 2) if length > _SHORT_LINE else max(1, len(gaps) / 6))
    return (has_title or spaced) and length < _LONGEST_PARAGRAPH
