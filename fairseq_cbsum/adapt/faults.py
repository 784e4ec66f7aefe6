"""What ROUGE rewards although nobody wants it: summaries that are all alike, or made up."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from fairseq_cbsum.io.pairs import Pair
from fairseq_cbsum.metrics.tokens import ngrams, tokens

# A run of 4 words is a stock phrase if this share of the summaries has it, and at least 3 do.
_PHRASE_WORDS, _STOCK_SHARE = 4, 0.1
_MOST_ALIKE, _MOST_UNGROUNDED = 0.3, 0.1
# Shorter words are mostly grammar. Longer ones are compared by this many first letters.
_CONTENT_LETTERS = 4


class Faults(NamedTuple):
    """Shares of all summaries' phrases or words, from 0 to 1.

    Attributes:
        alike: Of the runs of four words, those that many other summaries have too.
        ungrounded: Of the numbers and longer words, those that are not in the passage of the
            article that has the most of their sentence. They are made up, or spliced in.
    """

    alike: float
    ungrounded: float

    @classmethod
    def of(cls, summaries: Sequence[str], pairs: Sequence[Pair]) -> "Faults":
        words = [[x for x in tokens(summary) if x[0].isalnum()] for summary in summaries]
        phrases = [{*ngrams(x, _PHRASE_WORDS)} or {tuple(x)} for x in words]
        counts = Counter(phrase for own in phrases for phrase in own)
        stock = sum(n for n in counts.values() if n >= max(3, _STOCK_SHARE * len(summaries)))
        content = grounded = 0
        for summary, pair in zip(summaries, pairs, strict=True):
            article = _content(pair.article)
            for sentence in map(_content, summary.split("\n")):
                content += len(sentence)
                grounded += _most_in_one_passage(sentence, article)
        return cls(stock / counts.total(), (content - grounded) / max(1, content))

    def warnings(self) -> list[str]:
        """One clause for each share that is too high."""
        alike = f"are much alike: {self.alike:.0%} of their phrases recur from one to the next"
        ungrounded = (
            f"are ungrounded: {self.ungrounded:.0%} of their words are made up or spliced in"
        )
        found = {alike: self.alike > _MOST_ALIKE, ungrounded: self.ungrounded > _MOST_UNGROUNDED}
        return [clause for clause, is_high in found.items() if is_high]


def _most_in_one_passage(sentence: list[str], article: list[str]) -> int:
    """How many of the sentence's words one stretch of the article, twice as long, can hold."""
    counts, size = Counter(sentence), 2 * len(sentence)
    starts = (start for start, word in enumerate(article) if word in counts)
    return max((sum(map(counts.__getitem__, {*article[x : x + size]})) for x in starts), default=0)


def _content(text: str) -> list[str]:
    words = (x for x in tokens(text) if x[0].isalnum())
    return [
        x[:_CONTENT_LETTERS]
        for x in words
        if len(x) >= _CONTENT_LETTERS or not x.isascii() or x[0].isdigit()
    ]
