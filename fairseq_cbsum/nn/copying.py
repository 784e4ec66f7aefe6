"""Where an article's words are, and how much attention each of them gets.

A word has one *column* in a row. A word of the row's article has column V + i, where i is its
first position there: that is its copy slot. Any other word of the vocabulary has its own id.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_cbsum.nn.backend import accelerated
from fairseq_cbsum.nn.layers import in_vocabulary
from fairseq_cbsum.precision import LOG_ZERO
from fairseq_cbsum.symbols import PAD


def log_attention_on(is_word: Tensor, log_attention: Tensor) -> Tensor:
    """[R], the attention where ``is_word`` [R, S]. It is exact even if the attention underflows."""
    return log_attention.masked_fill(~is_word, LOG_ZERO).logsumexp(dim=1)


class CopySlots(NamedTuple):
    """Each row's map between words and columns."""

    words: Tensor  # [R, S], the article; PAD where nothing can be copied
    first: Tensor  # [R, S], the first position that holds the same word
    is_slot: Tensor  # [R, S], true at those first positions
    ids: Tensor  # [R, S], the word at a slot if the vocabulary has it too, and else PAD
    vocab_size: int

    @classmethod
    def of(cls, words: Tensor, vocab_size: int) -> "CopySlots":
        ordered, order = words.sort(dim=1, stable=True)
        first = order.gather(1, torch.searchsorted(ordered, words.contiguous()))
        is_slot = (first == torch.arange(words.size(1), device=words.device)) & (words != PAD)
        ids = torch.where(is_slot & (words < vocab_size), words, PAD)
        return cls(words, first, is_slot, ids, vocab_size)

    def reorder(self, rows: Tensor) -> "CopySlots":
        words, first, is_slot, ids = (x[rows] for x in self[:4])
        return CopySlots(words, first, is_slot, ids, self.vocab_size)

    def log_attention(self, attention: Tensor) -> Tensor:
        """[R, S], at each slot the attention on all occurrences of its word."""
        summed = torch.zeros_like(attention).scatter_add_(1, self.first, attention)
        return summed.clamp(min=torch.finfo(summed.dtype).tiny).log()

    def columns(self, words: Tensor) -> Tensor:
        """The columns of ``words`` [R]. A word that has none gets ``<unk>``'s."""
        copyable = (self.words == words[:, None]).any(dim=1)
        words = torch.where(copyable, words, in_vocabulary(words, self.vocab_size))
        found, position = ((self.words == words[:, None]) & self.is_slot).max(dim=1)
        return torch.where(found, self.vocab_size + position, words)

    @accelerated
    def words_of(self, columns: Tensor) -> Tensor:
        """The words in ``columns`` [R, M]."""
        copied = self.words.gather(1, (columns - self.vocab_size).clamp(min=0))
        return torch.where(columns < self.vocab_size, columns, copied)
