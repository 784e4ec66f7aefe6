"""Sentence boundaries in tokenised text.

A sentence ends with a full stop that stands alone, as in See et al.'s evaluation and in
files2rouge. So summaries need no boundary token, and fairseq's output suits any scorer as it is.
"""

from collections.abc import Iterable, Sequence

FULL_STOP = "."
_FULL_STOPS = frozenset({FULL_STOP, "。"})
_CLOSERS = frozenset({"''", "”", "’", "»", ")", "]"})


def split_sentences(words: Iterable[str]) -> list[list[str]]:
    """Break after each full stop, and after the closing quotes and brackets that follow it."""
    sentences: list[list[str]] = []
    ended = True
    for word in words:
        closes = bool(sentences) and (word in _CLOSERS or word in _FULL_STOPS)
        if ended and not closes:
            sentences.append([])
            ended = False
        sentences[-1].append(word)
        ended = ended or word in _FULL_STOPS
    return sentences


def join_sentences(sentences: Iterable[Sequence[str]]) -> list[str]:
    """Join sentences so that ``split_sentences`` finds each boundary again.

    A sentence that has no full stop gets one, unless it is the last.
    """
    words: list[str] = []
    for sentence in sentences:
        if words and sentence:
            last = next((word for word in reversed(words) if word not in _CLOSERS), None)
            if last not in _FULL_STOPS:
                words.append(FULL_STOP)
        words.extend(sentence)
    return words
