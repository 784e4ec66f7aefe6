"""P_attn for the next word of R rows, by column.

Only the at most S words of the article need the mixture. For all others log P_attn is the
vocabulary's logit plus one number a row, so the [R, V] logits are never normalised or copied.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fairseq_cbsum.nn import softmax
from fairseq_cbsum.nn.backend import accelerated, is_stock
from fairseq_cbsum.nn.copying import CopySlots
from fairseq_cbsum.precision import LOG_ZERO
from fairseq_cbsum.symbols import PAD


@dataclass
class NextWord:
    """Log-probabilities by column. Penalties and bans change it in place."""

    logits: Tensor  # [R, V]; -inf for words that have a copy slot
    shift: Tensor  # [R, 1]; log P_attn = logits + shift
    slots: Tensor  # [R, S], log P_attn; -inf at positions that are no slot
    bounds: Tensor | None = None  # on blocks of the logits, which speed up ``top``

    @classmethod
    @accelerated
    def mixed(
        cls,
        mix: Callable[[Tensor, Tensor, Tensor], Tensor],
        vocabulary: softmax.Logits,
        attention: Tensor,
        gate_logit: Tensor,
        slots: CopySlots,
    ) -> "NextWord":
        """Apply a decoder's ``mix`` to the result of ``vocabulary_logits`` and the attention."""
        (logits, log_sum, bounds), is_known = vocabulary, slots.ids != PAD
        gate_logit = gate_logit[:, None]
        log_sum = torch.zeros_like(gate_logit) if log_sum is None else log_sum[:, None]
        log_p_vocab = torch.where(is_known, logits.gather(1, slots.ids) - log_sum, LOG_ZERO)
        at_slots = mix(log_p_vocab, slots.log_attention(attention), gate_logit)
        not_copied = torch.full_like(log_sum, LOG_ZERO)
        if is_stock(mix):
            shift = mix(-log_sum, not_copied, gate_logit)
        else:
            logits = mix(logits - log_sum, not_copied, gate_logit)
            shift, bounds = torch.zeros_like(log_sum), None
        moved = torch.zeros_like(at_slots).masked_fill_(is_known, -math.inf)
        logits = (logits.clone() if logits.requires_grad else logits).scatter_add_(
            1, slots.ids, moved
        )
        return cls(logits, shift, at_slots.masked_fill(~slots.is_slot, -math.inf), bounds)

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

    def extended(self, slots: CopySlots) -> Tensor:
        """[R, V + S] like ``dense``, but every word of the vocabulary is at its own id."""
        is_known = slots.ids != PAD
        own_slots = torch.arange(is_known.size(1), device=is_known.device) + slots.vocab_size
        log_probs = torch.nn.functional.pad(
            self.logits + self.shift, (0, len(own_slots)), value=-math.inf
        )
        return log_probs.scatter(1, torch.where(is_known, slots.ids, own_slots), self.slots)

    def mean_log_prob(self, slots: CopySlots) -> tuple[Tensor, Tensor]:
        """The mean over all words that each row can write, and their number; both [R]."""
        generated = slots.vocab_size - (slots.ids != PAD).sum(dim=1)
        logits, copied = (
            x.masked_fill(x.isneginf(), 0).sum(dim=1) for x in (self.logits, self.slots)
        )
        count = generated + slots.is_slot.sum(dim=1)
        return (logits + generated * self.shift[:, 0] + copied) / count, count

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
        if penalty < 0 and self.bounds is not None:
            self.bounds.sub_(penalty)
        change = self.slots.new_full(columns.shape, -penalty)
        self.logits.scatter_add_(1, ids, change.masked_fill(is_slot, 0))
        self.slots.scatter_add_(1, positions, change.masked_fill(~is_slot, 0))

    @accelerated
    def top(self, k: int) -> tuple[Tensor, Tensor]:
        """The log-probabilities and columns of each row's ``k`` best words, best first."""
        log_probs = self.dense()
        return log_probs.topk(min(k, log_probs.size(1)))

    @accelerated
    def draw(self) -> Tensor:
        """One column [R, 1] for each row, in proportion to its probability."""
        return softmax.draw_column(self.dense())

    def _split(self, columns: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        positions = columns - self.logits.size(1)
        return positions >= 0, columns.clamp(max=self.logits.size(1) - 1), positions.clamp(min=0)
