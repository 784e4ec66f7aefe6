"""Which of a document's scored sentences make its summary."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from fairseq_cbsum.inference.document import Sentence, stems
from fairseq_cbsum.text.cues import needs

Numbers = NDArray[np.float64]

# A sentence loses 1 if the summary has half of its words, and 6 if it has nine in ten.
_NOVELTY = 3.5
# A sentence that is this far below the best one is not taken just because it fits.
_FILLER = 2.0


def choose(
    sentences: Sequence[Sentence],
    merits: Numbers,
    count: int,
    sizes: Sequence[int],
    budget: float = math.inf,
    of_words: Sequence[Mapping[str, float]] = (),
) -> list[int]:
    """Up to ``count`` sentences whose ``sizes`` fit the ``budget``, the best first.

    Each turn takes the best sentence, after what it repeats and what it refers back to. With
    ``of_words``, a sentence also has the merit of each of its words that the summary lacks.
    """
    texts = [sentence.text for sentence in sentences]
    needed = needs(texts)
    unmet = np.array([sum(weight for _, weight in each) for each in needed], dtype=np.float64)
    dependents = defaultdict(set)
    for index, own in enumerate(needed):
        for earlier in itertools.chain(*(need.earlier for need in own)):
            dependents[earlier].add(index)
    new_text = _Unsaid({x: 1.0} for x in texts)
    new_stems = _Unsaid(dict.fromkeys(stems(x), 1.0) for x in texts)
    words, all_stems = _Unsaid(of_words or [{}] * len(texts)), new_stems.sums.copy()
    chosen, lengths = list[int](), np.array(sizes)
    while len(chosen) < count:
        repeated = (all_stems - new_stems.sums) / all_stems.clip(min=1)
        now = merits + words.sums + unmet + _NOVELTY * np.log(1.01 - repeated**2)
        now[new_text.sums == 0] = -math.inf
        floor = now.max() - _FILLER if chosen else -math.inf
        now[lengths > budget] = -math.inf
        if now.max(initial=-math.inf) <= floor:
            break
        chosen.append(best := int(now.argmax()))
        budget -= sizes[best]
        for each in (new_text, new_stems, words):
            each.say(best)
        for index in dependents[best]:
            needed[index] = [need for need in needed[index] if best not in need.earlier]
            unmet[index] = sum(weight for _, weight in needed[index])
    return chosen


class _Unsaid:
    """The ``sums`` of the weights of each sentence's items that no chosen sentence has."""

    def __init__(self, weights: Iterable[Mapping[str, float]]) -> None:
        self._weights, self._owners = [*weights], defaultdict(list)
        for index, own in enumerate(self._weights):
            for item in own:
                self._owners[item].append(index)
        self.sums: Numbers = np.array([math.fsum(own.values()) for own in self._weights])

    def say(self, index: int) -> None:
        for item in self._weights[index]:
            for owner in self._owners.pop(item, ()):
                self.sums[owner] -= self._weights[owner][item]
