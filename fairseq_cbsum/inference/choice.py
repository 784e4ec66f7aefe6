"""Which of a document's scored sentences make its summary."""

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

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
) -> list[int]:
    """Up to ``count`` sentences whose ``sizes`` fit the ``budget``, the best first.

    Each turn takes the best sentence, after what it repeats and what it refers back to.
    """
    texts = [sentence.text for sentence in sentences]
    needed = needs(texts)
    unmet = np.array([sum(weight for _, weight in each) for each in needed], dtype=np.float64)
    dependents = defaultdict(set)
    for index, own in enumerate(needed):
        for earlier in itertools.chain(*(need.earlier for need in own)):
            dependents[earlier].add(index)
    same_text, same_stems = _Overlap([x] for x in texts), _Overlap(map(stems, texts))
    chosen, lengths = list[int](), np.array(sizes)
    while len(chosen) < count:
        now = merits + unmet + _NOVELTY * np.log(1.01 - same_stems.shares**2)
        now[same_text.shares > 0] = -math.inf
        floor = now.max() - _FILLER if chosen else -math.inf
        now[lengths > budget] = -math.inf
        if now.max(initial=-math.inf) <= floor:
            break
        chosen.append(best := int(now.argmax()))
        budget -= sizes[best]
        same_text.add(best)
        same_stems.add(best)
        for index in dependents[best]:
            needed[index] = [need for need in needed[index] if best not in need.earlier]
            unmet[index] = sum(weight for _, weight in needed[index])
    return chosen


class _Overlap:
    """The ``shares`` of each sentence's items, such as words, that the added sentences have."""

    def __init__(self, items: Iterable[Iterable[Hashable]]) -> None:
        self._items, self._owners = [*map(set, items)], defaultdict(list)
        for index, own in enumerate(self._items):
            for item in own:
                self._owners[item].append(index)
        self._sizes = np.array([max(1, len(own)) for own in self._items])
        self._counts = np.zeros(len(self._items))

    @property
    def shares(self) -> Numbers:
        shares: Numbers = self._counts / self._sizes
        return shares

    def add(self, index: int) -> None:
        for item in self._items[index]:
            self._counts[self._owners.pop(item, [])] += 1
