"""Which of a document's scored sentences make its summary."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fairseq_cbsum.inference.document import Sentence, stems
from fairseq_cbsum.text.cues import needs

# In nats: for a sentence all of whose words the summary has, and for one that repeats a trigram.
_NOTHING_NEW, _SAME_TRIGRAM = -3.0, -0.5
# Only so many of a long document's best sentences are compared with each other.
_CANDIDATES = 200


def choose(
    sentences: Sequence[Sentence],
    logits: NDArray[np.float64],
    count: int,
    sizes: Sequence[int],
    budget: float = math.inf,
) -> list[int]:
    """Up to ``count`` sentences whose ``sizes`` fit the ``budget``, the best first.

    Each turn takes the best sentence, after what it repeats and what it refers back to.
    """
    merits = logits + [sentence.weight for sentence in sentences]
    needed = needs([sentence.text for sentence in sentences])
    ranked = {sentences[i].text: i for i in np.argsort(-merits, kind="stable").tolist()[::-1]}
    best = sorted(ranked.values(), key=lambda i: -merits[i])
    left = {i: _content(sentences[i]) for i in best[: max(_CANDIDATES, 3 * count)]}
    chosen: dict[int, None] = {}
    said_stems, said_trigrams = set[str](), set[tuple[str, ...]]()

    def merit(index: int) -> float:
        own, trigrams = left[index]
        if sizes[index] > budget:
            return -math.inf
        return (
            float(merits[index])
            + sum(weight for earlier, weight in needed[index] if earlier not in chosen)
            + _NOTHING_NEW * len(own & said_stems) / max(1, len(own))
            + _SAME_TRIGRAM * (not trigrams.isdisjoint(said_trigrams))
        )

    while left and len(chosen) < count and merit(index := max(left, key=merit)) > -math.inf:
        own, trigrams = left.pop(index)
        chosen[index], budget = None, budget - sizes[index]
        said_stems |= own
        said_trigrams |= trigrams
    return list(chosen)


def _content(sentence: Sentence) -> tuple[set[str], set[tuple[str, ...]]]:
    words = [word for word in sentence.words if word[0].isalnum()]
    return stems(sentence.text), set(zip(words, words[1:], words[2:], strict=False))
