"""The dictionary of a corpus, and the way from provisional ids to that dictionary's."""

from collections.abc import Sequence

import numpy as np

from fairseq_cbsum.data.indexed import ID_TYPE
from fairseq_cbsum.data.store import Block
from fairseq_cbsum.data.vocabulary import WordList
from fairseq_cbsum.symbols import CONTROL_SYMBOLS, EOS
from fairseq_cbsum.text.subwords import Subwords


class Numbering:
    """``dictionary`` holds every word or subword that is used: those of the training split by
    falling frequency, or else ``vocabulary`` as it is, and then the others with a count of 0."""

    def __init__(
        self,
        words: Sequence[str],
        in_training: Sequence[int],
        in_all: Sequence[int],
        subwords: Subwords,
        vocabulary: WordList | None,
    ) -> None:
        """``words`` and their counts are by provisional id, so the first is the end symbol."""
        pieces: list[str] = []
        lengths = [1]
        counts: dict[str, int] = {}
        for word, count, used in zip(words[1:], in_training[1:], in_all[1:], strict=True):
            own = subwords.split(word) if used else []
            pieces += own
            lengths.append(len(own))
            for piece in own:
                counts[piece] = counts.get(piece, 0) + count
        first = vocabulary or WordList([], [])
        others = sorted(counts.keys() - set(first.words))
        others.sort(key=counts.__getitem__, reverse=True)
        tail = [0 if vocabulary else counts[piece] for piece in others]
        self.dictionary = WordList(first.words + others, first.counts + tail)

        ids = {word: i for i, word in enumerate(self.dictionary.words, len(CONTROL_SYMBOLS))}
        self._ids = np.array([EOS, *map(ids.__getitem__, pieces)], ID_TYPE)
        self._lengths = np.array(lengths)
        self._starts = np.cumsum(self._lengths) - self._lengths
        self._has_subwords = max(lengths) > 1

    def renumber(self, block: Block) -> Block:
        """``block`` with the dictionary's ids, and its words split into subwords."""
        if not self._has_subwords:
            return Block(self._ids[self._starts[block.ids]], block.sizes)
        lengths = self._lengths[block.ids]
        ends = np.cumsum(lengths)
        positions = np.repeat(self._starts[block.ids] - (ends - lengths), lengths)
        sizes = np.diff(ends[np.cumsum(block.sizes) - 1], prepend=0)
        return Block(self._ids[positions + np.arange(ends[-1])], sizes.reshape(-1, 2))
