"""The extended vocabulary."""

import torch
from torch import Tensor

from fairseq_cbsum.nn.copying import CopySlots
from fairseq_cbsum.symbols import PAD


def target_ids(source: Tensor, words: Tensor, vocab_size: int) -> Tensor:
    """[B, T], where ``PointerDecoder.forward`` has ``words`` [B, T], given ``source`` [B, S]."""
    rows = torch.arange(len(words), device=words.device).repeat_interleave(words.size(1))
    slots = CopySlots.of(source, vocab_size).reorder(rows)
    columns = slots.columns(words.flatten())[:, None]
    is_known = slots.words_of(columns) < vocab_size
    found = torch.where(is_known, slots.words_of(columns), columns).view_as(words)
    return found.masked_fill(words == PAD, PAD)
