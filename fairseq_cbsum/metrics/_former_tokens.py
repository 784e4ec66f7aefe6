"""The words that the analyses count, alike for raw and for tokenised text.

Unlike ROUGE's words they include punctuation, as those of Newsroom's fragments do. Text in the
Penn Treebank's style keeps nearly all its tokens, and other text is split to match it.
"""

import re
import unicodedata
from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, compress, count, pairwise
from typing import TypeVar

import numpy as np
import regex

from fairseq_cbsum.errors import CbsumError, at_place
from fairseq_cbsum.metrics.significance import Statistics, ratio_statistics
from fairseq_cbsum.metrics.words import spaced_words as spaced_words

_Word = TypeVar("_Word", bound=Hashable)

_PUNCTUATION = r"!-/:-@\[-`{-~¡-¿،؛؟।\u2010-\u205e\u20a0-\u20cf\u3001-\u303f"
# Thai, Lao, Burmese, Khmer, kana and Chinese characters: each one is a word, as for ROUGE.
_UNSPACED = (
    r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
)
_LETTERS = rf"[^\s\p{{P}}{_PUNCTUATION}{_UNSPACED}]+"
_CLITIC = r"(?:n't|'(?:s|m|d|ll|re|ve))\b"
_ATTACHED_CLITIC = re.compile(rf"(?<=[\w.]){_CLITIC}")
_WORD = regex.compile(
    rf"<<?unk>>?|{_CLITIC}|(?:[^\W\d]\.){{2,}}|{_LETTERS}(?:[-.,:/&']{_LETTERS})*|\.\.+|--+|\S"
)
# Moses writes "don 't" where the Treebank has "do n't".
_LOOSE_APOSTROPHE = re.compile(r" ['’] ?(?=(?:s|t|m|d|ll|re|ve)(?!\S))")
_SPELLINGS = {
    **dict.fromkeys(["``", "''", "“", "”", "„"], '"'),
    **dict.fromkeys("`‘’", "'"),
    **dict.fromkeys("–—", "--"),
    **dict(zip(["-lrb-", "-rrb-", "-lsb-", "-rsb-", "-lcb-", "-rcb-"], "()[]{}", strict=True)),
}
_INVISIBLE = regex.compile(r"\p{Cf}")
_OTHER_SPELLING = re.compile("|".join(_SPELLINGS))


def tokens(text: str) -> list[str]:
    """Lower-cased words and punctuation, with one spelling for each quote, dash and bracket."""
    return list(chain.from_iterable(map(_pieces, _LOOSE_APOSTROPHE.sub("'", text).split())))


def ngrams(words: Sequence[_Word], n: int) -> Iterator[tuple[_Word, ...]]:
    return zip(*(words[i:] for i in range(n)), strict=False)


@lru_cache(maxsize=200_000)
def _pieces(chunk: str) -> tuple[str, ...]:
    chunk = unicodedata.normalize("NFKC", chunk).replace("\u200b", " ")
    chunk = _INVISIBLE.sub("", chunk).casefold()
    chunk = _OTHER_SPELLING.sub(lambda match: _SPELLINGS[match[0]], chunk)
    return tuple(_WORD.findall(_ATTACHED_CLITIC.sub(r" \g<0>", chunk)))


# How much a text repeats itself.


_ORDERS = (3, 4, 5)
REPETITION_TITLES = {
    **{f"repeated_{n}grams": f"repeated {n}-grams, %" for n in _ORDERS},
    "repeated_sentences": "repeated sentences, %",
}


def repeated_share(words: Sequence[Hashable], n: int) -> float:
    """(occurrences - distinct) / occurrences of the n-grams of ``words``; 0 if there are none."""
    found = list(ngrams(words, n))
    return 1 - len(set(found)) / len(found) if found else 0.0


def repetition_statistics(summaries: Sequence[str]) -> Statistics:
    """The measures of ``REPETITION_TITLES``, for summaries with one sentence a line."""
    return Statistics(100 * np.array([_shares(summary) for summary in summaries]))


def _shares(summary: str) -> list[float]:
    sentences = [tokens(line) for line in summary.split("\n")]
    words = [word for sentence in sentences for word in sentence]
    # A summary's last sentence may lack its full stop, and is the same sentence still.
    bare = [tuple(word for word in one if any(map(str.isalnum, word))) for one in sentences]
    return [*(repeated_share(words, n) for n in _ORDERS), repeated_share([*filter(None, bare)], 1)]


# How much of a summary is its own: novel n-grams, and Newsroom's extractive fragments.
#
# Grusky, Naaman and Artzi, "Newsroom: A Dataset of 1.3 Million Summaries with Diverse Extractive
# Strategies", NAACL 2018.


# The search for fragments takes quadratic time in texts that repeat a few words over and over.
MAX_COMPARISONS = 10_000_000

_ABSTRACTION_ORDERS = (1, 2, 3, 4)
ABSTRACTION_TITLES = {
    **{f"novel_{n}grams": f"novel {n}-grams, %" for n in _ABSTRACTION_ORDERS},
    "coverage": "fragment coverage, %",
    "density": "fragment density",
}


def abstraction_statistics(articles: Sequence[str], summaries: Sequence[str]) -> Statistics:
    """The measures of ``ABSTRACTION_TITLES``: means over the summaries that are long enough to have them."""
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
    novel = [
        (100 * novel_share(article, summary, n), len(summary) >= n) for n in _ABSTRACTION_ORDERS
    ]
    lengths, size = fragment_lengths(article, summary), max(len(summary), 1)
    coverage, density = sum(lengths) / size, sum(length**2 for length in lengths) / size
    return [*novel, (100 * coverage, bool(summary)), (density, bool(summary))]
