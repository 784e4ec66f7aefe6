"""The sentences whose words' scores promise the highest ROUGE-1."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairseq_cbsum.text.prose import is_prose
from fairseq_cbsum.text.sentences import has_stop
from fairseq_cbsum.text.wording import gap_weight

# Every set of one to three of the eight likeliest sentences is tried.
CANDIDATES = 8
SETS = np.array([x for x in itertools.product((False, True), repeat=CANDIDATES) if 0 < sum(x) <= 3])
# The length that a reference is taken to have, and the ROUGE-1 that a sentence's own score adds.
REFERENCE_WORDS, SENTENCE_WEIGHT = 58, 0.03
TEMPERATURE = 0.015


class Choice(NamedTuple):
    is_taken: NDArray[np.bool_]  # for each word
    starts: NDArray[np.intp]  # of each sentence
    shares: NDArray[np.float32]  # each sentence's, of a softmax over the sets


def best_sentences(
    words: Sequence[str],
    sentence: NDArray[np.int64],
    of_sentences: NDArray[np.float32],
    of_words: NDArray[np.float32],
    lead_penalty: float,
) -> Choice:
    """The choice among an article's ``words``, given the selector's probabilities."""
    starts = np.searchsorted(sentence, range(sentence[-1] + 2))
    top = np.sort(np.argsort(-of_sentences[: len(starts) - 1])[:CANDIDATES])
    sets = SETS[~SETS[:, len(top) :].any(axis=1), : len(top)]
    places = [range(starts[x], starts[x + 1]) for x in top]

    kinds: dict[str, int] = {}
    chances, sizes = np.zeros((len(top), len(words)), np.float32), np.zeros(len(top))
    for row, own in enumerate(places):
        for place in (x for x in own if words[x][0].isalnum()):
            chances[row, kinds.setdefault(words[place], len(kinds))] = of_words[place]
            sizes[row] += 1
    hits = (sets[:, :, None] * chances[:, : len(kinds)]).max(axis=1, initial=0).sum(axis=1)
    length = sets @ sizes
    worth = 2 * hits / (length + REFERENCE_WORDS) + SENTENCE_WEIGHT * (sets @ of_sentences[top])
    worth -= lead_penalty * (sets @ (sizes * (top < 3))) / length.clip(1)

    # A caption, a fragment or a "he" without the sentence before it costs more than any gain.
    texts = [" ".join(words[x] for x in own) for own in places]
    for row, text in enumerate(texts):
        if not (has_stop(text) and is_prose(text)):
            worth -= sets[:, row]
        elif top[row] and gap_weight(text) == -math.inf:
            worth -= sets[:, row] & ~(sets @ (top == top[row] - 1))
    odds, shares = np.exp((worth - worth.max()) / TEMPERATURE), np.zeros(len(starts) - 1, "float32")
    shares[top] = odds @ sets / odds.sum()
    return Choice(np.isin(sentence, top[sets[worth.argmax()]]), starts[:-1], shares)
