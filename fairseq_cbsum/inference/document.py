"""A document as the sentences that a summary may take from it."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from fairseq_cbsum.model.text import Splitter
from fairseq_cbsum.text import cues
from fairseq_cbsum.text.prose import dateline_length, has_end, is_aside, is_byline, is_prose
from fairseq_cbsum.text.spans import Span, on_one_line, paragraphs

_SUMMARY_HEADING = re.compile(
    r"[\W\d]*(?:abstract|(?:executive )?summary|overview|synopsis|purpose|tl;dr"
    r"|key (?:points|findings)|conclusions?|summary and conclusions?)\W*",
    re.IGNORECASE,
)
# The most sentences of a caption or a notice, words of a heading, and lines of a title.
_LONGEST_ASIDE, _LONGEST_HEADING, _TITLE_LINES = 5, 25, 4
# A title whose words are together less rare than this counts for less.
_LEAST_RARITY = 6.0
# The weights for standing under a heading such as "Abstract", and for having the title's words.
_UNDER_SUMMARY_HEADING, _SENTENCES_UNDER, _LIKE_TITLE = 1.0, 3, 2.0
_STEM = re.compile(r"(\w{3,5})\w*")


class Sentence(NamedTuple):
    """``words`` are the model's. ``weight`` is for the sentence's wording and place."""

    span: Span
    text: str
    words: list[str]
    weight: float


class Document(NamedTuple):
    """``is_truncated`` says whether ``text`` has more prose than these ``sentences``."""

    text: str
    sentences: list[Sentence]
    is_truncated: bool


def read_document(text: str, splitter: Splitter, limit: int | None = None) -> Document:
    """The prose of ``text``, or all of it if it has none, until there are ``limit`` words."""
    is_tokenized, spans, wanted = splitter.is_tokenized(text), list[Span](), list[bool]()
    texts: list[str] = []
    for paragraph in paragraphs(text, splitter.settings.lang, is_tokenized):
        own = [Span(a + dateline_length(text[a:b]), b) for a, b in paragraph]
        lines = [on_one_line(text[start:end]) for start, end in own]
        is_skipped = len(lines) <= _LONGEST_ASIDE and is_aside(" ".join(lines))
        spans += own
        texts += lines
        wanted += [not is_skipped and is_prose(line) for line in lines]
    wanted = _without_headings(texts, wanted)
    # What stands above a byline at the top is a title and its subtitle.
    above = next((i for i, x in enumerate(texts[:_TITLE_LINES]) if is_byline(x)), 0)
    wanted[:above] = [False] * above
    weights = _weights_of_place(texts, wanted)
    wanted, sentences, read = wanted if any(wanted) else [True] * len(texts), list[Sentence](), 0
    for span, line, is_wanted, weight in zip(spans, texts, wanted, weights, strict=True):
        # A caption is never taken, but it tells the model what matters.
        is_read = is_wanted or (sentences and has_end(line))
        if is_read and (words := splitter.words(line, is_tokenized)):
            if limit and read >= limit:
                return Document(text, sentences, True)
            own_weight = weight + cues.weight(line) if is_wanted else -math.inf
            sentences.append(Sentence(span, line, words, own_weight))
            read += len(words)
    return Document(text, sentences, False)


def stems(text: str) -> set[str]:
    """The first letters of each word that is not very short."""
    return set(_STEM.findall(text.lower()))


def _without_headings(texts: Sequence[str], is_wanted: Sequence[bool]) -> list[bool]:
    """A short line that has no final stop is a heading, unless most of the text is like that."""
    sizes = [len(text) * wanted for text, wanted in zip(texts, is_wanted, strict=True)]
    is_heading = [not has_end(x) and x.count(" ") < _LONGEST_HEADING for x in texts]
    if 2 * sum(itertools.compress(sizes, is_heading)) > sum(sizes):
        return list(is_wanted)
    return [wanted and not heading for wanted, heading in zip(is_wanted, is_heading, strict=True)]


def _weights_of_place(texts: Sequence[str], is_wanted: list[bool]) -> list[float]:
    """For standing under a heading such as "Abstract", and for having the title's words."""
    weights = [0.0] * len(texts)
    for index, text in enumerate(texts):
        if not is_wanted[index] and _SUMMARY_HEADING.fullmatch(text):
            for under in range(index + 1, min(index + 1 + _SENTENCES_UNDER, len(texts))):
                weights[under] = _UNDER_SUMMARY_HEADING
    start = is_wanted.index(True) if any(is_wanted) else 0
    if title := stems(" ".join(x for x in texts[:start][:_TITLE_LINES] if not has_end(x))):
        shared = [title & stems(text) for text in texts[start:]]
        # A word that few sentences have says more than one that many have.
        counts = Counter(itertools.chain(*shared))
        rarity = {stem: math.log((len(shared) + 1) / count) for stem, count in counts.items()}
        total = max(sum(rarity.values()), _LEAST_RARITY)
        for index, own in enumerate(shared, start):
            weights[index] += _LIKE_TITLE * math.fsum(map(rarity.__getitem__, own)) / total
    return weights
