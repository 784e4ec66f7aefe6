"""Where the paragraphs of plain text are, however its lines are broken."""

import re
from collections.abc import Iterator
from itertools import pairwise

from fairseq_cbsum.text.sentences import is_ended
from fairseq_cbsum.text.wrapping import WIDEST_WRAP, is_wrapped

Span = tuple[int, int]

_BREAKS = "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"
_LINE = re.compile(rf"\S(?:[^{_BREAKS}]*\S)?")
_BREAK = re.compile(rf"\r\n|[{_BREAKS}]")
_LIST_MARK = re.compile(r"(?:[-*+•◦▪‣·]|\d{1,2}[.)]|\((?:\d{1,2}|[a-z]|[ivx]+)\))\s+")
_OPEN_END = re.compile(r"(?:,| (?:the|an?|of|and|or|to|in|on|for|with|by|at|from|that|as|is))\Z")
# A line is full if the next word would take it to this share of the width.
_FULL = 0.85
# The width is that of the lines this near.
_LINES_AROUND = 3


def paragraph_spans(text: str) -> Iterator[Span]:
    """The lines of ``text``, of which those that were wrapped are joined."""
    lines, first = list(_LINE.finditer(text)), 0
    lengths = [len(line[0]) for line in lines]
    is_hard_wrapped = is_wrapped([line.strip() for line in text.splitlines()])
    for index, (line, after) in enumerate(pairwise(lines)):
        width = max(lengths[max(0, index - _LINES_AROUND) : index + _LINES_AROUND + 1])
        # The words on both sides of the break show that the sentence goes on.
        in_sentence = not is_ended(line[0]) and bool(
            after[0][0].islower() or _OPEN_END.search(line[0][-6:])
        )
        if _LIST_MARK.match(after[0]) or line[0][-1] == ":":
            goes_on = False
        elif len(_BREAK.findall(text, line.end(), after.start())) > 1:
            goes_on = is_hard_wrapped and in_sentence and first < index
        else:
            is_full = lengths[index] + 1 + len(after[0].split(None, 1)[0]) > _FULL * width
            is_long = 2 * lengths[index] > min(width, WIDEST_WRAP)
            goes_on = (in_sentence and is_long) or (is_full and (is_hard_wrapped or first < index))
        if not goes_on:
            yield lines[first].start(), line.end()
            first = index + 1
    if lines:
        yield lines[first].start(), lines[-1].end()
