"""The targets of training: summaries, their words' log-probabilities, the selector's labels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from fairseq_cbsum.config import BOS, PAD
from fairseq_cbsum.kernels import output_layer
from fairseq_cbsum.kernels.native import Kernels, is_exactly, precise
from fairseq_cbsum.nn.encoder import Packing, pad_right
from fairseq_cbsum.text.sentences import FULL_STOPS

Ids = NDArray[np.int64]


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


def word_log_probs(
    layer: Any,
    features: Tensor,
    words: Tensor,
    kernels: Kernels,
    loss: Callable[[Tensor, slice], Tensor] | None = None,
) -> Tensor:
    """[N], the log-probabilities of ``words`` [N] under ``softmax(layer(features))``.

    ``loss(log_probs, rows)`` is what the caller will make of some rows. It changes no result, but
    spares the fused linear cross-entropy from computing the softmax again in the backward pass.
    """
    if is_exactly(nn.Linear, layer) and kernels.output:
        skip = kernels.skip_small_gradients
        return output_layer.word_log_probs(layer, features, words, loss, skip)
    return torch.log_softmax(precise(layer(features)), dim=1).gather(1, words[:, None])[:, 0]


def logit_margin(layer: Any, features: Tensor, words: Tensor, kernels: Kernels) -> Tensor:
    """[N], how far the logits of ``words`` are above their rows' means."""
    if is_exactly(nn.Linear, layer) and kernels.output:
        return output_layer.logit_margin(layer, features, words)
    logits: Tensor = precise(layer(features))
    return logits.gather(1, words[:, None])[:, 0] - logits.mean(dim=1)


def smooth(log_probs: Tensor, margin: Tensor, choices: Tensor | int, epsilon: float) -> Tensor:
    """Label smoothing as in fairseq: the share ``epsilon`` goes evenly to all other ``choices``.

    ``margin`` is how far ``log_probs`` are above the mean log-probability of all choices.
    """
    return log_probs - epsilon * margin * choices / (choices - 1)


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


def selection(articles: Sequence[Ids], summaries: Sequence[Ids], ends: SentenceEnds) -> Selection:
    """Label a batch of ``articles``, each of at least one word, by their ``summaries``."""
    rows = []
    for words, summary in zip(articles, summaries, strict=True):
        sentence = ends.number(words)
        is_in_summary = (words[:, None] == summary).any(axis=1)
        rows.append((words, sentence, oracle(words, sentence, summary), is_in_summary))
    fields = []
    for arrays, padding in zip(zip(*rows, strict=True), (PAD, 0, 0, 0), strict=True):
        tensors = [torch.tensor(array) for array in arrays]
        fields.append(pad_sequence(tensors, batch_first=True, padding_value=padding))
    return Selection(*fields)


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
