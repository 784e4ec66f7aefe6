"""Plain text, which is either one article a line or one article in all."""

import re
from collections.abc import Iterator
from itertools import pairwise
from statistics import median

from fairseq_cbsum.io.files import File
from fairseq_cbsum.io.formats.parallel import is_source_name
from fairseq_cbsum.io.jsonl import Record
from fairseq_cbsum.io.lines import as_one_record
from fairseq_cbsum.io.options import Unit
from fairseq_cbsum.text.sentences import is_ended

_LONGEST_PARAGRAPH = 1500
_WIDEST_WRAP = 130
_LINE_END = re.compile(r"\r*\n|\r")


def choose_unit(file: File) -> tuple[Unit, bool]:
    """What one article is in ``file``, and whether that is a guess."""
    if is_source_name(file.name):
        return "line", False
    if file.within:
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
    return "file" if _is_wrapped(lines) or _has_paragraphs(lines) else "line", True


def read_plain(file: File, unit: Unit) -> Iterator[Record]:
    """A record for each ``unit`` of ``file``. Wrapped lines of one article are joined."""
    if unit == "line":
        for number, text in file.lines():
            yield Record(f"{file.place}, line {number}", {"article": text})
        return
    lines = [line.strip() for line in as_one_record(file.lines(), file.place, file.limit)]
    text = "\n".join(lines).strip()
    if _is_wrapped(lines):
        text = re.sub(r"(?<!\n)\n(?!\n)", " ", text)
    yield Record(file.place, {"id": file.id, "article": text})


def _is_wrapped(lines: list[str]) -> bool:
    """Whether most line ends fall inside a sentence, at about the same width."""
    width = max((len(line) for line in lines if len(line) <= _WIDEST_WRAP), default=0)
    breaks = [first for first, second in pairwise(lines) if first and second]
    # An address or a row of a table is not wrapped. Beside one, the other lines must be fuller.
    shortest = width / 2 if all(len(line) <= width for line in lines) else width * 3 / 4
    inside = sum(max(30, shortest) < len(line) <= width and not is_ended(line) for line in breaks)
    return inside > len(breaks) / 2 and any(map(is_ended, lines))


def _has_paragraphs(lines: list[str]) -> bool:
    """Whether blank lines are the rule between short lines, or a title stands above them."""
    gaps = [not second for first, second in pairwise(lines) if first]
    title, *body = filter(None, lines)
    # The last line may be cut by the end of the sample.
    stands_out = len(body) > 1 and len(title) <= _WIDEST_WRAP and all(map(is_ended, body[:-1]))
    has_title = (gaps[0] or stands_out) and not is_ended(title) and any(map(is_ended, body))
    spaced = sum(gaps) > max(1, len(gaps) / 2)
    return (has_title or spaced) and median(len(x) for x in lines if x) < _LONGEST_PARAGRAPH
