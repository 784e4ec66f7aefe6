"""How many of the things that matter in an article its summary names."""

from collections.abc import Iterable, Sequence

from fairseq_cbsum.metrics.significance import Statistics, ratio_statistics
from fairseq_cbsum.metrics.tokens import tokens
from fairseq_cbsum.metrics.words import spaced_words

TITLES = {
    "cloze_answers": "cloze answers found, %",
    "keywords": "keywords found, %",
    "words": "words a summary",
}


def saliency_statistics(
    summaries: Sequence[str], wanted: Sequence[Sequence[Sequence[str]]]
) -> Statistics:
    """For each list in ``wanted``, which has phrases for each example, the share that is found.

    The last measure is the summaries' length, since a longer summary finds more.
    """
    examples = []
    for summary, *lists in zip(summaries, *wanted, strict=True):
        shares = [(100 * count_found(phrases, summary), len(phrases)) for phrases in lists]
        examples.append([*shares, (len(tokens(summary)), 1)])
    return ratio_statistics(examples)


def count_found(phrases: Iterable[str], summary: str) -> int:
    """How many ``phrases`` occur as whole words, whatever the case and the punctuation."""
    text = _spaced(summary)
    return sum(bool(phrase.strip()) and phrase in text for phrase in map(_spaced, phrases))


def _spaced(text: str) -> str:
    words = spaced_words(" ".join(tokens(text)), unicode=True).split()
    return f" {' '.join(words)} "
