"""Which of a document's scored sentences make its summary."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from fairseq_cbsum.inference.document import Sentence, stems
from fairseq_cbsum.text.cues import needs

Numbers = NDArray[np.float64]

# In nats: for a sentence all of whose words the summary already has.
_NOTHING_NEW = -5.0
# For the sentence that is most like the whole document, against one that shares nothing with it.
_CENTRAL = 1.25
# The same again for the first sentence, which readers want unless it only teases.
_CENTRAL_OPENING = 2.5
# So many of a vocabulary's most frequent words, but at most this share, say nothing of a topic.
_STOP_WORDS, _STOP_SHARE = 200, 0.02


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
    same_text, same_stems = _Overlap([x] for x in texts), _Overlap(map(stems, texts))
    chosen: list[int] = []
    while len(chosen) < count:
        now = merits + unmet + _NOTHING_NEW * same_stems.shares**2
        now[(same_text.shares > 0) | (np.array(sizes) > budget)] = -math.inf
        if now.max(initial=-math.inf) == -math.inf:
            break
        chosen.append(best := int(now.argmax()))
        budget -= sizes[best]
        same_text.add(best)
        same_stems.add(best)
        for index in range(best + 1, len(needed)):
            if any(earlier == best for earlier, _ in needed[index]):
                needed[index] = [need for need in needed[index] if need.earlier != best]
                unmet[index] = sum(weight for _, weight in needed[index])
    return chosen


def merits_of(sentences: Sequence[Sentence], logits: Numbers, ids: Mapping[str, int]) -> Numbers:
    """The model's ``logits``, with each sentence's weight and its likeness to the whole document.

    That is the cosine of their words, each of which weighs more the rarer it is in the vocabulary.
    """
    common = max(1.0, min(_STOP_WORDS, _STOP_SHARE * len(ids)))
    bags = [{word for word in x.words if word[0].isalnum()} for x in sentences]
    counts = Counter(word for bag in bags for word in bag)
    rarity = {x: max(0, math.log(min(ids.get(x, len(ids)), len(ids)) / common)) for x in counts}
    in_document = {x: rarity[x] ** 2 * math.log(count) for x, count in counts.items()}
    products = np.array([math.fsum(map(in_document.__getitem__, bag)) for bag in bags])
    norms = np.array([math.fsum(rarity[x] ** 2 for x in bag) for bag in bags]) ** 0.5
    cosines = products / np.maximum(norms, 1)
    likeness = cosines / max(cosines.max(initial=0), 1e-9)
    merits: Numbers = logits + [sentence.weight for sentence in sentences] + _CENTRAL * likeness
    merits[:1] += _CENTRAL_OPENING * likeness[:1]
    return merits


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
        return self._counts / self._sizes

    def add(self, index: int) -> None:
        for item in self._items[index]:
            self._counts[self._owners.pop(item, [])] += 1
