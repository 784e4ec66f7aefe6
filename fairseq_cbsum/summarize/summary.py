"""What summarizing an article gives."""

from typing import NamedTuple

from fairseq_cbsum.data.report import SUSPICIOUS_UNKNOWN

CUT_MARK = "…"
_ENOUGH_WORDS = 10
_TRUNCATED = "an article is longer than the model reads, so only its start was summarized"


class Summary(NamedTuple):
    """An article's summary, from ``Summarizer.summaries``.

    Attributes:
        text: The summary on one line. A sentence that was cut ends with "…".
        sentences: Its sentences, each on one line.
        is_truncated: Whether the article was not read to its end.
        read: How many of the article's words were read.
        unknown: How many of those are outside the model's vocabulary.
        is_cut_short: Whether a limit of length cut the summary.
        spans: With whole sentences, each one's ``start`` and ``end`` in the article. The sentence
            is ``article[start:end]``, with a space for each line break. Otherwise None.
        scores: With whole sentences, the model's score of each, from 0 to 1. Otherwise None.
        article: For a file, its text as it was read, in which the ``spans`` lie. Otherwise None.
    """

    text: str
    sentences: list[str]
    is_truncated: bool
    read: int
    unknown: int
    is_cut_short: bool = False
    spans: list[tuple[int, int]] | None = None
    scores: list[float] | None = None
    article: str | None = None

    @property
    def warnings(self) -> list[str]:
        """What a user should know before trusting this summary."""
        found = [_TRUNCATED] if self.is_truncated else []
        return [*found, self.language_warning] if self.language_warning else found

    @property
    def language_warning(self) -> str | None:
        """The warning that many of the article's words are unknown to the model, if they are."""
        if self.read < _ENOUGH_WORDS or self.unknown <= SUSPICIOUS_UNKNOWN * self.read:
            return None
        return (
            f"{self.unknown / self.read:.0%} of the words are outside the model's vocabulary; "
            "is the text in the language and of the kind that it was trained on?"
        )
