"""Sentence boundaries, in tokenised text and in prose.

In tokenised text a sentence ends with a full stop that stands alone, as in See et al.'s evaluation
and in files2rouge. So summaries need no boundary token, and fairseq's output suits any scorer.
"""

from collections.abc import Iterable, Sequence

import sentencex

FULL_STOP = "."
FULL_STOPS = frozenset({FULL_STOP, *"。！？।۔։።"})
_CLOSERS = frozenset({"''", "-rrb-", "-RRB-", *"”’»)]」』）"})
_ENDINGS = (*FULL_STOPS, *"!?…؟'\"`“”’»)」』）")


def split_sentences(words: Iterable[str]) -> list[list[str]]:
    """Break after each full stop, and after the closing quotes and brackets that follow it."""
    sentences: list[list[str]] = []
    ended = True
    for word in words:
        closes = bool(sentences) and (word in _CLOSERS or word in FULL_STOPS)
        if ended and not closes:
            sentences.append([])
            ended = False
        sentences[-1].append(word)
        ended = ended or word in FULL_STOPS
    return sentences


def join_sentences(sentences: Iterable[Sequence[str]], stop: str = FULL_STOP) -> list[str]:
    """Join sentences so that ``split_sentences`` finds each boundary again.

    A sentence that has no full stop gets one, unless it is the last.
    """
    words: list[str] = []
    quotes = _CLOSERS | {*"\"'“«"}
    for sentence in sentences:
        if words and sentence:
            last = next((word for word in reversed(words) if word not in quotes), None)
            if last not in FULL_STOPS:
                words.append(stop)
        words.extend(sentence)
    return words


def split_prose(line: str, lang: str) -> list[str]:
    """The sentences of untokenised text. Every character but white space is in one of them."""
    pieces = sentencex.segment(lang, line)
    if "".join(pieces) != line:
        pieces = [line]
    is_cased = not line.islower()
    sentences: list[list[str]] = []
    for piece in pieces:
        # An unknown abbreviation is more likely than a sentence that starts in lower case.
        if sentences and (
            (is_cased and piece[:1].islower())
            or (piece[:1].isascii() and _is_in_word(sentences[-1][-1]))
        ):
            sentences[-1].append(piece)
        else:
            sentences.append([piece])
    return [text for text in ("".join(parts).strip() for parts in sentences) if text]


def is_ended(line: str) -> bool:
    """Whether ``line`` ends as a sentence may, which a title or a caption often does not."""
    return line.rstrip().endswith(_ENDINGS)


def _is_in_word(before: str) -> bool:
    """Whether a boundary after ``before`` would part a name, an address or a run of marks."""
    return before[-1:].isascii() and not before[-1:].isspace()
