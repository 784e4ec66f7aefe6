"""What summarizing an article gives."""

from typing import NamedTuple

from fairseq_cbsum.data.report import SUSPICIOUS_UNKNOWN

_ENOUGH_WORDS = 10


class Summary(NamedTuple):
    """An article's summary, from ``Summarizer.summaries``.

    Attributes:
        text: The summary on one line.
        sentences: Its sentences, each on one line.
        is_truncated: Whether the article was not read to its end.
        read: How many of the article's words were read.
        unknown: How many of those are outside the model's vocabulary.
        is_cut_short: Whether a limit of length cut the summary.
        spans: With whole sentences, each one's ``start`` and ``end`` in the article. The sentence
            is ``article[start:end]``, with a space for each line break. Otherwise None.
        scores: With whole sentences, the model's score of each, from 0 to 1. Otherwise None.
    """

    text: str
    sentences: list[str]
    is_truncated: bool
    read: int
    unknown: int
    is_cut_short: bool = False
    spans: list[tuple[int, int]] | None = None
    scores: list[float] | None = None


def language_warning(read: int, unknown: int) -> str | None:
    """What to tell the user if so many of the words that were ``read`` are ``unknown``."""
    if read < _ENOUGH_WORDS or unknown <= SUSPICIOUS_UNKNOWN * read:
        return None
    return (
        f"{unknown / read:.0%} of the words are outside the model's vocabulary; "
        "is the text in the language and of the kind that it was trained on?"
    )
