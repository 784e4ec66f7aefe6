"""A file without fields. It is one article, unless it is plainly a list of them."""

import re
from collections.abc import Iterator
from itertools import pairwise
from statistics import median

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.documents import document_kind, read_document
from fairseq_cbsum.io.files import File
from fairseq_cbsum.io.formats.parallel import is_source_name
from fairseq_cbsum.io.jsonl import Record
from fairseq_cbsum.io.options import Unit
from fairseq_cbsum.text.paragraphs import Paragraph, joined
from fairseq_cbsum.text.sentences import is_ended
from fairseq_cbsum.text.wrapping import is_wrapped, plain_paragraphs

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
