"""Hard-wrapped lines and printed pages, joined into paragraphs again."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from fairseq_cbsum.text.paragraphs import Paragraph
from fairseq_cbsum.text.sentences import is_ended

WIDEST_WRAP = 130
PAGE_BREAK = "\f"

_LIST_ITEM = re.compile(r"(?:[-*•▪◦●]|\d{1,2}[.)]) ")
_WORD = re.compile(r"\w+(?:-\w+)*")
_BROKEN_WORD = re.compile(r"\b(\w+)([-–—])\r(?=(\w+))")
_NUMBER = re.compile(r"\d+")
# How many lines at the top and at the foot of a page may be a running head.
_MARGIN_LINES = 3
_LONGEST_SUFFIX = 6
# "As is known [3, 4]." and "It is known.[3]" need no number, but "It is shown in [3]." does.
_CITATION = re.compile(
    r"(?<=[.,;”\"])(?:\[\d{1,3}\])+(?!\S)"
    r"|(?<=\w{4})(?<! from)(?<! with) \[ ?\d{1,3}(?:[ ,–-]{1,3}\d{1,3}){0,20} ?\] ?(?=[.,;])"
)


def is_wrapped(lines: Sequence[str]) -> bool:
    """Whether ``lines`` end inside sentences at about one width, as those of wrapped prose do."""
    breaks = [(first, second) for first, second in pairwise(lines) if first and second]
    shortest = max(30, 0.75 * _width(lines))
    inside = [
        second
        for first, second in breaks
        if shortest < len(first) <= WIDEST_WRAP and not is_ended(first)
    ]
    # Among headings and tables fewer do. Lower case then tells, unless all lines start with it.
    lower = sum(second[0].islower() for second in inside)
    upper = sum(second[0].isupper() for _, second in breaks)
    is_often = len(inside) > len(breaks) / 2 or min(lower, 2 * upper) > len(breaks) / 8
    return is_often and any(map(is_ended, lines))


def plain_paragraphs(text: str) -> list[Paragraph]:
    """The paragraphs of plain ``text``, whether or not its lines are wrapped."""
    if is_wrapped([line.strip() for line in text.split("\n")]):
        text = unwrapped(text)
    return [Paragraph(" ".join(line.split())) for line in text.splitlines() if line.strip()]


def unwrapped(text: str) -> str:
    """``text`` with a line for each paragraph or heading, without running heads and citations."""
    pages = [[" ".join(x.split()) for x in page.split("\n")] for page in text.split(PAGE_BREAK)]
    lines = _without_running_heads(pages)
    spaced = [not following for line, following in pairwise([*lines, ""]) if line]
    lines = list(filter(None, lines))
    width = _width(lines)

    def is_full(i: int) -> bool:
        room = width * 0.8 - len(lines[i])
        return not spaced[i] and len(lines[i + 1].partition(" ")[0]) >= room

    def goes_on(i: int, leads_to_an_end: bool) -> bool:
        line, following = lines[i : i + 2]
        is_long = len(line) > width / 2
        if _LIST_ITEM.match(following) and (_is_closed(line) or not is_long):
            return False
        if following[0] in ",.;:)" or (following[0].islower() and not is_ended(line)):
            return is_long or not spaced[i]
        is_first = i == 0 or is_ended(lines[i - 1]) or not is_full(i - 1)
        return is_full(i) and leads_to_an_end and not (is_first and _is_title(line))

    # From the end, since a full line goes on only if the lines below it finish a sentence.
    ends = [""] * len(lines)
    for i in reversed(range(len(lines) - 1)):
        is_joined = goes_on(i, ends[i + 1] == "\r" or _is_closed(lines[i + 1]))
        ends[i] = "\r" if is_joined else "\n\n" if spaced[i] else "\n"
    joined = _with_whole_words("".join(map(str.__add__, lines, ends))).replace("\r", " ")
    return _CITATION.sub("", joined)


def with_title(title: str, text: str) -> str:
    """``text`` below its ``title``, unless it has that, or the title could pass for a sentence."""
    title, first = " ".join(title.split()), text.partition("\n")[0]
    return text if not title or first in title or is_ended(title) else f"{title}\n\n{text}"


def _width(lines: Sequence[str]) -> int:
    """The length of a full line."""
    widths = sorted(len(line) for line in lines if 0 < len(line) <= WIDEST_WRAP) or [WIDEST_WRAP]
    return widths[len(widths) * 4 // 5]


def _is_closed(line: str) -> bool:
    return is_ended(line) or line.endswith((":", ";"))


def _is_title(line: str) -> bool:
    """Whether it has capitals as a heading has, on all but the shortest words."""
    *words, last = line.split()
    is_open = last.islower() or last.endswith((",", "-", "–"))
    return not is_open and not any(word.islower() and len(word) > 3 for word in words)


def _without_running_heads(pages: list[list[str]]) -> list[str]:
    """All lines in a row, but for those that stand in the margins of several pages."""

    def margins(page: list[str]) -> dict[int, str]:
        rows = [row for row, line in enumerate(page) if line]
        edges = rows[:_MARGIN_LINES] + rows[-_MARGIN_LINES:]
        return {row: _NUMBER.sub("0", page[row]) for row in edges if len(page[row]) <= WIDEST_WRAP}

    counts = Counter(line for page in pages for line in {*margins(page).values()})
    lines = []
    for page in pages:
        heads = {
            row
            for row, line in margins(page).items()
            if counts[line] >= (3 if is_ended(line) else 2)
        }
        kept = "\n".join(line for row, line in enumerate(page) if row not in heads)
        lines += kept.strip().split("\n")
    return lines


def _with_whole_words(text: str) -> str:
    """Mend the words that a line's end divides. The rest of ``text`` shows which have a hyphen."""
    words = set(_WORD.findall(_BROKEN_WORD.sub(lambda match: f"{match[1]}_", text).lower()))

    def mend(match: re.Match[str]) -> str:
        first, second = match[1].lower(), match[3].lower()
        is_compound = first + second not in words and (
            f"{first}-{second}" in words
            or (first in words and (second in words or len(second) > _LONGEST_SUFFIX))
            or not (first.isalpha() and match[3].isalpha() and match[3].islower())
        )
        return match[1] + match[2] * (is_compound or match[2] != "-")

    return _BROKEN_WORD.sub(mend, text)
