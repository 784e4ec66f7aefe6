"""A document as the sentences that a summary may take from it."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from fairseq_cbsum.model.text import Splitter
from fairseq_cbsum.text import cues
from fairseq_cbsum.text.prose import has_end, is_prose, lead_in
from fairseq_cbsum.text.spans import Span, on_one_line, sentence_spans

_SUMMARY_HEADING = re.compile(
    r"[\W\d]*(?:abstract|(?:executive )?summary|overview|synopsis|purpose|tl;dr"
    r"|key (?:points|findings)|conclusions?|summary and conclusions?)\W*",
    re.IGNORECASE,
)
_TITLE_WORDS = range(2, 25)
# In nats: for the sentences under a heading such as "Abstract", and for having the title's words.
_UNDER_SUMMARY_HEADING, _SENTENCES_UNDER, _LIKE_TITLE = 1.0, 3, 2.0
_STEM = re.compile(r"(\w{3,5})\w*")


class Sentence(NamedTuple):
    """``words`` are the model's. ``weight`` is what the sentence's wording and place add."""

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
    is_tokenized, spans = splitter.is_tokenized(text), []
    for start, end in sentence_spans(text, splitter.settings.lang, is_tokenized):
        spans.append(Span(start + lead_in(text[start:end]), end))
    texts = [on_one_line(text[start:end]) for start, end in spans]
    repeats = Counter(texts)
    wanted = [*map(is_prose, texts)]
    weights = _weights_of_place(texts, wanted)
    takes_all, sentences, read = not any(wanted), list[Sentence](), 0
    for span, line, is_wanted, weight in zip(spans, texts, wanted, weights, strict=True):
        if (is_wanted or takes_all) and (words := splitter.words(line, is_tokenized)):
            if limit and read >= limit:
                return Document(text, sentences, True)
            # What a document says again and again is a running head or a formula.
            weight += cues.weight(line) - math.log(max(1, repeats[line] - 1))
            sentences.append(Sentence(span, line, words, weight))
            read += len(words)
    return Document(text, sentences, False)


def stems(text: str) -> set[str]:
    """The first letters of each word that is not very short."""
    return set(_STEM.findall(text.lower()))


def _weights_of_place(texts: Sequence[str], is_wanted: Sequence[bool]) -> list[float]:
    weights = [0.0] * len(texts)
    for index, text in enumerate(texts):
        if not is_wanted[index] and _SUMMARY_HEADING.fullmatch(text):
            for under in range(index + 1, min(index + 1 + _SENTENCES_UNDER, len(texts))):
                weights[under] = _UNDER_SUMMARY_HEADING
    if texts and not has_end(texts[0]) and len(texts[0].split()) in _TITLE_WORDS:
        own = [*map(stems, texts)]
        # A rare word of the title says more than a common one.
        title = {x: math.log((len(own) + 1) / sum(x in each for each in own)) for x in own[0]}
        for index in range(1, len(texts)) if title else ():
            shared = sum(rarity for x, rarity in title.items() if x in own[index])
            weights[index] += _LIKE_TITLE * shared / sum(title.values())
        weights[0] -= _LIKE_TITLE
    return weights
