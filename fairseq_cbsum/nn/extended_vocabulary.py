"""The extended vocabulary, and the output distribution P_attn over it.

Each row extends the V words of the vocabulary by those of its own article. A word of the article
has the *extended-vocabulary id* V + i, where i is its first position there, whether or not the
vocabulary has it too. Any other word of the vocabulary keeps its id. ``OovMap.of`` builds the map.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from fairseq_cbsum.config import PAD
from fairseq_cbsum.kernels import c_ops
from fairseq_cbsum.nn.encoder import in_vocabulary

# Stands for log 0 where a true -inf would turn gradients into NaN.
LOG_ZERO = -1e30
# A draw chooses first among blocks of this many words.
_BLOCK = 128


class OovMap(NamedTuple):
    """Each row's map between words and extended-vocabulary ids."""

    words: Tensor  # [R, S], the article; PAD where nothing can be copied
    first: Tensor  # [R, S], the first position that holds the same word
    is_first: Tensor  # [R, S], true at those first positions
    known: Tensor  # [R, S], the word at a first position if the vocabulary has it, and else PAD
    vocab_size: int

    @classmethod
    def of(cls, words: Tensor, vocab_size: int) -> "OovMap":
        """Build the extended vocabulary of each article in ``words`` [R, S]."""
        ordered, order = words.sort(dim=1, stable=True)
        first = order.gather(1, torch.searchsorted(ordered, words.contiguous()))
        is_first = (first == torch.arange(words.size(1), device=words.device)) & (words != PAD)
        known = torch.where(is_first & (words < vocab_size), words, PAD)
        return cls(words, first, is_first, known, vocab_size)

    def reorder(self, rows: Tensor) -> "OovMap":
        words, first, is_first, known = (x[rows] for x in self[:4])
        return OovMap(words, first, is_first, known, self.vocab_size)

    def log_attention(self, attention: Tensor) -> Tensor:
        """[R, S], at each word's first position the attention on all its occurrences."""
        summed = torch.zeros_like(attention).scatter_add_(1, self.first, attention)
        return summed.clamp(min=torch.finfo(summed.dtype).tiny).log()

    def ids_of(self, words: Tensor) -> Tensor:
        """The extended-vocabulary ids of ``words`` [R]. A word that has none gets ``<unk>``'s."""
        copyable = (self.words == words[:, None]).any(dim=1)
        words = torch.where(copyable, words, in_vocabulary(words, self.vocab_size))
        found, position = ((self.words == words[:, None]) & self.is_first).max(dim=1)
        return torch.where(found, self.vocab_size + position, words)

    def words_of(self, ids: Tensor) -> Tensor:
        """The words with the extended-vocabulary ``ids`` [R, M]."""
        copied = self.words.gather(1, (ids - self.vocab_size).clamp(min=0))
        return torch.where(ids < self.vocab_size, ids, copied)


def target_ids(source: Tensor, words: Tensor, vocab_size: int) -> Tensor:
    """[B, T], where ``PointerDecoder.forward`` has ``words`` [B, T], given ``source`` [B, S]."""
    rows = torch.arange(len(words), device=words.device).repeat_interleave(words.size(1))
    oov_map = OovMap.of(source, vocab_size).reorder(rows)
    ids = oov_map.ids_of(words.flatten())[:, None]
    written = oov_map.words_of(ids)
    found = torch.where(written < vocab_size, written, ids).view_as(words)
    return found.masked_fill(words == PAD, PAD)


@dataclass
class OutputDistribution:
    """log P_attn for R rows, by extended-vocabulary id. Penalties change it in place.

    Only the at most S words of the article need the mixture. For all others log P_attn is the
    vocabulary's logit plus one number a row, so the logits need not be normalised or copied.
    """

    logits: Tensor  # [R, V]; -inf for the words of the article
    shift: Tensor  # [R, 1]; log P_attn = logits + shift
    copied: Tensor  # [R, S], log P_attn at each word's first position; -inf elsewhere
    bounds: Tensor | None = None  # on blocks of the logits, if the C kernels made them

    @classmethod
    def mixed(
        cls,
        mix: Callable[[Tensor, Tensor, Tensor], Tensor],
        log_p_vocab: Tensor,
        attention: Tensor,
        gate_logit: Tensor,
        oov_map: OovMap,
        only_shifts: bool,
    ) -> "OutputDistribution":
        """Apply a decoder's ``mix``, which may be known to only shift what cannot be copied."""
        is_known, gate_logit = oov_map.known != PAD, gate_logit[:, None]
        generated = torch.where(is_known, log_p_vocab.gather(1, oov_map.known), LOG_ZERO)
        copied = mix(generated, oov_map.log_attention(attention), gate_logit)
        zero = torch.zeros_like(log_p_vocab[:, :1])
        if only_shifts:
            logits, shift = log_p_vocab, mix(zero, zero + LOG_ZERO, gate_logit)
        else:
            logits, shift = mix(log_p_vocab, zero + LOG_ZERO, gate_logit), zero
        if logits.requires_grad:
            logits = logits.clone()
        moved = torch.zeros_like(copied).masked_fill_(is_known, -math.inf)
        logits.scatter_add_(1, oov_map.known, moved)
        return cls(logits, shift, copied.masked_fill(~oov_map.is_first, -math.inf))

    @classmethod
    def mean(cls, members: Sequence["OutputDistribution"]) -> "OutputDistribution":
        """The mean of an ensemble's probabilities."""
        if len(members) == 1:
            return members[0]
        shift = torch.full_like(members[0].shift, -math.log(len(members)))
        logits = torch.stack([member.logits + member.shift for member in members]).logsumexp(0)
        copied = torch.stack([member.copied for member in members]).logsumexp(0)
        return cls(logits, shift, copied + shift)

    def dense(self) -> Tensor:
        """[R, V + S], the log-probability of every id."""
        return torch.cat([self.logits + self.shift, self.copied], dim=1)

    def extended(self, oov_map: OovMap) -> Tensor:
        """[R, V + S] like ``dense``, but every word of the vocabulary is at its own id."""
        is_known = oov_map.known != PAD
        oov_ids = torch.arange(is_known.size(1), device=is_known.device) + oov_map.vocab_size
        log_probs = pad(self.logits + self.shift, (0, len(oov_ids)), value=-math.inf)
        return log_probs.scatter(1, torch.where(is_known, oov_map.known, oov_ids), self.copied)

    def mean_log_prob(self, oov_map: OovMap) -> tuple[Tensor, Tensor]:
        """The mean over all words that each row can write, and their number; both [R]."""
        generated = oov_map.vocab_size - (oov_map.known != PAD).sum(dim=1)
        logits = self.logits.masked_fill(self.logits.isneginf(), 0).sum(dim=1)
        copied = self.copied.masked_fill(self.copied.isneginf(), 0).sum(dim=1)
        count = generated + oov_map.is_first.sum(dim=1)
        return (logits + generated * self.shift[:, 0] + copied) / count, count

    def with_temperature(self, temperature: float) -> "OutputDistribution":
        """P_attn to the power of 1 / ``temperature``, normalised again."""
        scaled = torch.log_softmax(self.dense() / temperature, dim=1)
        logits, copied = scaled.split([self.logits.size(1), self.copied.size(1)], dim=1)
        shift = torch.zeros_like(self.shift)
        return OutputDistribution(logits.contiguous(), shift, copied.contiguous())

    def at(self, ids: Tensor) -> Tensor:
        """The log-probabilities of ``ids`` [R, M]."""
        is_copied, words, positions = self._split(ids)
        generated = self.logits.gather(1, words) + self.shift
        return torch.where(is_copied, self.copied.gather(1, positions), generated)

    def penalise(self, ids: Tensor, penalty: float = math.inf) -> None:
        """Subtract ``penalty`` from the log-probabilities of ``ids`` [R, M]."""
        is_copied, words, positions = self._split(ids)
        if penalty < 0 and self.bounds is not None:
            self.bounds.sub_(penalty)
        change = self.copied.new_full(ids.shape, -penalty)
        self.logits.scatter_add_(1, words, change.masked_fill(is_copied, 0))
        self.copied.scatter_add_(1, positions, change.masked_fill(~is_copied, 0))

    def top(self, k: int) -> tuple[Tensor, Tensor]:
        """The log-probabilities and ids of each row's ``k`` best words, best first."""
        if self.bounds is not None and k <= c_ops.MOST_CANDIDATES:
            return c_ops.top(self, k)
        log_probs = self.dense()
        return log_probs.topk(min(k, log_probs.size(1)))

    def draw(self) -> Tensor:
        """One id [R, 1] for each row, in proportion to its probability."""
        if not self.logits.is_cpu:
            return draw(self.dense())
        generated, words = draw_by_blocks(self.logits)
        copied, positions = draw_by_blocks(self.copied)
        is_copied = draw(torch.cat([generated + self.shift, copied], dim=1)) == 1
        return torch.where(is_copied, self.logits.size(1) + positions, words)

    def _split(self, ids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        positions = ids - self.logits.size(1)
        return positions >= 0, ids.clamp(max=self.logits.size(1) - 1), positions.clamp(min=0)


def draw(log_weights: Tensor) -> Tensor:
    """[R, 1], an index into each row in proportion to its weight; any if there is no weight."""
    if log_weights.is_cpu:
        return draw_by_blocks(log_weights)[1]
    return torch.multinomial(torch.softmax(log_weights, dim=1).nan_to_num(1.0), 1)


def draw_by_blocks(log_weights: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's ``logsumexp``, and an index drawn in proportion to its weight; both [R, 1].

    On a CPU a block's sum is one vectorised pass, where ``multinomial`` goes entry by entry.
    """
    largest = _by_block(log_weights, torch.amax).amax(dim=1, keepdim=True)
    largest = largest.clamp(min=torch.finfo(largest.dtype).min)
    # torch's exp2 has no slow path for the very small values that fill such rows.
    weights = (log_weights - largest).mul_(math.log2(math.e)).exp2_()
    sums = _by_block(weights, torch.sum)
    block = _draw_by_weight(sums) * _BLOCK + torch.arange(_BLOCK)
    inside = block.clamp(max=weights.size(1) - 1)
    within = _draw_by_weight(weights.gather(1, inside).masked_fill_(inside != block, 0))
    return largest + sums.sum(dim=1, keepdim=True).log(), inside.gather(1, within)


def _draw_by_weight(weights: Tensor) -> Tensor:
    cumulative = weights.nan_to_num(0.0).contiguous().cumsum(dim=1)
    # The point is never 0, so an entry without weight is never drawn.
    point = (1 - torch.rand_like(cumulative[:, -1:])) * cumulative[:, -1:]
    return torch.searchsorted(cumulative, point)


def _by_block(values: Tensor, reduce: Callable[[Tensor, int], Tensor]) -> Tensor:
    """[R, blocks]. The last block may be short."""
    whole = values.size(1) // _BLOCK
    head, tail = values.split([whole * _BLOCK, values.size(1) % _BLOCK], dim=1)
    # torch vectorises a reduction only if its result is laid out as its input is.
    if values.stride(1) == 1:
        reduced = reduce(head.unflatten(1, (whole, _BLOCK)), 2)
    else:
        reduced = reduce(head.t().unflatten(0, (whole, _BLOCK)), 1).t()
    return torch.cat([reduced, reduce(tail, 1)[:, None]], dim=1) if tail.numel() else reduced
