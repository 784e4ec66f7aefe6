"""Where a document's sentences are, however its lines are broken."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from fairseq_cbsum.text.sentences import is_ended, split_prose

_BREAKS = "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"
_LINE = re.compile(rf"\S(?:[^{_BREAKS}]*\S)?")
_BREAK = re.compile(rf"\r\n|[{_BREAKS}]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_TOKENISED_SENTENCE = re.compile(
    r"\S.*?(?: (?:[.。]+(?: ''| [)”’])*|[?!](?! ''| [)'”’]))(?!\S)|\Z)", re.S
)
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff][^\w\s]*|[^\s\u3040-\u30ff\u3400-\u9fff]+")
LIST_MARK = re.compile(r"(?:[-*+•◦▪‣·]|\d{1,2}[.)]|\((?:\d{1,2}|[a-z]|[ivx]+)\))\s+")
_OPEN_END = re.compile(r"(?:,| (?:the|an?|of|and|or|to|in|on|for|with|by|at|from|that|as|is))\Z")
# Text is wrapped at a width in this range. A line is full if the next word would take it near that.
_WIDTHS, _FULL, _LINES_AROUND = range(30, 140), 0.85, 3
_LONGEST_GREETING = 4


class Span(NamedTuple):
    """``text[start:end]``."""

    start: int
    end: int


def sentence_spans(text: str, lang: str = "en", is_tokenized: bool = False) -> Iterator[Span]:
    """The sentences of ``text``, with all that is no white space. A heading counts as one."""
    for start, end in paragraph_spans(text):
        if is_tokenized:
            yield from (Span(*x.span()) for x in _TOKENISED_SENTENCE.finditer(text, start, end))
            continue
        paragraph, position = _SURROGATE.sub("\ufffd", text[start:end]), 0
        for sentence in split_prose(paragraph, lang):
            first = position = paragraph.index(sentence[0], position)
            for chunk in sentence.split():
                position = paragraph.index(chunk, position) + len(chunk)
            yield Span(start + first, start + position)


def paragraph_spans(text: str) -> Iterator[Span]:
    """The lines of ``text``, of which those that were wrapped are joined."""
    lines, first = list(_LINE.finditer(text)), 0
    lengths = [len(line[0]) for line in lines]
    for index, line in enumerate(lines):
        if index + 1 < len(lines):
            after = lines[index + 1]
            has_gap = len(_BREAK.findall(text, line.end(), after.start())) > 1
            width = max(lengths[max(0, index - _LINES_AROUND) : index + _LINES_AROUND + 1])
            if _goes_on(line[0], after[0], has_gap, width):
                continue
        yield Span(lines[first].start(), line.end())
        first = index + 1


def on_one_line(text: str) -> str:
    """``text`` with one space for each line break and the white space round it."""
    return " ".join(_LINE.findall(text))


def word_ends(text: str) -> list[int]:
    """Where each word ends. It stands between spaces, or is a Chinese or Japanese character."""
    return [word.end() for word in _WORD.finditer(text)]


def _goes_on(line: str, after: str, has_gap: bool, width: int) -> bool:
    """Whether ``after`` continues ``line``, among lines of up to ``width`` characters."""
    is_short = len(line.split(None, _LONGEST_GREETING)) <= _LONGEST_GREETING
    if LIST_MARK.match(after) or (is_short and line[-1] in ",:"):
        return False
    in_sentence = after[0].islower() and not is_ended(line) and line[-1] != ":"
    if has_gap:
        # A page or a column may end inside a sentence.
        return in_sentence and not is_short and (line[-1].isalpha() or line[-1] in ",-")
    is_full = len(line) + 1 + len(after.split(None, 1)[0]) > _FULL * width and width in _WIDTHS
    if line[-1] == ":":
        return is_full and not after[0].isupper()
    return in_sentence or is_full or bool(_OPEN_END.search(line[-6:]))
