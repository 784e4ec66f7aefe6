"""P_attn for the next word of R rows, without an extended distribution.

A word has one *column* in a row. A word of the row's article has column V + i, where i is its
first position there: that is its copy slot. Any other word of the vocabulary has its own id.
Only the at most S words of the article need the mixture. For all others log P_attn is the
vocabulary's logit plus one number a row, so the [R, V] logits are never normalised or copied.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from fairseq_cbsum.nn.embedding import in_vocabulary
from fairseq_cbsum.ops.softmax import Logits
from fairseq_cbsum.ops.wide_rows import wide_draw, wide_topk
from fairseq_cbsum.symbols import PAD


class CopySlots(NamedTuple):
    """Each row's map between words and columns."""

    words: Tensor  # [R, S], the article; PAD where nothing can be copied
    first: Tensor  # [R, S], the first position that holds the same word
    is_slot: Tensor  # [R, S], true at those first positions
    vocab_size: int

    @classmethod
    def of(cls, words: Tensor, vocab_size: int) -> "CopySlots":
        ordered, order = words.sort(dim=1, stable=True)
        first = order.gather(1, torch.searchsorted(ordered, words.contiguous()))
        is_slot = (first == torch.arange(words.size(1), device=words.device)) & (words != PAD)
        return cls(words, first, is_slot, vocab_size)

    def reorder(self, rows: Tensor) -> "CopySlots":
        return CopySlots(self.words[rows], self.first[rows], self.is_slot[rows], self.vocab_size)

    def columns(self, words: Tensor) -> Tensor:
        """The columns of ``words`` [R]. A word that has none gets ``<unk>``'s."""
        copyable = (self.words == words[:, None]).any(dim=1)
        words = torch.where(copyable, words, in_vocabulary(words, self.vocab_size))
        found, position = ((self.words == words[:, None]) & self.is_slot).max(dim=1)
        return torch.where(found, self.vocab_size + position, words)

    def words_of(self, columns: Tensor) -> Tensor:
        """The words in ``columns`` [R, M]."""
        copied = self.words.gather(1, (columns - self.vocab_size).clamp(min=0))
        return torch.where(columns < self.vocab_size, columns, copied)


@dataclass
class NextWord:
    """Log-probabilities by column. Penalties and bans change it in place."""

    logits: Tensor  # [R, V]; -inf for words that have a copy slot
    shift: Tensor  # [R, 1]; log P_attn = logits + shift
    slots: Tensor  # [R, S], log P_attn; -inf at positions that are no slot
    bounds: Tensor | None = None  # on blocks of the logits, which speed up ``top``

    @classmethod
    def mix(
        cls, vocabulary: Logits, gate_logit: Tensor, attention: Tensor, slots: CopySlots
    ) -> "NextWord":
        """P_attn(w) = p_gen P_vocab(w) + (1 - p_gen) * the attention on w's occurrences."""
        logits = vocabulary.logits
        shift = (logsigmoid(gate_logit) - vocabulary.log_sum)[:, None]
        known = slots.is_slot & (slots.words < slots.vocab_size)
        ids = torch.where(known, slots.words, PAD)
        generated = (logits.gather(1, ids) + shift).masked_fill_(~known, -math.inf)
        on_word = torch.zeros_like(attention).scatter_add_(1, slots.first, attention)
        on_word.clamp_(min=torch.finfo(on_word.dtype).tiny)
        copied = logsigmoid(-gate_logit)[:, None] + on_word.log_()
        mixed = torch.logaddexp(generated, copied).masked_fill_(~slots.is_slot, -math.inf)
        logits.scatter_add_(1, ids, torch.zeros_like(mixed).masked_fill_(known, -math.inf))
        return cls(logits, shift, mixed, vocabulary.bounds)

    @classmethod
    def mean(cls, members: Sequence["NextWord"]) -> "NextWord":
        """The mean of an ensemble's probabilities."""
        if len(members) == 1:
            return members[0]
        shift = torch.full_like(members[0].shift, -math.log(len(members)))
        logits = torch.stack([member.logits + member.shift for member in members]).logsumexp(0)
        slots = torch.stack([member.slots for member in members]).logsumexp(0)
        return cls(logits, shift, slots + shift)

    def dense(self) -> Tensor:
        """[R, V + S], the log-probability of every column."""
        return torch.cat([self.logits + self.shift, self.slots], dim=1)

    def with_temperature(self, temperature: float) -> "NextWord":
        """P_attn to the power of 1 / ``temperature``, normalised again."""
        scaled = torch.log_softmax(self.dense() / temperature, dim=1)
        logits, slots = scaled.split([self.logits.size(1), self.slots.size(1)], dim=1)
        return NextWord(logits, torch.zeros_like(self.shift), slots)

    def at(self, columns: Tensor) -> Tensor:
        """The log-probabilities of ``columns`` [R, M]."""
        is_slot, ids, positions = self._split(columns)
        generated = self.logits.gather(1, ids) + self.shift
        return torch.where(is_slot, self.slots.gather(1, positions), generated)

    def penalise(self, columns: Tensor, penalty: float = math.inf) -> None:
        """Subtract ``penalty`` from the log-probabilities of ``columns`` [R, M]."""
        is_slot, ids, positions = self._split(columns)
        if penalty < 0:
            self.bounds = None
        change = self.slots.new_full(columns.shape, -penalty)
        self.logits.scatter_add_(1, ids, change.masked_fill(is_slot, 0))
        self.slots.scatter_add_(1, positions, change.masked_fill(~is_slot, 0))

    def top(self, k: int) -> tuple[Tensor, Tensor]:
        """The log-probabilities and columns of each row's ``k`` best words, best first."""
        vocab_size, length = self.logits.size(1), self.slots.size(1)
        generated, ids = wide_topk(self.logits, min(k, vocab_size), self.bounds)
        copied, positions = wide_topk(self.slots, min(k, length))
        both = torch.cat([generated + self.shift, copied], dim=1)
        log_probs, best = both.topk(min(k, both.size(1)))
        return log_probs, torch.cat([ids, vocab_size + positions], dim=1).gather(1, best)

    def draw(self) -> Tensor:
        """One column [R, 1] for each row, in proportion to its probability."""
        generated, ids = wide_draw(self.logits)
        copied, positions = wide_draw(self.slots)
        _, source = wide_draw(torch.cat([generated + self.shift, copied], dim=1))
        return torch.where(source == 0, ids, self.logits.size(1) + positions)

    def _split(self, columns: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        positions = columns - self.logits.size(1)
        return positions >= 0, columns.clamp(max=self.logits.size(1) - 1), positions.clamp(min=0)
