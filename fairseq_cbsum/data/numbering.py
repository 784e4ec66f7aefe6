"""The dictionary of a corpus, and the way from provisional ids to that dictionary's."""

from collections.abc import Sequence

import numpy as np

from fairseq_cbsum.data.indexed import ID_TYPE
from fairseq_cbsum.data.privacy import Occurrences
from fairseq_cbsum.data.store import Block
from fairseq_cbsum.data.vocabulary import WordList
from fairseq_cbsum.symbols import CONTROL_SYMBOLS, EOS
from fairseq_cbsum.text.subwords import Subwords


class Numbering:
    """``dictionary`` holds every word or subword that is used: the public ones by falling
    frequency, or else ``vocabulary``, and then the others with a count of 0."""

    def __init__(
        self,
        words: Sequence[str],
        in_training: Occurrences,
        in_all: Sequence[int],
        subwords: Subwords,
        vocabulary: WordList | None,
    ) -> None:
        """``words`` and their counts are by provisional id, so the first is the end symbol."""
        pieces: list[str] = []
        lengths = [1]
        counts: dict[str, int] = {}
        first_article: dict[str, int] = {}
        public = set()
        training_counts, articles = in_training.counts.tolist(), in_training.article.tolist()
        for index, word in enumerate(words[1:], 1):
            own = subwords.split(word) if in_all[index] else []
            pieces += own
            lengths.append(len(own))
            for piece in own:
                counts[piece] = counts.get(piece, 0) + training_counts[index]
                if training_counts[index]:
                    article = first_article.setdefault(piece, articles[index])
                    if in_training.is_public[index] or article != articles[index]:
                        public.add(piece)
        by_frequency = sorted(sorted(counts), key=counts.__getitem__, reverse=True)
        if vocabulary is None:
            first = [piece for piece in by_frequency if piece in public]
            vocabulary = WordList(first, [counts[piece] for piece in first]).only_public()
        known = set(vocabulary.words)
        others = [piece for piece in by_frequency if piece not in known]
        self.dictionary = WordList(vocabulary.words + others, vocabulary.counts + [0] * len(others))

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
