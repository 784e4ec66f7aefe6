"""Summarizing raw text with a trained model: what a user can choose, and what comes back.

``summarizer`` does the work, by ``extraction`` or by the ``pointer`` decoder. Those need torch.
The lead baseline, which needs no model, is here.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from fairseq_cbsum.io.pairs import Pair
from fairseq_cbsum.limits import MAX_SENTENCES, MAX_SPLICE_PENALTY, MAX_SUMMARY_WORDS
from fairseq_cbsum.options import option
from fairseq_cbsum.text import without_controls
from fairseq_cbsum.text.prose import read_sentences
from fairseq_cbsum.text.sentences import Rule, find_sentences, rule_for_style

CUT_MARK = "…"
TRUNCATED = "an article is longer than the model reads, so only its start was summarized"


@dataclass(frozen=True)
class Options:
    """The keyword arguments of ``Summarizer.summarize``, and the flags of ``cbsum summarize``.

    To give ``max_source_positions`` or a later one is to ask for the pointer decoder, unless
    ``whole_sentences`` is given. Those count the model's words: punctuation too, and subwords if it
    has such.
    """

    whole_sentences: bool | None = option(
        "take sentences of the article word for word, or let the pointer decoder write "
        "(default: the model's own, which is off for one that you train)"
    )
    num_sentences: int | None = option(
        "the most sentences (default: up to 3 whole ones, or as many as the most words hold, or "
        "as many as the pointer decoder writes)",
        bounds=(1, MAX_SENTENCES),
    )
    max_words: int | None = option(
        "the most words, as they stand between spaces; if the best sentence is longer, its start "
        "is given, followed by … (default: no limit)",
        bounds=(1, MAX_SUMMARY_WORDS),
    )
    batch_size: int = option("the most articles at a time (default: 32)", 32, bounds=(1, 10_000))
    max_source_positions: int | None = option(
        "how much of an article is read (default: all by a selector, and as much as in training "
        "by the pointer decoder)",
        bounds=(1, 100_000),
    )
    min_len: int | None = option(
        "the shortest summary (default: from the training data, but at most half of the article)",
        bounds=(0, MAX_SUMMARY_WORDS),
    )
    max_len: int | None = option(
        "the longest summary (default: from the training data)", bounds=(1, MAX_SUMMARY_WORDS)
    )
    beam: int | None = option(
        "the width of the search, with which its time grows (default: 4)", bounds=(1, 1_000)
    )
    no_repeat_ngram_size: int | None = option(
        "write no run of so many words twice; 0 allows it (default: 3, or 6 for subwords and "
        "characters)",
        bounds=(0, 10_000),
    )
    splice_penalty: int | None = option(
        "the cost, in nats, of each word at which a summary leaves the article's sentences "
        "(default: the model's own, which is 0 for one that you train)",
        bounds=(0, MAX_SPLICE_PENALTY),
    )
    guided: bool = option("read the selector's best sentences, and not the first", False)
    copy_threshold: int | None = option(
        "copy no word that the selector scores below so many percent (default: 0)", bounds=(0, 100)
    )
    exact_search: bool = option(
        "score every word in 32 bits (default: on a CPU a large vocabulary is shortlisted in "
        "8 bits, and only likely words are scored exactly)",
        False,
    )


# The options that only the pointer decoder's search has.
SEARCH_OPTIONS = (
    "min_len",
    "max_len",
    "beam",
    "no_repeat_ngram_size",
    "splice_penalty",
    "guided",
    "copy_threshold",
    "exact_search",
)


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
        warnings: That the article was truncated, or seems to be in another language.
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
    warnings: Sequence[str] = ()


# The openings of the articles are enough to tell tokenised text from prose.
_SAMPLE_CHARACTERS = 500


def lead_sentences(
    pairs: Sequence[Pair], count: int, rule: Rule | Literal["auto"] = "auto", lang: str = "en"
) -> Iterator[list[str]]:
    """The first ``count`` sentences of each article of one corpus, without control characters.

    By default the ``rule`` for their ends is found from the corpus, and of a document only the
    prose counts, as in ``cbsum summarize``.
    """
    is_auto = rule == "auto"
    if rule == "auto":
        # A newline in an article may end a whole paragraph, so only a list is taken as it is.
        openings = (pair.article[:_SAMPLE_CHARACTERS] for pair in pairs)
        rule = "lines" if any(pair.layout == "list" for pair in pairs) else rule_for_style(openings)
    for pair in pairs:
        is_text_file = pair.layout == "plain" and rule == "prose" and "\n" in pair.article
        if is_auto and (pair.paragraphs or is_text_file):
            sentences = read_sentences(pair.paragraphs or without_controls(pair.article), lang)
            yield [without_controls(x.text) for x in sentences if x.is_prose][:count]
        else:
            yield find_sentences(without_controls(pair.article), rule, lang)[:count]
