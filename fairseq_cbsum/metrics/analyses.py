"""The metrics of ``cbsum analyze``: repetition, abstraction, saliency and memory."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import compress, count, pairwise
from typing import Any

import numpy as np

from fairseq_cbsum.errors import CbsumError, at_place
from fairseq_cbsum.io.summaries import Texts
from fairseq_cbsum.limits import MAX_FRAGMENT_COMPARISONS
from fairseq_cbsum.metrics.corpus import Corpus
from fairseq_cbsum.metrics.metric import Measure, Metric
from fairseq_cbsum.metrics.significance import Array, Statistics, ratio_statistics
from fairseq_cbsum.metrics.tokens import ngrams, repeated_share, spaced_words, tokens

_REPEATED_ORDERS = (3, 4, 5)
_NOVEL_ORDERS = (1, 2, 3, 4)
# The memory test picks an article's own summary out of so many.
_CANDIDATES = 100
# Equal states from different batches differ by rounding, and must still tie.
_TIE = 1e-9
_BLOCK_CELLS = 1 << 22


class Repetition(Metric):
    """The shares of a summary's n-grams and sentences that repeat earlier ones."""

    measures: Mapping[str, Measure] = {
        **{
            f"repeated_{n}grams": Measure(f"repeated {n}-grams, %", "lowest", group="repetition")
            for n in _REPEATED_ORDERS
        },
        "repeated_sentences": Measure("repeated sentences, %", "lowest", group="repetition"),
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
    """Novel n-grams and extracted fragments, over the summaries that are long enough for each.

    The fragments are those of Grusky, Naaman and Artzi, "Newsroom: A Dataset of 1.3 Million
    Summaries with Diverse Extractive Strategies", NAACL 2018.
    """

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
        if comparisons > MAX_FRAGMENT_COMPARISONS:
            raise CbsumError(
                "the article and the summary repeat the same words so often that finding their "
                f"fragments is over the limit of {MAX_FRAGMENT_COMPARISONS:,} comparisons"
            )
        if longest:
            lengths.append(longest)
        start += longest or 1
    return lengths


class Saliency(Metric):
    """The share of the ``wanted`` phrases that summaries name, and their length, which helps them.

    Args:
        wanted: Under "cloze_answers", "keywords" or both, each example's phrases.
        extra_signature: How they were chosen.
    """

    measures: Mapping[str, Measure] = {
        "cloze_answers": Measure("cloze answers found, %"),
        "keywords": Measure("keywords found, %"),
        "words": Measure("words a summary", None),
    }
    needs_references = False

    def __init__(
        self, wanted: Mapping[str, Sequence[Sequence[str]]], extra_signature: Sequence[str] = ()
    ) -> None:
        self.measures = {name: Saliency.measures[name] for name in (*wanted, "words")}
        self._wanted, self._extra_signature = wanted, extra_signature

    def statistics(self, run: Texts, corpus: Corpus) -> Statistics:
        examples = []
        for summary, *lists in zip(run.summaries(), *self._wanted.values(), strict=True):
            shares = [(100 * count_found(phrases, summary), len(phrases)) for phrases in lists]
            examples.append([*shares, (len(tokens(summary)), 1)])
        return ratio_statistics(examples)

    def signature(self, corpus: Corpus) -> list[str]:
        return ["analysis:saliency", *self._extra_signature]


def count_found(phrases: Iterable[str], summary: str) -> int:
    """How many ``phrases`` occur as whole words, whatever the case and the punctuation."""
    text = _spaced(summary)
    return sum(bool(phrase.strip()) and phrase in text for phrase in map(_spaced, phrases))


def _spaced(text: str) -> str:
    words = spaced_words(" ".join(tokens(text)), unicode=True).split()
    return f" {' '.join(words)} "


class Memory(Metric):
    """Whether an encoder's state for an article is like its state for that article's summary.

    Args:
        encode: Gives a model's states (pairs, width) for the articles and for the summaries.
        pairs: Their number, which is at least two.
        state: Which of the encoder's states they are, for the signature.
    """

    measures: Mapping[str, Measure] = {
        "cosine": Measure("cosine with own summary, x100", None),
        "cosine_mismatched": Measure("cosine with other summaries, x100", None),
        "cosine_gap": Measure("own less others, x100"),
        "retrieval": Measure("own summary picked, %"),
    }
    needs_references = False

    def __init__(
        self, encode: Callable[[Any], tuple[Array, Array]], pairs: int, state: str
    ) -> None:
        retrieval = Measure(f"own summary picked out of {min(pairs, _CANDIDATES)}, %")
        self.measures = {**Memory.measures, "retrieval": retrieval}
        self._encode, self._state = encode, state

    def statistics(self, run: Any, corpus: Corpus) -> Statistics:
        return memory_statistics(*self._encode(run))

    def signature(self, corpus: Corpus) -> list[str]:
        return ["analysis:memory", f"state:{self._state}"]


def memory_statistics(articles: Array, summaries: Array) -> Statistics:
    """The measures of ``Memory``, from the states (pairs, width) of articles and summaries."""
    articles, summaries = _unit_length(articles), _unit_length(summaries)
    size = len(articles)
    own = (articles * summaries).sum(axis=1)
    others = (articles @ summaries.sum(axis=0) - own) / (size - 1)
    rivals = np.empty(size, dtype=np.int64)
    step = max(1, _BLOCK_CELLS // size)
    for start in range(0, size, step):
        rows = slice(start, start + step)
        rivals[rows] = (articles[rows] @ summaries.T >= own[rows, None] - _TIE).sum(axis=1) - 1
    picked = _chance_of_no_rival(rivals.astype(np.float64), size - 1, min(size, _CANDIDATES) - 1)
    return Statistics(100 * np.column_stack([own, others, own - others, picked]))


def _chance_of_no_rival(rivals: Array, others: int, drawn: int) -> Array:
    """The chance that ``drawn`` of the ``others``, taken at random, include none of the rivals.

    This is the mean over every possible line-up, so the figure depends on no seed.
    """
    chance = np.ones_like(rivals)
    for taken in range(drawn):
        chance *= np.maximum(others - rivals - taken, 0) / (others - taken)
    return chance


def _unit_length(states: Array) -> Array:
    norms: Array = np.linalg.norm(states, axis=1, keepdims=True)
    norms[norms == 0] = 1
    return states / norms
