"""How much of a summary is its own: novel n-grams, and Newsroom's extractive fragments.

Grusky, Naaman and Artzi, "Newsroom: A Dataset of 1.3 Million Summaries with Diverse Extractive
Strategies", NAACL 2018.
"""

from collections.abc import Sequence
from itertools import compress, count, pairwise

from fairseq_cbsum.errors import CbsumError, at_place
from fairseq_cbsum.metrics.significance import Statistics, ratio_statistics
from fairseq_cbsum.metrics.tokens import ngrams, tokens

# The search for fragments takes quadratic time in texts that repeat a few words over and over.
MAX_COMPARISONS = 10_000_000

_ORDERS = (1, 2, 3, 4)
TITLES = {
    **{f"novel_{n}grams": f"novel {n}-grams, %" for n in _ORDERS},
    "coverage": "fragment coverage, %",
    "density": "fragment density",
}


def abstraction_statistics(articles: Sequence[str], summaries: Sequence[str]) -> Statistics:
    """The measures of ``TITLES``: means over the summaries that are long enough to have them."""
    examples = []
    for number, (article, summary) in enumerate(zip(articles, summaries, strict=True), 1):
        with at_place(f"example {number}"):
            examples.append(_measures(tokens(article), tokens(summary)))
    return ratio_statistics(examples)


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


def _measures(article: list[str], summary: list[str]) -> list[tuple[float, float]]:
    novel = [(100 * novel_share(article, summary, n), len(summary) >= n) for n in _ORDERS]
    lengths, size = fragment_lengths(article, summary), max(len(summary), 1)
    coverage, density = sum(lengths) / size, sum(length**2 for length in lengths) / size
    return [*novel, (100 * coverage, bool(summary)), (density, bool(summary))]
