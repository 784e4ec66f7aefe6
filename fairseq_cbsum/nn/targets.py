"""Padded batches of texts, and the layout that leaves their padding out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fairseq_cbsum.symbols import BOS, PAD
from fairseq_cbsum.text.sentences import FULL_STOPS

# The selector's labels, which are derived from the reference summaries.


Ids = NDArray[np.int64]


class SentenceEnds(NamedTuple):
    """The ids of the words that end a sentence, and of the quotes and brackets that may follow."""

    stops: list[int]
    closers: list[int]

    @classmethod
    def of(cls, ids: Mapping[str, int]) -> "SentenceEnds":
        kinds = [*FULL_STOPS, "?", "!"], ["''", "-rrb-", "-RRB-", *"”’»)」』）"]
        return cls(*([ids[word] for word in kind if word in ids] for kind in kinds))

    def number(self, words: Ids) -> Ids:
        """The sentence of each of the ``words``, from 0."""
        is_end = (words[:, None] == self.stops).any(axis=1)
        is_end[1:] |= is_end[:-1] & (words[1:, None] == self.closers).any(axis=1)
        return np.concatenate([[0], np.cumsum(is_end[:-1] & ~is_end[1:])])


class Selection(NamedTuple):
    """Articles as the selector reads them, with their labels. All are padded on the right.

    Attributes:
        words: [B, S].
        sentence: [B, S], the sentence of each word, from 0.
        is_chosen: [B, the most sentences], whether the oracle takes each sentence.
        is_in_summary: [B, S], whether the reference has each word.
    """

    words: Tensor
    sentence: Tensor
    is_chosen: Tensor
    is_in_summary: Tensor


def selection(articles: Sequence[Ids], summaries: Sequence[Ids], ends: SentenceEnds) -> Selection:
    """Label a batch of ``articles``, each of at least one word, by their ``summaries``."""
    rows = []
    for words, summary in zip(articles, summaries, strict=True):
        sentence = ends.number(words)
        is_in_summary = (words[:, None] == summary).any(axis=1)
        rows.append((words, sentence, oracle(words, sentence, summary), is_in_summary))
    columns = zip(zip(*rows, strict=True), (PAD, 0, 0, 0), strict=True)
    return Selection(*(pad_sequence([*map(torch.tensor, x)], True, fill) for x, fill in columns))


def oracle(words: Ids, sentence: Ids, summary: Ids) -> NDArray[np.bool_]:
    """Take the sentence that most raises ROUGE-1 plus ROUGE-2, until none does."""
    orders = [_shared_ngrams(words, sentence, summary, n) for n in (1, 2)]
    is_chosen, best = np.zeros(sentence[-1] + 1, dtype=bool), 0.0
    while True:
        rouge = np.zeros(len(is_chosen))
        for counts, sizes, wanted in orders:
            hits = np.minimum(counts + counts[is_chosen].sum(axis=0), wanted).sum(axis=1)
            rouge += 2 * hits / np.maximum(sizes + sizes[is_chosen].sum() + wanted.sum(), 1)
        rouge[is_chosen] = 0
        if rouge.max() <= best:
            return is_chosen
        is_chosen[rouge.argmax()], best = True, rouge.max()


def _shared_ngrams(words: Ids, sentence: Ids, summary: Ids, n: int) -> tuple[Ids, Ids, Ids]:
    """Each sentence's counts of the summary's n-grams, its number of all, and the summary's."""
    if n == 2:
        is_inside = sentence[:-1] == sentence[1:]
        words, summary = (x[:-1] << 32 | x[1:] for x in (words, summary))
        words, owner = words[is_inside], sentence[1:][is_inside]
    else:
        owner = sentence
    kinds, wanted = np.unique(summary, return_counts=True)
    counts = np.zeros((sentence[-1] + 1, len(kinds)), dtype=np.int64)
    places, found = np.nonzero(words[:, None] == kinds)
    np.add.at(counts, (owner[places], found), 1)
    return counts, np.bincount(owner, minlength=len(counts)), wanted


def pad_right(words: Tensor) -> Tensor:
    """``words`` [B, L] with all padding after the words."""
    return words.gather(1, torch.argsort((words == PAD).to(torch.uint8), dim=1, stable=True))


@dataclass(frozen=True)
class Packing:
    """The N real words of M texts, listed position by position.

    At each position the longest text comes first, so those that go on are always a prefix.

    Attributes:
        lengths: [M], on the CPU.
        order: [M], the texts from the longest to the shortest.
        rows_at_step: How many texts have a word at each position.
        row: [N], the text of each word.
        position: [N], its position in that text.
    """

    lengths: Tensor
    order: Tensor
    rows_at_step: list[int]
    row: Tensor
    position: Tensor

    @staticmethod
    def by_length(lengths: Tensor, device: torch.device) -> "Packing":
        """For texts of these ``lengths`` on ``device``. Only here is a GPU waited for."""
        lengths = lengths.cpu()
        order = lengths.argsort(descending=True, stable=True)
        is_word = torch.arange(int(lengths.max()))[:, None] < lengths[order]
        position, rank = is_word.nonzero(as_tuple=True)
        order, row, position = (
            x.to(device, non_blocking=True) for x in (order, order[rank], position)
        )
        return Packing(lengths, order, is_word.sum(dim=1).tolist(), row, position)

    def pack(self, padded: Tensor) -> Tensor:
        """From ``padded`` [M, T, ...] to [N, ...]."""
        return padded.flatten(0, 1).index_select(0, self.row * padded.size(1) + self.position)

    def unpack(self, packed: Tensor, length: int | None = None) -> Tensor:
        """From ``packed`` [N, ...] to [M, T, ...], with zeros as padding, up to any ``length``."""
        size = len(self.lengths), length or len(self.rows_at_step), *packed.shape[1:]
        return packed.new_zeros(size).index_put((self.row, self.position), packed)


@dataclass(frozen=True)
class Targets(Packing):
    """Summaries for teacher forcing, with the ``Packing`` of their N real words.

    Attributes:
        words: [M, T], padded on the right.
        articles: [M], the article that each one summarizes.
        selection: The selector's input and labels, if it is to be trained.
    """

    words: Tensor
    articles: Tensor
    selection: Selection | None = None

    @classmethod
    def of(
        cls,
        words: Tensor,
        articles: Tensor | None = None,
        lengths: Tensor | None = None,
        selection: Selection | None = None,
    ) -> "Targets":
        """Lay out a batch.

        Args:
            words: [M, T], padded on either side.
            articles: [M]. By default summary i belongs to article i.
            lengths: [M]. If given, each row's first entries are its words, whatever they are.
            selection: The selector's input and labels.
        """
        if lengths is None:
            words, lengths = pad_right(words), (words != PAD).sum(dim=1)
        if articles is None:
            articles = torch.arange(len(words), device=words.device)
        packing = cls.by_length(lengths, words.device)
        words = words[:, : len(packing.rows_at_step)]
        return cls(**vars(packing), words=words, articles=articles, selection=selection)

    def previous_words(self) -> Tensor:
        """[M, T], the decoders' input."""
        return torch.nn.functional.pad(self.words[:, :-1], (1, 0), value=BOS)

    def article_of_word(self) -> Tensor:
        """[N], the article that each word belongs to."""
        return self.articles[self.row]
