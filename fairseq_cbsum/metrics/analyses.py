"""How much a summary repeats itself, and how much of it is not copied from the article.

The fragments are those of Grusky, Naaman and Artzi, "Newsroom: A Dataset of 1.3 Million Summaries
with Diverse Extractive Strategies", NAACL 2018.
"""

from collections.abc import Mapping, Sequence
from itertools import compress, count, pairwise

import numpy as np

from fairseq_cbsum.errors import CbsumError, at_place
from fairseq_cbsum.io.summaries import Texts
from fairseq_cbsum.metrics.corpus import Corpus
from fairseq_cbsum.metrics.metric import Measure, Metric
from fairseq_cbsum.metrics.significance import Statistics, ratio_statistics
from fairseq_cbsum.metrics.tokens import ngrams, repeated_share, tokens

# The search for fragments takes quadratic time in texts that repeat a few words over and over.
MAX_COMPARISONS = 10_000_000

_REPEATED_ORDERS = (3, 4, 5)
_NOVEL_ORDERS = (1, 2, 3, 4)


class Repetition(Metric):
    """The shares of a summary's n-grams and sentences that repeat earlier ones."""

    measures: Mapping[str, Measure] = {
        **{
            f"repeated_{n}grams": Measure(f"repeated {n}-grams, %", "lowest")
            for n in _REPEATED_ORDERS
        },
        "repeated_sentences": Measure("repeated sentences, %", "lowest"),
    }
    needs_references = False

    def statistics(self, run: Texts, corpus: Corpus) -> Statistics:
        return Statistics(100 * np.array([_repetition(summary) for summary in run.summaries()]))

    def signature(self, corpus: Corpus) -> list[str]:
        return ["analysis:repetition"]


def _repetition(summary: str) -> list[float]:
    sentences = [tokens(line) for line in summary.split("\n")]
    words = [word for sentence in sentences for word in sentence]
    # A summary's last sentence may lack its full stop, and is the same sentence still.
    bare = [tuple(word for word in one if any(map(str.isalnum, word))) for one in sentences]
    of_sentences = repeated_share([sentence for sentence in bare if sentence], 1)
    return [*(repeated_share(words, n) for n in _REPEATED_ORDERS), of_sentences]


class Abstraction(Metric):
    """Novel n-grams and extracted fragments, over the summaries that are long enough for each."""

    measures: Mapping[str, Measure] = {
        **{f"novel_{n}grams": Measure(f"novel {n}-grams, %", None) for n in _NOVEL_ORDERS},
        "coverage": Measure("fragment coverage, %", None),
        "density": Measure("fragment density", None),
    }
    needs_articles = True
    needs_references = False

    def statistics(self, run: Texts, corpus: Corpus) -> Statistics:
        assert corpus.articles is not None
        pairs = zip(corpus.articles.untagged(), run.summaries(), strict=True)
        examples = []
        for number, (article, summary) in enumerate(pairs, 1):
            with at_place(f"{run.path}: example {number}"):
                examples.append(_abstraction(tokens(article), tokens(summary)))
        return ratio_statistics(examples)

    def signature(self, corpus: Corpus) -> list[str]:
        return ["analysis:abstraction"]


def _abstraction(article: list[str], summary: list[str]) -> list[tuple[float, float]]:
    """Each measure's value, and whether the summary counts for it."""
    novel = [(100 * novel_share(article, summary, n), len(summary) >= n) for n in _NOVEL_ORDERS]
    lengths, size = fragment_lengths(article, summary), max(len(summary), 1)
    coverage, density = sum(lengths) / size, sum(length**2 for length in lengths) / size
    return [*novel, (100 * coverage, bool(summary)), (density, bool(summary))]


def novel_share(article: Sequence[str], summary: Sequence[str], n: int) -> float:
    """The share of the summary's n-grams, repeats included, that the article does not have."""
    found = list(ngrams(summary, n))
    novel = set(found).difference(ngrams(article, n))
    return sum(ngram in novel for ngram in found) / len(found) if found else 0.0


def fragment_lengths(article: Sequence[str], summary: Sequence[str]) -> list[int]:
    """Cut the summary, from the left, into the longest pieces that the article shares with it.

    As in Newsroom's procedure, the scan of the article goes on after the end of each match, and
    so misses a longer match that starts inside it.
    """
    places: dict[tuple[str, ...], list[int]] = {bigram: [] for bigram in pairwise(summary)}
    for place in compress(count(), map(places.__contains__, pairwise(article))):
        places[article[place], article[place + 1]].append(place)
    known, lengths, start, comparisons = set(article), [], 0, 0
    while start < len(summary):
        longest, scanned = int(summary[start] in known), 0
        for place in places.get(tuple(summary[start : start + 2]), ()):
            if place >= scanned:
                length, most = 2, min(len(summary) - start, len(article) - place)
                while length < most and summary[start + length] == article[place + length]:
                    length += 1
                longest, scanned = max(longest, length), place + length
                comparisons += length
        if comparisons > MAX_COMPARISONS:
            raise CbsumError(
                "the article and the summary repeat the same words so often that finding their "
                f"fragments is over the limit of {MAX_COMPARISONS:,} comparisons"
            )
        if longest:
            lengths.append(longest)
        start += longest or 1
    return lengths
